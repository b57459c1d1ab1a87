// The IVF coarse quantizer: finds the nprobe lists nearest to each query. Centroids are coded and
// swept like any other vectors.
#pragma once

#include <span>

#include "sweep.h"

namespace nearproof {

class Router {
 public:
  // `levels[0]` is a single list, and the ids in each level are the lists of the next. Each query
  // keeps its `widths[level]` best of a level. Leaves the last level's best, and returns the number
  // of scores.
  uint64_t route(const Kernel& kernel, std::span<const Lists> levels, std::span<const int> widths,
                 std::span<const ScanQuery> queries);

  Candidates found(size_t query) const {
    return {&scores_[query * stride_], &ids_[query * stride_], counts_[query]};
  }

 private:
  Shortlists shortlists_;
  Visits visits_;
  size_t stride_ = 0;
  Buffer<float> scores_;
  Buffer<uint32_t> ids_;
  Buffer<int> counts_;
};

}  // namespace nearproof
