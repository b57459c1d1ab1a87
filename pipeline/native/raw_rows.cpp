#include "raw_rows.h"

#include <cmath>

#include "buffer.h"

namespace nearproof {
namespace {

// What a thread holds of the rows from `first` on. The last three buffers are for its user.
struct alignas(64) Projected {
  size_t first;
  Rows rows;
  Buffer<float> values, squared_norms, offsets, decoded, tail_offsets;
  Buffer<uint32_t> numbers;
};

template <class Use>
void for_each_projected(const RawRows& raw, int axes, Use use) {
  constexpr size_t kValuesInHand = 1 << 17, kFewestRows = 256;
  const size_t row_bytes = size_t(raw.projection.dim) * element_bytes(raw.element);
  const size_t most = std::max(kValuesInHand / std::max(axes, 128) / kFewestRows, size_t{1});
  Team team(std::clamp<size_t>(raw.count / kFewestRows, 1, raw.threads));
  std::vector<Projected> held(team.size());
  const size_t grain = team.grain(raw.count, kFewestRows, most * kFewestRows);
  team.share(raw.count, grain, [&](size_t begin, size_t end, int worker) {
    Projected& own = held[worker];
    const size_t count = end - begin;
    own.first = begin, own.rows = {own.values.reserve(count * axes), count, size_t(axes)};
    project_rows(*raw.kernel, raw.projection, raw.data + begin * row_bytes, raw.element, count,
                 axes, own.values.data(), own.squared_norms.reserve(count),
                 own.offsets.reserve(count));
    use(own);
  });
}

void assign_projected(const Kernel& kernel, const Quantizer& quantizer, Projected& own,
                      ByAssignment lists) {
  uint32_t* chosen = own.numbers.reserve(own.rows.count * lists.assignments);
  assign(kernel, quantizer.levels, quantizer.widths, quantizer.centroids, own.rows,
         lists.assignments, chosen);
  for (size_t row = own.first; row < own.first + own.rows.count; ++row) {
    for (int number = 0; number < lists.assignments; ++number) lists.at(row, number) = *chosen++;
  }
}

// Turns the offsets into what a scan adds to each row's score, and finds what refining adds.
void weigh_lengths(const RawRows& raw, const Destination& to, Projected& own) {
  const int head_dim = raw.head_dim;
  const bool sees_all = head_dim >= raw.projection.dim + (raw.projection.radius != 0);
  own.tail_offsets.reserve(own.rows.count);
  for (size_t row = 0; row < own.rows.count; ++row) {
    const float *head = own.rows[row], *tail = head + head_dim;
    const float seen = sees_all ? own.squared_norms[row] : dot(*raw.kernel, head, head, head_dim);
    own.offsets[row] += to.unseen_weight * (own.squared_norms[row] - seen);
    own.offsets[row] *= to.length_weight;
    own.tail_offsets[row] = to.length_weight * (1 - to.unseen_weight) *
                            dot(*raw.kernel, tail, tail, to.axes - head_dim);
  }
}

// What rounding took from the heads, `dim` numbers for each. They go after the decoded heads.
Rows corrections_of(Projected& own, int head_dim, int dim) {
  float* errors = own.decoded.data() + own.rows.count * head_dim;
  std::fill_n(errors, own.rows.count * dim, 0.0f);
  for (size_t row = 0; row < own.rows.count; ++row) {
    for (int j = 0; j < std::min(dim, head_dim); ++j)
      errors[row * dim + j] = own.rows[row][j] - own.decoded[row * head_dim + j];
  }
  return {errors, own.rows.count, size_t(dim)};
}

}  // namespace

void RawRows::project(float* heads, float* squared_norms) const {
  for_each_projected(*this, head_dim, [&](const Projected& own) {
    std::copy_n(own.rows.data, own.rows.count * head_dim, heads + own.first * head_dim);
    std::copy_n(own.squared_norms.data(), own.rows.count, squared_norms + own.first);
  });
}

void RawRows::assign(const Quantizer& quantizer, ByAssignment lists) const {
  for_each_projected(*this, head_dim,
                     [&](Projected& own) { assign_projected(*kernel, quantizer, own, lists); });
}

void RawRows::rank(const Quantizer& quantizer, uint32_t* lists, float* squared_distances) const {
  for_each_projected(*this, head_dim, [&](const Projected& own) {
    const size_t at = own.first * quantizer.widths.back();
    rank_lists(*kernel, quantizer.levels, quantizer.widths, own.rows, lists + at,
               squared_distances + at);
  });
}

double RawRows::encode(const Quantizer& quantizer, const Destination& to,
                       double* outlier_scores) const {
  const double radius = projection.radius;
  std::atomic<double> longest = radius;
  for_each_projected(*this, to.axes, [&](Projected& own) {
    const size_t first = own.first, rows = own.rows.count;
    for (size_t row = 0; row < rows; ++row) {
      const double length = std::sqrt(radius * radius - own.offsets[row]);
      double score = std::sqrt(double(own.squared_norms[row])) / to.outlier_length;
      if (radius) score = std::max(score, length / (to.longest_usual * radius));
      outlier_scores[first + row] = to.slots.at(first + row, 0) == kNowhere ? 0 : score;
      for (double seen = longest; seen < length && !longest.compare_exchange_weak(seen, length);) {
      }
    }
    weigh_lengths(*this, to, own);
    if (to.homes.data) assign_projected(*kernel, quantizer, own, to.homes);

    float* decoded = nullptr;
    if (to.tails.are_corrections) {
      decoded = own.decoded.reserve(rows * (head_dim + to.tails.dim()));
      std::copy_n(own.rows.data, rows * head_dim, decoded);  // for the rows that are in no list
    }
    uint32_t* slots = own.numbers.reserve(2 * rows);
    uint32_t* homes = to.homes.data ? slots + rows : nullptr;
    for (int number = 0; number < to.slots.assignments; ++number) {
      for (size_t row = 0; row < rows; ++row) {
        slots[row] = to.slots.at(first + row, number);
        if (homes) homes[row] = to.homes.at(first + row, number);
      }
      nearproof::encode(*kernel, to.lists, quantizer.centroids, own.rows, own.offsets.data(),
                        to.ids + first, slots, *projection.geometry, decoded, homes);
    }
    if (to.tails.row_bytes == 0) return;
    const Rows tails = decoded ? corrections_of(own, head_dim, to.tails.dim())
                               : Rows{own.rows.data + head_dim, rows, own.rows.stride};
    encode_tails(*kernel, to.tails, tails, own.tail_offsets.data(), first);
  });
  return longest;
}

}  // namespace nearproof
