#include "build.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "geometry.h"
#include "router.h"

namespace nearproof {
namespace {

constexpr size_t kAssignedTogether = 256;
// How much a second list is held to account for a residual along the first's.
constexpr float kParallelPenalty = 1.5f;
// The step of the best even 16-level quantizer for a normal variable, in standard deviations.
constexpr float kStep = 0.335f;

float squared_distance(const Kernel& kernel, const float* a, const float* b, int dim) {
  return kernel.distance(a, b, dim, Element::kFloat32, Metric::kL2);
}

// Writes a nibble for each value, and returns the scale at which they fit the values best.
float round_to_nibbles(const Kernel& kernel, const float* values, int dim, uint8_t* nibbles,
                       float* levels) {
  const float step = kStep * std::sqrt(dot(kernel, values, values, dim) / dim);
  const float inverse = step > 1e-30f ? 1 / step : 0;
  for (int j = 0; j < dim; ++j) {
    const int level = std::min(std::max(int(values[j] * inverse + 8), 0), 15);
    nibbles[j] = level;
    levels[j] = level - code_zero(Coding::kNibbles);
  }
  return dot(kernel, values, levels, dim) / dot(kernel, levels, levels, dim);
}

uint32_t second_list(const Kernel& kernel, Rows centroids, int dim, const float* row,
                     uint32_t first, const Candidates& near) {
  const float to_first = squared_distance(kernel, row, centroids[first], dim);
  int64_t best = sort_key(INFINITY, first);
  for (int at = 0; at < near.count; ++at) {
    const uint32_t list = near.ids[at];
    if (list == first) continue;
    const float to_list = squared_distance(kernel, row, centroids[list], dim);
    const float along =
        (to_first + to_list - squared_distance(kernel, centroids[first], centroids[list], dim)) / 2;
    const float parallel = to_first > 0 ? along / to_first * along : 0;
    best = std::min(best, sort_key(to_list + kParallelPenalty * parallel, list));
  }
  return uint32_t(best);
}

// Calls `use(row, its nearest lists)` for each row.
template <class Use>
void route_rows(const Kernel& kernel, std::span<const Lists> routing, std::span<const int> widths,
                Rows rows, Use use) {
  const int dim = routing[0].dim;
  Router router;
  std::vector<int8_t> codes(kAssignedTogether * dim);
  std::vector<ScanQuery> queries;
  for (size_t begin = 0; begin < rows.count; begin += kAssignedTogether) {
    const size_t count = std::min(kAssignedTogether, rows.count - begin);
    queries.clear();
    for (size_t i = 0; i < count; ++i) {
      int8_t* code = &codes[i * dim];
      queries.push_back(scan_query(code,
                                   kernel.quantize(rows[begin + i], dim, 127, kQueryHalfNorm, code),
                                   Coding::kNibbles));
    }
    router.route(kernel, routing, widths, queries);
    for (size_t i = 0; i < count; ++i) use(begin + i, router.found(i));
  }
}

}  // namespace

void project_rows(const Kernel& kernel, const Projection& projection, const uint8_t* rows,
                  Element element, size_t count, int outputs, float* coordinates,
                  float* squared_norms, float* score_offsets) {
  const int dim = projection.dim, padded = projection.padded_dim;
  const size_t row_bytes = size_t(dim) * element_bytes(element);
  std::vector<float> values(padded);
  std::vector<int8_t> codes(kernel.byte_width * padded);
  for (size_t first = 0; first < count; first += kernel.byte_width) {
    const size_t end = std::min(count, first + kernel.byte_width);
    ScanQuery group[kMaxScanWidth];
    for (size_t row = first; row < end; ++row) {
      kernel.to_floats(rows + row * row_bytes, dim, element, values.data());
      std::fill(values.begin() + dim, values.end(), 0.0f);
      score_offsets[row] = 0;
      // The root of what rounding leaves missing from a unit vector would drown a small angle.
      const bool is_unit = projection.normalises && normalise(kernel, values.data(), dim) > 0;
      if (projection.metric() != Metric::kL2 && !is_unit) {
        const float missing =
            projection.radius * projection.radius - dot(kernel, values.data(), values.data(), dim);
        projection.geometry->lift(values.data(), dim, missing);
        score_offsets[row] = std::min(missing, 0.0f);
      }
      int8_t* code = &codes[(row - first) * padded];
      const Quantized quantized = projection.centre(kernel, values.data(), code);
      // Of the row as it is projected, or its rounding would count as length outside the head.
      const int squares = std::inner_product(code, code + padded, code, 0);
      squared_norms[row] = quantized.scale * squares * quantized.scale;
      group[row - first] = scan_query(code, quantized, Coding::kBytes);
    }
    const std::span next(rows + end * row_bytes, std::min(end - first, count - end) * row_bytes);
    projection.project(kernel, {group, end - first}, outputs, coordinates + first * outputs, next);
  }
}

void assign(const Kernel& kernel, std::span<const Lists> routing, std::span<const int> widths,
            Rows centroids, Rows rows, int assignments, uint32_t* lists) {
  const int dim = routing[0].dim;
  route_rows(kernel, routing, widths, rows, [&](size_t row, const Candidates& near) {
    int64_t best = sort_key(INFINITY, 0);
    for (int at = 0; at < near.count; ++at)
      best = std::min(best, sort_key(near.scores[at], near.ids[at]));
    uint32_t* chosen = lists + row * assignments;
    chosen[0] = uint32_t(best);
    if (assignments > 1)
      chosen[1] = second_list(kernel, centroids, dim, rows[row], chosen[0], near);
  });
}

void rank_lists(const Kernel& kernel, std::span<const Lists> routing, std::span<const int> widths,
                Rows rows, uint32_t* lists, float* squared_distances) {
  const int width = widths.back();
  std::vector<int64_t> keys(width), sorted(width);
  route_rows(kernel, routing, widths, rows, [&](size_t row, const Candidates& near) {
    for (int at = 0; at < near.count; ++at) keys[at] = sort_key(near.scores[at], near.ids[at]);
    kernel.sort_few(keys.data(), near.count, sorted.data());
    std::fill(sorted.begin() + near.count, sorted.end(), sort_key(INFINITY, 0));
    const float squared_norm = dot(kernel, rows[row], rows[row], routing[0].dim);
    for (int at = 0; at < width; ++at) {
      lists[row * width + at] = uint32_t(sorted[at]);
      squared_distances[row * width + at] = score_of(sorted[at]) + squared_norm;
    }
  });
}

void claim_slots(const int64_t* starts, uint32_t* sizes, std::span<uint32_t> lists) {
  for (uint32_t& list : lists) {
    if (list != kNowhere) list = uint32_t(starts[list] * kBlockRows + sizes[list]++);
  }
}

void encode(const Kernel& kernel, const Lists& lists, Rows centroids, Rows rows,
            const float* score_offsets, const uint32_t* ids, const uint32_t* slots,
            const Geometry& geometry, float* decoded, const uint32_t* homes) {
  const int dim = lists.dim;
  std::vector<float> residual(dim), levels(dim);
  std::vector<uint8_t> nibbles(dim);
  for (size_t row = 0; row < rows.count; ++row) {
    if (slots[row] == kNowhere) continue;
    if (row + 1 < rows.count && slots[row + 1] != kNowhere)
      prefetch(lists.block(slots[row + 1] / kBlockRows), lists.stride());
    const int64_t block = slots[row] / kBlockRows, place = slots[row] % kBlockRows;
    const int64_t* next = std::upper_bound(lists.starts, lists.starts + lists.count, block);
    const float* centroid = centroids[homes ? homes[row] : next - lists.starts - 1];
    for (int j = 0; j < dim; ++j) residual[j] = rows[row][j] - centroid[j];
    const float scale =
        round_to_nibbles(kernel, residual.data(), dim, nibbles.data(), levels.data());

    auto& header = *reinterpret_cast<BlockHeader*>(lists.block(block));
    const float bias = geometry.residual_bias(kernel, centroid, levels.data(), scale, dim);
    header.bias[place] = scale * bias + score_offsets[row];
    header.scale[place] = 2 * scale;
    header.id[place] = ids[row];
    uint8_t* line = lists.block(block) + sizeof(BlockHeader) + 4 * place;
    for (int j = 0; j < dim; j += 8, line += kLineBytes) {
      for (int i = 0; i < 4; ++i) line[i] = nibbles[j + i] | nibbles[j + 4 + i] << 4;
    }
    for (int j = 0; decoded && j < dim; ++j)
      decoded[row * dim + j] = centroid[j] + scale * levels[j];
  }
}

void decode(const Lists& lists, size_t count, float* residuals) {
  for (size_t slot = 0; slot < count; ++slot) {
    const uint8_t* block = lists.block(slot / kBlockRows);
    const size_t place = slot % kBlockRows;
    const float scale = reinterpret_cast<const BlockHeader*>(block)->scale[place] / 2;
    const uint8_t* lines = block + sizeof(BlockHeader) + 4 * place;
    for (int j = 0; j < lists.dim; ++j) {
      const int nibble = lines[j / 8 * kLineBytes + j % 4] >> (j & 4) & 15;
      *residuals++ = scale * (nibble - code_zero(Coding::kNibbles));
    }
  }
}

void encode_tails(const Kernel& kernel, const Tails& tails, Rows rows, const float* score_offsets,
                  size_t first_id) {
  const int pairs = tails.pairs();
  std::vector<float> levels(tails.dim());
  std::vector<uint8_t> nibbles(tails.dim());
  for (size_t row = 0; row < rows.count; ++row) {
    const float scale =
        round_to_nibbles(kernel, rows[row], tails.dim(), nibbles.data(), levels.data());
    uint8_t* bytes = tails.row(first_id + row);
    for (int j = 0; j < pairs; ++j) bytes[j] = nibbles[j] | nibbles[pairs + j] << 4;
    const TailFooter footer{score_offsets[row], 2 * scale};
    std::memcpy(bytes + pairs, &footer, sizeof footer);
  }
}

void encode_axes(const Kernel& kernel, Rows axes, int dim, uint8_t* blocks) {
  std::vector<int8_t> code(dim);
  for (size_t axis = 0; axis < axes.count; ++axis) {
    const float scale = kernel.quantize(axes[axis], dim, 63, kCodeHalfNorm, code.data()).scale;
    uint8_t* block = blocks + axis / kBlockRows * block_bytes(Coding::kBytes, dim);
    const size_t place = axis % kBlockRows;
    reinterpret_cast<BlockHeader*>(block)->scale[place] = -scale;  // a score subtracts the product
    for (int j = 0; j < dim; ++j) {
      block[sizeof(BlockHeader) + j / 4 * kLineBytes + 4 * place + j % 4] =
          code[j] + int(code_zero(Coding::kBytes));
    }
  }
}

}  // namespace nearproof
