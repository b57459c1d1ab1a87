#include "queries.h"

#include <cmath>
#include <stdexcept>

#include "router.h"

namespace nearproof {
namespace {

// Beyond this, sums of squares could overflow float32.
constexpr float kLargestSquaredNorm = 1e36f;

void require_finite(float squared_norm) {
  if (!(squared_norm < kLargestSquaredNorm)) throw std::invalid_argument("a query is not finite");
}

}  // namespace

void Queries::reset(const Model& model, size_t count, bool with_tails) {
  model_ = &model;
  with_tails_ = with_tails;
  queries_.reserve(count);
  heads_.reserve(count);
  head_codes_.reserve(count * model.lists.dim);
  if (with_tails) tail_codes_.reserve(count * 2 * model.tails.row_bytes);
}

ScanQuery Queries::centre(size_t number, const float* vector, float* centred, int8_t* code) {
  const Model& model = *model_;
  Query& query = queries_[number];
  query.vector = vector;
  float factor = 1;
  if (model.metric == Metric::kDot) {
    const float squared =
        model.kernel->distance(vector, vector, model.dim, Element::kFloat32, Metric::kDot);
    require_finite(squared);
    query.stretch = std::sqrt(squared) / model.radius;
    factor = query.stretch > 0 ? 1 / query.stretch : 0;
  }
  for (int j = 0; j < model.dim; ++j) centred[j] = vector[j] * factor - model.mean[j];
  for (int j = model.dim; j < model.padded_dim; ++j) centred[j] = -model.mean[j];
  const Quantized quantized =
      model.kernel->quantize(centred, model.padded_dim, 127, kQueryHalfNorm, code);
  require_finite(quantized.squared_norm);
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
  for (int half = 0; half < 2; ++half) {
    std::copy_n(projected + dim + half * pairs, pairs, spread + half * bytes);
    std::fill_n(spread + half * bytes + pairs, bytes - pairs, 0.0f);
  }
  const Quantized quantized = model.kernel->quantize(spread, 2 * bytes, 127, INFINITY, tail(query));
  queries_[query].tail_scale = quantized.scale;
  queries_[query].tail_start =
      -code_zero(Coding::kNibbles) * (quantized.sums[0] + quantized.sums[1]);
}

void Queries::prepare(const float* vectors, size_t begin, size_t end, Buffer<float>& scratch) {
  const Model& model = *model_;
  const Kernel& kernel = *model.kernel;
  const size_t padded = model.padded_dim;
  const size_t outputs = model.lists.dim + (with_tails_ ? model.tails.dim() : 0);
  const size_t spare = std::max<size_t>(padded, 2 * model.tails.row_bytes);

  float* projected = scratch.reserve(spare + kMaxScanWidth * (outputs + padded / 4 + outputs / 16));
  float* values = projected + kMaxScanWidth * outputs;
  auto* codes = reinterpret_cast<int8_t*>(values + spare);
  auto* unused_hits = reinterpret_cast<uint16_t*>(codes + kMaxScanWidth * padded);

  // Projecting is a scan too: the axes are its vectors, and their scores are the coordinates.
  for (size_t first = begin; first < end; first += kernel.width) {
    const int count = std::min<size_t>(kernel.width, end - first);
    ScanQuery group[kMaxScanWidth];
    for (int i = 0; i < count; ++i) {
      group[i] = centre(first + i, vectors + (first + i) * model.dim, values, codes + i * padded);
    }
    const auto* next = reinterpret_cast<const uint8_t*>(vectors + (first + count) * model.dim);
    const size_t lines = outputs / kBlockRows * (padded / 8);
    const size_t step = (count * model.dim * sizeof(float) + lines - 1) / lines;
    kernel.scan_bytes({model.axes, int(outputs / kBlockRows), int(padded), group, count, projected,
                       unused_hits, outputs, next, step});
    for (int i = 0; i < count; ++i) quantize(first + i, projected + i * outputs, values);
  }
}

}  // namespace nearproof
