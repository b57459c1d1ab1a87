// Which rows have a tag, and which have all the tags of a query. See nearproof/index/tags.py.
#pragma once

#include <span>
#include <vector>

#include "buffer.h"
#include "kernels/kernel.h"

namespace nearproof {

using Numbers = std::span<const uint32_t>;

inline bool has_bit(const uint64_t* bits, uint32_t at) { return bits[at / 64] >> at % 64 & 1; }

// The tags of some rows. The rows have positions from 0, in the order of their cells.
class Postings {
 public:
  // The ascending positions of one tag. A frequent tag has them as a bitmap too, and a directory
  // of where each cell's begin.
  struct List {
    Numbers positions;
    const uint64_t* bitmap = nullptr;
    const uint32_t* directory = nullptr;
  };

  // Tag `names[i]` has `positions` from `starts[i]` on. Throws std::invalid_argument unless all is
  // in order and in range.
  Postings(Numbers names, const int64_t* starts, Numbers positions, Numbers cell_starts);

  uint32_t size() const { return cell_starts_.back(); }
  uint32_t cells() const { return cell_starts_.size() - 1; }
  List find(uint32_t name) const;
  // What it takes beside the arrays that it was given.
  size_t nbytes() const {
    return first_cells_.size() * (4 + 8 * frequent_.size()) + 4 * directories_.size();
  }

  uint32_t cell_of(uint32_t position) const {
    uint32_t cell = first_cells_[position / 64];
    while (cell_starts_[cell + 1] <= position) ++cell;
    return cell;
  }

  const uint8_t* codes = nullptr;
  const RowFooter* footers = nullptr;

 private:
  Numbers positions_of(size_t tag) const {
    return positions_.subspan(starts_[tag], starts_[tag + 1] - starts_[tag]);
  }
  bool is_frequent(Numbers list) const { return list.size() >= frequent_from_; }

  Numbers names_, positions_, cell_starts_;
  const int64_t* starts_;
  size_t frequent_from_;
  std::vector<uint32_t> frequent_;     // their names
  std::vector<uint32_t> first_cells_;  // of each 64 positions
  Buffer<uint64_t> bitmaps_;
  std::vector<uint32_t> directories_;
};

// All the tagged rows. An entry is a position plus the sizes of the segments before its own.
struct TaggedRows {
  std::vector<const Postings*> segments;
  const uint64_t* admitted = nullptr;  // unless null: a bit for each entry that may be an answer
  // An entry's row is in `rows`, unless it is among `changed`, which ascend.
  Numbers rows, changed, changed_rows;

  uint32_t row_of(uint32_t entry) const {
    const auto at = std::ranges::lower_bound(changed, entry);
    return at != changed.end() && *at == entry ? changed_rows[at - changed.begin()] : rows[entry];
  }
};

// The rows that have all of some tags, as a run of positions for each cell of each segment.
class Matches {
 public:
  struct Run {
    const uint32_t* positions;  // readable for 8 more
    uint32_t count;
    uint16_t segment;
    bool is_sifted;
  };

  // The runs of a frequent tag are checked for the other tags only when a query comes to them.
  void find(const TaggedRows& tagged, Numbers tags);

  size_t size() const { return size_; }
  const uint32_t* cells() const { return cells_.data(); }
  uint32_t first_entry(int segment) const { return sieves_[segment].first; }
  // The number of rows, or a guess at it that takes the tags to be independent.
  double expected() const { return expected_; }

  const Run& peek(size_t run) const { return runs_[run]; }
  const Run& sifted(size_t number) {
    Run& run = runs_[number];
    if (!run.is_sifted) sift(run);
    return run;
  }

 private:
  struct Sieve {
    uint32_t first;
    std::vector<Postings::List> lists;  // the shortest first
  };

  void sift(Run& run);
  uint32_t keep_common(uint32_t* into, const uint32_t* from, uint32_t count, Numbers other);
  void add_runs(const Postings& postings, uint16_t segment, Run all);

  const uint64_t* admitted_ = nullptr;
  std::vector<Sieve> sieves_;
  size_t size_ = 0;
  double expected_ = 0;
  Buffer<Run> runs_;
  Buffer<uint32_t> cells_, ends_, kept_;
  uint32_t* next_kept_ = nullptr;
  std::vector<uint64_t> marks_;  // zeros between uses
};

}  // namespace nearproof
