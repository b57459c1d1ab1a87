// The IVF coarse quantizer: finds the nprobe lists nearest to each query. Centroids are coded and
// scanned like any other vectors.
#pragma once

#include <span>

#include "sweep.h"

namespace nearproof {

class Router {
 public:
  static size_t bytes_per_query(int width) {
    return kPileBlocks * (kLineBytes + sizeof(void*)) + 8 * stride_for(width) +
           width * sizeof(Visit);
  }

  // `levels[0]` is a single list, and the ids in each level are the lists of the next. Each query
  // keeps its `widths[level]` best of a level. Leaves the last level's best, and returns the number
  // of scores.
  uint64_t route(const Kernel& kernel, std::span<const Lists> levels, std::span<const int> widths,
                 std::span<const ScanQuery> queries);

  Candidates found(size_t query) const {
    return {&scores_[query * stride_], &ids_[query * stride_], counts_[query]};
  }

 private:
  // A query's scores pile up, and the best are picked from many at once. That takes far fewer
  // branches than a shortlist, which looks at each list's.
  struct Pile {
    int blocks;
    float threshold;  // no higher score is among the best
  };

  static constexpr size_t kPileBlocks = kMostPickedBlocks + 1;  // with room to end the last

  uint64_t pile_up(const Kernel& kernel, const Lists& lists, std::span<const ScanQuery> queries,
                   int width);
  void pick(const Kernel& kernel, size_t query, int width, bool is_last);

  // A wide route is trimmed only when it has doubled.
  static size_t stride_for(int width) { return (2 * size_t(width) + 15) / 16 * 16; }

  Visits visits_;
  Buffer<Pile> piles_;
  Buffer<float> piled_scores_;
  Buffer<const BlockHeader*> piled_blocks_;
  size_t stride_ = 0;
  Buffer<float> scores_, picked_scores_;
  Buffer<uint32_t> ids_, picked_ids_;
  Buffer<int> counts_;
};

}  // namespace nearproof
