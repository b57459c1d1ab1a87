// Each row's nearest other rows: a join of the rows with themselves. Each product is offered to the
// pools of both its rows.
#pragma once

#include "answers.h"
#include "grouping.h"
#include "joined_rows.h"

namespace nearproof {

// The model needs a projection, and originals in memory.
class Join {
 public:
  // `width` is the size of a pool, a multiple of 8. It starts with all the pairs within each list.
  Join(const Model& model, const JoinedRows& rows, int width, int threads);

  // Makes the visits up to this depth that have not been made.
  void scan(float depth);

  // Links each row with the `fanout` best of its pool, and with at least 0.6 times as many of the
  // rows that have it among theirs, if there are so many. `fanout` is at most 120.
  void link(int fanout);

  // Tries the rows that are two links away, for one of `parts` even shares of the rows.
  void hop(int part, int parts);

  // The i-th answers are those of `positions[i]`, or without any those of the row with the id i.
  // The `measured` best of a pool get their distances from the originals.
  void answer(std::span<const uint32_t> positions, int measured, const Answers& answers) const;

 private:
  struct alignas(64) Worker {
    PairScan scan;
    std::vector<uint64_t> tried;  // a bit for each position
    std::vector<Range> ranges;
    std::vector<uint32_t> nears, reached, candidates, ends;
    std::vector<int32_t> dots;
    std::vector<Offer> pairs;
    std::vector<uint8_t> query;
  };

  void group_visits(float from_depth);
  std::span<const uint32_t> visitors_of(size_t list) const {
    return {&visitors_[by_list_.first(list)], &visitors_[by_list_.first(list + 1)]};
  }
  std::span<uint32_t> links_of(size_t row) const {
    return {&links_[row * link_width_], link_width_};
  }
  void link_back(int fanout, Team& team);
  void hop_from(size_t list, Worker& worker, Offers& offers);
  void gather(size_t row, Range own_list, Worker& worker) const;
  void try_pairs(size_t first_row, Worker& worker, Offers& offers) const;

  const Model model_;
  const JoinedRows rows_;
  const int threads_;
  std::vector<Worker> workers_;
  Pools pools_;
  float depth_ = -INFINITY;
  float grouped_from_ = INFINITY;  // the visitors are those from this depth to `depth_`
  Grouping<size_t> by_list_;
  Buffer<uint32_t> visitors_, links_;
  size_t link_width_ = 0;
};

// The nearest of all the rows to those at `positions`, by their codes. `estimates` and `exact` get
// the same neighbours, whose number is a multiple of 8.
void search_joined_rows(const Model& model, const JoinedRows& rows,
                        std::span<const uint32_t> positions, int threads, const Answers& estimates,
                        const Answers& exact);

}  // namespace nearproof
