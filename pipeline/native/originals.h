// Exact distances, from the original vectors in memory or in a file.
#pragma once

#include <span>

#include "kernels/kernel.h"

namespace nearproof {

struct Originals {
  struct Request {
    uint32_t id;
    const float* query;
    float* result;  // gets the squared L2 distance, or minus the dot product
  };

  const uint8_t* memory = nullptr;
  int file = -1;
  size_t offset_bytes = 0;  // in the file
  size_t stride_bytes = 0;
  Element element = Element::kFloat32;

  bool available() const { return memory || file >= 0; }

  // May reorder the requests. Throws std::system_error when the file cannot be read.
  void measure(const Kernel& kernel, int dim, Metric metric, std::span<Request> requests) const;
};

}  // namespace nearproof
