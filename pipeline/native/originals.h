// Exact distances, from the original vectors in memory or in a file.
#pragma once

#include <span>

#include "kernels/kernel.h"

namespace nearproof {

struct Originals {
  struct Request {
    uint32_t id;
    const float* query;
    float* result;  // gets the score
  };

  const uint8_t* memory = nullptr;
  int file = -1;
  size_t offset_bytes = 0;  // in the file
  size_t stride_bytes = 0;
  Element element = Element::kFloat32;

  bool available() const { return memory || file >= 0; }
  const uint8_t* row(size_t id) const { return memory + id * stride_bytes; }

  // The squared L2 distance, or minus the dot product. Under the cosine the row counts as a unit
  // vector, and the query as it is.
  float score(const Kernel& kernel, const float* query, const void* row, int dim,
              Metric metric) const {
    const float value = kernel.distance(query, row, dim, element, metric);
    if (metric == Metric::kCosine) return -value * inverse_length(kernel, row, dim);
    return metric == Metric::kL2 ? value : -value;
  }

  // Tells the system that these rows of the file will be read soon.
  void announce(size_t first_id, size_t rows) const;

  // Reads from the file, from the start of this row on. Throws std::system_error if it cannot.
  void read(size_t id, size_t bytes, void* into) const;

  // May reorder the requests. Throws std::system_error when the file cannot be read.
  void measure(const Kernel& kernel, int dim, Metric metric, std::span<Request> requests) const;

 private:
  float inverse_length(const Kernel& kernel, const void* row, int dim) const;
};

}  // namespace nearproof
