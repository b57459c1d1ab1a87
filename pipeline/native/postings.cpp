#include "postings.h"

#include <stdexcept>

namespace nearproof {
namespace {

// A binary search takes about as long as looking at so many positions in turn.
constexpr size_t kStepsOfASearch = 32;
// A tag is frequent if one row in so many has it, as long as all the bitmaps take at most twice as
// much as all the positions.
constexpr uint32_t kFrequentOneIn = 256;

void require(bool holds) {
  if (!holds) throw std::invalid_argument("its tags are out of order");
}

bool ascends(Numbers numbers) {
  bool falls = false;
  for (size_t at = 1; at < numbers.size(); ++at) falls |= numbers[at] <= numbers[at - 1];
  return !falls;
}

template <class Wanted>
uint32_t keep_if(uint32_t* into, const uint32_t* from, uint32_t count, Wanted wanted) {
  size_t kept = 0;
  for (size_t at = 0; at < count; ++at) {
    const uint32_t position = into[kept] = from[at];
    kept += wanted(position);
  }
  return kept;
}

}  // namespace

Postings::Postings(Numbers names, const int64_t* starts, Numbers positions, Numbers cell_starts)
    : names_(names), positions_(positions), cell_starts_(cell_starts), starts_(starts) {
  require(cell_starts.size() > 1 && cell_starts[0] == 0 && std::ranges::is_sorted(cell_starts));
  require(ascends(names) && starts[0] == 0 && std::is_sorted(starts, starts + names.size() + 1));
  require(size_t(starts[names.size()]) + 8 <= positions.size());
  for (size_t tag = 0; tag < names.size(); ++tag) {
    const Numbers list = positions_of(tag);
    require(!list.empty() && ascends(list) && list.back() < size());
  }
  for (frequent_from_ = std::max(size() / kFrequentOneIn, cells());; frequent_from_ *= 2) {
    frequent_.clear();
    for (size_t tag = 0; tag < names.size(); ++tag) {
      if (is_frequent(positions_of(tag))) frequent_.push_back(names[tag]);
    }
    if (frequent_.size() * (size() / 8) <= 2 * positions.size_bytes()) break;
  }
  for (uint32_t position = 0, cell = 0; position < size(); position += 64) {
    while (cell_starts[cell + 1] <= position) ++cell;
    first_cells_.push_back(cell);
  }
  const size_t words = first_cells_.size();
  uint64_t* bitmap = bitmaps_.reserve(frequent_.size() * words);
  std::fill_n(bitmap, frequent_.size() * words, 0);
  directories_.reserve(frequent_.size() * cell_starts.size());
  for (size_t tag = 0; tag < names.size(); ++tag) {
    const Numbers list = positions_of(tag);
    if (!is_frequent(list)) continue;
    for (uint32_t position : list) bitmap[position / 64] |= uint64_t{1} << position % 64;
    for (uint32_t start : cell_starts)
      directories_.push_back(std::ranges::lower_bound(list, start) - list.begin());
    bitmap += words;
  }
}

Postings::List Postings::find(uint32_t name) const {
  const auto tag = std::ranges::lower_bound(names_, name);
  if (tag == names_.end() || *tag != name) return {};
  const Numbers list = positions_of(tag - names_.begin());
  if (!is_frequent(list)) return {list};
  const size_t number = std::ranges::lower_bound(frequent_, name) - frequent_.begin();
  return {list, &bitmaps_[number * first_cells_.size()],
          &directories_[number * cell_starts_.size()]};
}

uint32_t Matches::keep_common(uint32_t* into, const uint32_t* from, uint32_t count, Numbers other) {
  if (count * kStepsOfASearch < other.size())
    return keep_if(into, from, count,
                   [&](uint32_t at) { return std::ranges::binary_search(other, at); });
  marks_.resize(std::max<size_t>(marks_.size(), std::max(other.back(), from[count - 1]) / 64 + 1));
  uint64_t* marks = marks_.data();
  for (uint32_t position : other) marks[position / 64] |= uint64_t{1} << position % 64;
  count = keep_if(into, from, count, [=](uint32_t at) { return has_bit(marks, at); });
  for (uint32_t position : other) marks[position / 64] = 0;
  return count;
}

void Matches::sift(Run& run) {
  const Sieve& sieve = sieves_[run.segment];
  uint32_t* into = next_kept_;
  for (size_t i = 1; i < sieve.lists.size() && run.count; ++i, run.positions = into) {
    const uint64_t* bitmap = sieve.lists[i].bitmap;
    run.count = bitmap ? keep_if(into, run.positions, run.count,
                                 [=](uint32_t at) { return has_bit(bitmap, at); })
                       : keep_common(into, run.positions, run.count, sieve.lists[i].positions);
  }
  if (const uint64_t* admitted = admitted_) {
    run.count = keep_if(into, run.positions, run.count, [=, first = sieve.first](uint32_t at) {
      return has_bit(admitted, first + at);
    });
  }
  run.positions = into, run.is_sifted = true;
  next_kept_ += run.count;
}

// Cuts sifted positions where the cell changes, without a branch to mispredict.
void Matches::add_runs(const Postings& postings, uint16_t segment, Run all) {
  uint32_t *cells = &cells_[size_], *ends = ends_.reserve(postings.cells());
  size_t last = 0;
  for (uint32_t at = 0, before = postings.cell_of(all.positions[0]); at < all.count; ++at) {
    const uint32_t cell = postings.cell_of(all.positions[at]);
    last += cell != before;
    cells[last] = before = cell, ends[last] = at + 1;
  }
  for (uint32_t run = 0, begin = 0; run <= last; begin = ends[run++])
    runs_[size_++] = {all.positions + begin, ends[run] - begin, segment, true};
}

void Matches::find(const TaggedRows& tagged, Numbers tags) {
  admitted_ = tagged.admitted;
  sieves_.resize(tagged.segments.size());
  size_t most_rows = 0, most_runs = 0;
  for (uint32_t segment = 0, first = 0; segment < sieves_.size(); ++segment) {
    const Postings& postings = *tagged.segments[segment];
    auto& lists = sieves_[segment].lists;
    sieves_[segment].first = first;
    lists.clear();
    for (uint32_t tag : tags) lists.push_back(postings.find(tag));
    std::ranges::sort(lists, {}, [](const Postings::List& list) {
      return std::pair(list.positions.size(), list.positions.data());
    });
    most_rows += lists[0].positions.size(), most_runs += postings.cells();
    first += postings.size();
  }
  const bool is_sifted = tags.size() == 1 && !admitted_;
  next_kept_ = kept_.reserve(is_sifted ? 0 : most_rows);
  runs_.reserve(most_runs), cells_.reserve(most_runs + 16);
  size_ = 0, expected_ = 0;
  for (uint16_t segment = 0; segment < sieves_.size(); ++segment) {
    const Postings& postings = *tagged.segments[segment];
    const auto& lists = sieves_[segment].lists;
    Run all{lists[0].positions.data(), uint32_t(lists[0].positions.size()), segment, is_sifted};
    if (const uint32_t* starts = lists[0].directory) {
      for (uint32_t cell = 0; cell < postings.cells(); ++cell) {
        const uint32_t count = starts[cell + 1] - starts[cell];
        runs_[size_] = {all.positions + starts[cell], count, segment, is_sifted};
        cells_[size_] = cell;
        size_ += count > 0;
      }
      double rows = postings.size();
      for (const Postings::List& list : lists)
        rows *= double(list.positions.size()) / postings.size();
      expected_ += rows;
      continue;
    }
    if (!is_sifted) sift(all);
    if (all.count) add_runs(postings, segment, all);
    expected_ += all.count;
  }
}

}  // namespace nearproof
