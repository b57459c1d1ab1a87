// Takes vectors to their coordinates along the principal axes.
#pragma once

#include <span>

#include "kernels/kernel.h"

namespace nearproof {

// Under the dot product, a query is scaled to the length `radius`, and what the search calls its
// squared distance to a row x is 2 radius^2 - 2 q.x. That is estimated in one of two ways.
//
// Rows of about one length get one more coordinate, which gives them all the length `radius`. Then
// it is a true L2 distance, and its estimate errs less the nearer the row is.
//
// For rows of uneven length that coordinate would vary widely and lie far from the query's 0, and
// rounding it would drown the product. So they are scored by the `plain_dot` product.
struct Projection {
  int dim = 0;
  int padded_dim = 0;  // of `mean` and of each axis: a multiple of 8
  float radius = 0;    // 0 for L2
  const float* mean = nullptr;
  const uint8_t* axes = nullptr;  // blocks of bytes: the scanned dimensions, then the tail's
  bool normalises =
      false;  // the cosine is the dot product of rows that are made unit vectors first
  bool plain_dot = false;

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
