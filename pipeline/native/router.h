// Finds the lists nearest to each query. Centroids are coded and swept like any other vectors.
#pragma once

#include <span>

#include "sweep.h"

namespace nearproof {

inline ScanQuery scan_query(const int8_t* code, const Quantized& quantized, Coding coding) {
  const auto start = [&](int half) { return int32_t(-code_zero(coding) * quantized.sums[half]); };
  return {code, {start(0), start(1)}, quantized.scale, 0, 0};
}

class Router {
 public:
  // `levels[0]` is a single list, and the ids in each level are the lists of the next. Each query
  // keeps its `widths[level]` best of a level. Returns the work, and leaves the last level's best.
  SweepWork route(const Kernel& kernel, std::span<const Lists> levels, std::span<const int> widths,
                  std::span<const ScanQuery> queries);

  Candidates found(size_t query) const {
    return {&scores_[query * stride_], &ids_[query * stride_], counts_[query]};
  }

 private:
  Shortlists shortlists_;
  Sweep sweep_;
  size_t stride_ = 0;
  Buffer<float> scores_;
  Buffer<uint32_t> ids_;
  Buffer<int> counts_;
};

}  // namespace nearproof
