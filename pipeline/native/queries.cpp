#include "queries.h"

#include <algorithm>
#include <cmath>

#include "geometry.h"

namespace nearproof {

void Queries::reset(const Model& model, Batch vectors, size_t count, bool with_tails) {
  vectors_ = vectors;
  model_ = &model;
  with_tails_ = with_tails;
  queries_.reserve(count);
  heads_.reserve(count);
  head_codes_.reserve(count * model.lists.dim);
  if (with_tails) tail_codes_.reserve(count * 2 * model.tails.row_bytes);
}

ScanQuery Queries::centre(size_t number, const float* vector, float* centred, int8_t* code) {
  const Kernel& kernel = *model_->kernel;
  const Projection& projection = model_->projection;
  const int dim = projection.dim;
  Query& query = queries_[number];
  query.vector = vector;
  if (projection.metric() == Metric::kL2) {
    query.length = 0;
    std::copy_n(vector, dim, centred);
  } else {
    query.length = resize(kernel, vector, dim, projection.radius, centred);
  }
  std::fill(centred + dim, centred + projection.padded_dim, 0.0f);
  const Quantized quantized = projection.geometry->code_query(*model_, centred, code);
  query.squared_norm = quantized.squared_norm;
  return scan_query(code, quantized, Coding::kBytes);
}

void Queries::quantize(size_t query, const float* projected, float* spread) {
  const Model& model = *model_;
  const int dim = model.lists.dim;
  int8_t* code = &head_codes_[query * dim];
  heads_[query] = scan_query(
      code, model.kernel->quantize(projected, dim, 127, kQueryHalfNorm, code), Coding::kNibbles);
  if (!with_tails_) return;

  // Zeros face the footer of a tail's row.
  const int pairs = model.tails.pairs(), bytes = model.tails.row_bytes;
  const bool corrects = model.tails.are_corrections;
  for (int half = 0; half < 2; ++half) {
    const int count = corrects ? std::clamp(dim - half * pairs, 0, pairs) : pairs;
    std::copy_n(projected + (corrects ? 0 : dim) + half * pairs, count, spread + half * bytes);
    std::fill_n(spread + half * bytes + count, bytes - count, 0.0f);
  }
  const Quantized quantized = model.kernel->quantize(spread, 2 * bytes, 127, INFINITY, tail(query));
  queries_[query].tail_scale = quantized.scale;
  queries_[query].tail_start =
      -code_zero(Coding::kNibbles) * (quantized.sums[0] + quantized.sums[1]);
}

void Queries::prepare(size_t begin, size_t end, Buffer<float>& scratch) {
  const float* vectors = vectors_.values;
  const Model& model = *model_;
  const Kernel& kernel = *model.kernel;
  const size_t dim = model.projection.dim, padded = model.projection.padded_dim;
  const bool has_own_axes = with_tails_ && !model.tails.are_corrections;
  const size_t outputs = model.lists.dim + (has_own_axes ? model.tails.dim() : 0);
  const size_t spare = std::max<size_t>(padded, 2 * model.tails.row_bytes);

  float* projected = scratch.reserve(spare + kMaxScanWidth * (outputs + padded / 4));
  float* values = projected + kMaxScanWidth * outputs;
  auto* codes = reinterpret_cast<int8_t*>(values + spare);
  // Wider scans would wake AMX's tiles, which costs a search more than they save it.
  const size_t width = std::min(kernel.nibble_width, kernel.byte_width);
  for (size_t first = begin; first < end; first += width) {
    const size_t count = std::min(width, end - first);
    ScanQuery group[kMaxScanWidth];
    for (size_t i = 0; i < count; ++i) {
      group[i] = centre(first + i, vectors + (first + i) * dim, values, codes + i * padded);
    }
    const auto* next = reinterpret_cast<const uint8_t*>(vectors + (first + count) * dim);
    const size_t next_bytes = std::min(count, end - first - count) * dim * sizeof(float);
    model.projection.project(kernel, {group, count}, outputs, projected, {next, next_bytes});
    for (size_t i = 0; i < count; ++i) quantize(first + i, projected + i * outputs, values);
  }
}

}  // namespace nearproof
