#include "projection.h"

#include <cfloat>
#include <cmath>
#include <stdexcept>

namespace nearproof {

void require_finite(float squared_norm) {
  if (!(squared_norm < 1e36f)) throw std::invalid_argument("a vector is not finite");
}

double length_of(const Kernel& kernel, const float* values, int dim) {
  const float squared = dot(kernel, values, values, dim);
  require_finite(squared);
  if (squared >= kTinySquare) return std::sqrt(squared);
  double sum = 0;
  for (int j = 0; j < dim; ++j) sum += double(values[j]) * values[j];
  return std::sqrt(sum);
}

double resize(const Kernel& kernel, const float* values, int dim, float wanted, float* into) {
  const double length = length_of(kernel, values, dim), factor = length > 0 ? wanted / length : 0;
  const auto multiply = [&](auto by) {
    for (int j = 0; j < dim; ++j) into[j] = values[j] * by;
  };
  factor < FLT_MAX ? multiply(float(factor)) : multiply(factor);
  return length;
}

Quantized Projection::centre(const Kernel& kernel, float* values, int8_t* code) const {
  const float* from = mean;
  for (int j = 0, count = padded_dim; j < count; ++j) values[j] -= from[j];
  const Quantized quantized = kernel.quantize(values, padded_dim, 127, kQueryHalfNorm, code);
  require_finite(quantized.squared_norm);
  return quantized;
}

// Projecting is a scan too: the axes are its vectors, and their scores are the coordinates.
void Projection::project(const Kernel& kernel, std::span<const ScanQuery> vectors, int outputs,
                         float* coordinates, std::span<const uint8_t> next) const {
  uint16_t unused_hits[kMaxScanWidth * kMaxAxes / kBlockRows];
  const size_t lines = outputs / kBlockRows * (padded_dim / 8);
  kernel.scan_bytes({axes, outputs / kBlockRows, padded_dim, vectors.data(), int(vectors.size()),
                     coordinates, unused_hits, size_t(outputs), next.data(),
                     (next.size() + lines - 1) / lines});
}

}  // namespace nearproof
