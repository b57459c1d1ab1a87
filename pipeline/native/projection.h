// Takes vectors to their coordinates along the principal axes.
#pragma once

#include <span>

#include "kernels/kernel.h"

namespace nearproof {

class Geometry;

struct Projection {
  int dim = 0;
  int padded_dim = 0;  // of `mean` and of each axis: a multiple of 8
  float radius = 0;    // 0 for L2
  const float* mean = nullptr;
  const uint8_t* axes = nullptr;  // blocks of bytes: the scanned dimensions, then the tail's
  bool normalises = false;        // whether rows are made unit vectors first, for the cosine
  const Geometry* geometry = nullptr;

  Metric metric() const {
    return normalises ? Metric::kCosine : radius > 0 ? Metric::kDot : Metric::kL2;
  }

  // Centres `padded_dim` values in place, and codes them. Throws std::invalid_argument if they are
  // not finite.
  Quantized centre(const Kernel& kernel, float* values, int8_t* code) const;

  // Writes `outputs` coordinates for each of at most `kernel.byte_width` coded vectors, and
  // meanwhile prefetches `next`.
  void project(const Kernel& kernel, std::span<const ScanQuery> vectors, int outputs,
               float* coordinates, std::span<const uint8_t> next) const;
};

inline float dot(const Kernel& kernel, const float* a, const float* b, int dim) {
  return kernel.distance(a, b, dim, Element::kFloat32, Metric::kDot);
}

// It is right for the shortest vectors too. Throws as `require_finite` does.
double length_of(const Kernel& kernel, const float* values, int dim);

// Writes the vector at the length `wanted`, and returns the length that it had. Zeros stay zeros.
double resize(const Kernel& kernel, const float* values, int dim, float wanted, float* into);

inline double normalise(const Kernel& kernel, float* values, int dim) {
  return resize(kernel, values, dim, 1, values);
}

// Throws std::invalid_argument where sums of squares could overflow.
void require_finite(float squared_norm);

}  // namespace nearproof
