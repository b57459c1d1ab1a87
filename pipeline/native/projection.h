// Takes vectors to their coordinates along the principal axes.
#pragma once

#include <span>

#include "kernels/kernel.h"

namespace nearproof {

// For the dot product, one more coordinate gives every vector x the length `radius`. A query q has
// 0 there and is scaled to that length, which makes their squared distance 2 radius^2 - 2 q.x.
struct Projection {
  int dim = 0;
  int padded_dim = 0;  // of `mean` and of each axis: a multiple of 8
  float radius = 0;    // 0 for L2
  const float* mean = nullptr;
  const uint8_t* axes = nullptr;  // blocks of bytes: the scanned dimensions, then the tail's

  Metric metric() const { return radius > 0 ? Metric::kDot : Metric::kL2; }

  // Centres `padded_dim` values in place, and codes them. Throws std::invalid_argument if they are
  // not finite.
  Quantized centre(const Kernel& kernel, float* values, int8_t* code) const;

  // Writes `outputs` coordinates for each of at most `kernel.width` coded vectors, and meanwhile
  // prefetches `next`.
  void project(const Kernel& kernel, std::span<const ScanQuery> vectors, int outputs,
               float* coordinates, std::span<const uint8_t> next) const;
};

// Throws std::invalid_argument where sums of squares could overflow.
void require_finite(float squared_norm);

}  // namespace nearproof
