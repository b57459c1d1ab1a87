#include "cells.h"

#include <cmath>
#include <cstring>

#include "build.h"

namespace nearproof {
namespace {

constexpr int kLargestLevel = 7, kZero = 8;
// Rounding errs by a step over the root of 12, and a score has twice the product.
constexpr float kErrorPerStep = 0.57735f;

}  // namespace

Cells::Cells(Metric metric, int dim, const float* mean, const float* centroids, int count)
    : metric_(metric),
      dim_(dim),
      padded_dim_((dim + 7) / 8 * 8),
      count_(count),
      mean_(mean, mean + padded_dim_),
      centroids_(size_t(count) * padded_dim_),
      squared_norms_(count) {
  const Kernel& kernel = kPortableKernel;
  const size_t stride = block_bytes(Coding::kBytes, padded_dim_),
               size = count / kBlockRows * stride;
  std::memset(blocks_.reserve(size), 0, size);
  encode_axes(kernel, {centroids, size_t(count), size_t(padded_dim_)}, padded_dim_, blocks_.data());
  for (int cell = 0; cell < count; ++cell) {
    uint8_t* block = &blocks_[cell / kBlockRows * stride];
    const uint8_t* bytes = block + sizeof(BlockHeader) + 4 * (cell % kBlockRows);
    float& scale = reinterpret_cast<BlockHeader*>(block)->scale[cell % kBlockRows];
    float* coded = &centroids_[size_t(cell) * padded_dim_];
    for (int j = 0; j < padded_dim_; ++j)
      coded[j] = scale * (code_zero(Coding::kBytes) - bytes[j / 4 * kLineBytes + j % 4]);
    squared_norms_[cell] = dot(kernel, coded, coded, padded_dim_);
    scale *= -2;  // an axis scores its product, and a centroid minus twice that
  }
}

void Cells::centre(const Kernel& kernel, const float* vector, float* values) const {
  std::copy_n(vector, dim_, values);
  std::fill(values + dim_, values + padded_dim_, 0.0f);
  if (metric_ == Metric::kCosine) normalise(kernel, values, dim_);
  const float* mean = mean_.data();
  for (int j = 0, count = dim_; j < count; ++j) values[j] -= mean[j];
}

void Cells::scan(const Kernel& kernel, const ScanQuery* group, int size, float* scores,
                 uint16_t* hits) const {
  kernel.scan_bytes({blocks_.data(), count_ / kBlockRows, padded_dim_, group, size, scores, hits,
                     size_t(count_), blocks_.data(), 0});
}

void Cells::assign(const Kernel& kernel, const float* rows, size_t count, float* centred,
                   uint32_t* cells, float* squared_distances) const {
  const size_t width = kernel.byte_width;
  std::vector<int8_t> codes(width * padded_dim_);
  std::vector<float> scores(width * count_);
  std::vector<uint16_t> hits(width * count_ / kBlockRows);
  for (size_t first = 0; first < count; first += width) {
    const size_t size = std::min(width, count - first);
    ScanQuery group[kMaxScanWidth];
    for (size_t i = 0; i < size; ++i) {
      float* values = centred + (first + i) * padded_dim_;
      int8_t* code = &codes[i * padded_dim_];
      centre(kernel, rows + (first + i) * dim_, values);
      const Quantized quantized = kernel.quantize(values, padded_dim_, 127, kQueryHalfNorm, code);
      require_finite(quantized.squared_norm);
      group[i] = scan_query(code, quantized, Coding::kBytes);
    }
    scan(kernel, group, size, scores.data(), hits.data());
    for (size_t i = 0; i < size; ++i) {
      float* own = &scores[i * count_];
      for (int cell = 0, all = count_; cell < all; ++cell) own[cell] += squared_norms_[cell];
      kernel.mark(own, count_, kernel.cut(own, count_, 1, 0), hits.data());
      const auto hit = std::ranges::find_if(hits, [](uint16_t bits) { return bits; });
      const size_t cell = cells[first + i] =
          (hit - hits.begin()) * kBlockRows + __builtin_ctz(*hit);
      squared_distances[first + i] =
          kernel.distance(centred + (first + i) * padded_dim_, &centroids_[cell * padded_dim_],
                          padded_dim_, Element::kFloat32, Metric::kL2);
    }
  }
}

// With e what rounding adds to x, |q - x|^2 = |q - (x + e)|^2 - |e|^2 + 2 (q - x).e. The last term
// is the error, and the footer's length takes in the one before it.
void Cells::encode(const Kernel& kernel, const float* centred, const uint32_t* cells, size_t count,
                   uint8_t* codes, RowFooter* footers) const {
  const int dim = padded_dim_;
  std::vector<float> values(dim);
  std::vector<int8_t> levels(dim);
  for (size_t row = 0; row < count; ++row, centred += dim, codes += dim / 2) {
    const float* centroid = &centroids_[size_t(cells[row]) * dim];
    for (int j = 0; j < dim; ++j) values[j] = centred[j] - centroid[j];
    const float step =
        kernel.quantize(values.data(), dim, kLargestLevel + 0.49f, INFINITY, levels.data()).scale;
    for (int j = 0; j < dim; ++j) values[j] = centred[j] + 2 * (step * levels[j] - values[j]);
    // A row of zeros has the cosine 0, so it is as far as a unit vector at a right angle.
    const bool is_zero = metric_ == Metric::kCosine &&
                         std::equal(centred, centred + dim, mean_.begin(),
                                    [](float value, float mean) { return value == -mean; });
    const float squared_length = dot(kernel, centred, values.data(), dim) + is_zero;
    footers[row] = {std::sqrt(std::max(squared_length, 0.0f)), step};
    for (int j = 0; j < dim / 2; ++j)
      codes[j] = (levels[2 * j] + kZero) | (levels[2 * j + 1] + kZero) << 4;
  }
}

void Cells::prepare(const Kernel& kernel, std::span<const float* const> vectors,
                    float standard_errors, RowQuery* queries, int8_t* codes, float* offsets,
                    Buffer<float>& scratch) const {
  const size_t dim = padded_dim_, bytes = query_bytes(), size = vectors.size();
  float* values = scratch.reserve(dim + size * (bytes + count_ / 8) / sizeof(float) + size);
  auto* in_order = reinterpret_cast<int8_t*>(values + dim);
  const bool is_dot = metric_ == Metric::kDot;
  ScanQuery group[kMaxScanWidth];
  for (size_t i = 0; i < size; ++i, in_order += bytes, codes += bytes) {
    if (is_dot) {
      resize(kernel, vectors[i], dim_, 1, values);
      std::fill(values + dim_, values + dim, 0.0f);
    } else {
      centre(kernel, vectors[i], values);
    }
    const Quantized quantized = kernel.quantize(values, dim, 127, kQueryHalfNorm, in_order);
    require_finite(quantized.squared_norm);
    group[i] = scan_query(in_order, quantized, Coding::kBytes);
    group[i].offset = is_dot ? -2 * dot(kernel, values, mean_.data(), dim) : quantized.squared_norm;

    std::fill(in_order + dim, in_order + bytes, 0);
    for (size_t line = 0; line < bytes; line += 2 * kLineBytes) {
      const int8_t* __restrict from = in_order + line;
      int8_t* __restrict into = codes + line;
      for (int j = 0; j < kLineBytes; ++j)
        into[j] = from[2 * j], into[kLineBytes + j] = from[2 * j + 1];
    }
    const float doubt = standard_errors * kErrorPerStep;
    queries[i] = {codes,
                  -kZero * (quantized.sums[0] + quantized.sums[1]),
                  2 * quantized.scale,
                  is_dot ? 0.0f : 1.0f,
                  doubt,
                  doubt * quantized.scale};
  }
  scan(kernel, group, size, offsets, reinterpret_cast<uint16_t*>(in_order));
}

float Cells::as_coded(float score, float query_length) const {
  if (metric_ == Metric::kDot) return query_length > 0 ? 2 * (score / query_length) : INFINITY;
  return metric_ == Metric::kCosine ? 2 * score : std::max(score, 0.0f);
}

}  // namespace nearproof
