// Exact distances, from the original vectors in memory or in a file.
#pragma once

#include <cmath>
#include <span>

#include "kernels/kernel.h"

namespace nearproof {

// Queries, row by row. Where float32 had to round them, `wide` holds them as they were given.
struct Batch {
  const float* values;
  const double* wide;

  Batch(const float* values = nullptr, const double* wide = nullptr) : values(values), wide(wide) {}
  Batch operator+(size_t count) const { return {values + count, wide ? wide + count : nullptr}; }
};

// An L2 score is the squared distance. Where float32 is too coarse for that, it is a negative
// number that rises with the distance.
constexpr double kTinyScale = 1e-50;

inline float l2_score(double squared) {
  if (squared >= kTinySquare) return squared;
  return squared > 1e-170 ? -kTinyScale / std::sqrt(squared) : -INFINITY;
}

inline float l2_distance(float score) {
  return score >= 0 ? std::sqrt(score) : float(-kTinyScale / score);
}

struct Originals {
  struct Request {
    uint32_t id;
    const float* query;  // among the batch's values
    float* result;       // gets the score
  };

  const uint8_t* memory = nullptr;
  int file = -1;
  size_t offset_bytes = 0;  // in the file
  size_t stride_bytes = 0;
  Element element = Element::kFloat32;
  std::span<const uint32_t> file_rows = {};  // unless empty: each row's number in the file

  bool available() const { return memory || file >= 0; }
  const uint8_t* row(size_t id) const { return memory + id * stride_bytes; }

  // Whether float32 would round the rows or these queries.
  bool needs_doubles(Batch queries) const { return queries.wide || element == Element::kFloat64; }

  // The L2 score, minus the dot product, or 1 - cosine, for the batch's first query.
  float score(const Kernel& kernel, Batch query, const void* row, int dim, Metric metric) const {
    if (!needs_doubles(query)) [[likely]] {
      const float value = kernel.distance(query.values, row, dim, element, metric);
      if (metric == Metric::kDot) return -value;
      if (value >= (metric == Metric::kL2 ? kTinySquare : kSmallAngle)) return value;
    }
    const double value = in_doubles(kernel, query, row, dim, metric);
    return metric == Metric::kL2 ? l2_score(value) : float(value);
  }

  // The same before it is rounded. Under L2 it is always the squared distance.
  double in_doubles(const Kernel& kernel, Batch query, const void* row, int dim,
                    Metric metric) const;

  // Tells the system that these rows of the file will be read soon.
  void announce(size_t first_id, size_t rows) const;

  // Reads this row from the file, and the next ones `stride_bytes` apart, as far as `bytes` go.
  // Throws std::system_error if it cannot.
  void read(size_t id, size_t bytes, void* into) const;

  // May reorder the requests. Throws std::system_error when the file cannot be read.
  void measure(const Kernel& kernel, int dim, Metric metric, Batch queries,
               std::span<Request> requests) const;

 private:
  size_t place(size_t id) const {
    return offset_bytes + (id < file_rows.size() ? file_rows[id] : id) * stride_bytes;
  }

  // Under this 1 - cosine, float32 gets fewer than five digits right.
  static constexpr float kSmallAngle = 1e-4f;
};

}  // namespace nearproof
