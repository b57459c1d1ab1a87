// The rows of a graph, coded as bytes and sorted by IVF list, and the scan of their products.
// A row's place in that order is its position.
#pragma once

#include "model.h"
#include "pools.h"

namespace nearproof {

// Two rows score `bias + bias - 2 * scale * scale * dot(code, code)`: their squared distance,
// 2 - 2 times their cosine, or -2 times their dot product.
struct RowScale {
  float scale;
  float bias;
  int32_t start[2];  // as in ScanQuery
};

// By position. Python owns the arrays.
struct JoinedRows {
  size_t count = 0;
  int8_t* codes = nullptr;
  int code_bytes = 0;  // a multiple of 64
  int dim = 0;         // a multiple of 8, from which on a code is 0
  RowScale* scales = nullptr;
  const uint32_t* ids = nullptr;
  std::span<const uint32_t> starts;  // the first position of each list, and then `count`
  // (count, route_width): the nearest lists after a row's own, and each one's depth, which rises.
  // The lower the depth of a visit, the more neighbours it is likely to find.
  const uint32_t* routes = nullptr;
  const float* depths = nullptr;
  int route_width = 0;

  int8_t* code(size_t position) const { return codes + position * code_bytes; }
  size_t lists() const { return starts.size() - 1; }
  Range list(size_t number) const { return {starts[number], starts[number + 1] - starts[number]}; }
};

// Codes the originals from `first_id` on, into these positions.
void code_joined_rows(const Model& model, const JoinedRows& rows, size_t first_id,
                      std::span<const uint32_t> positions);

// One thread's scans. Each offers the products of some visitors with a stretch of the rows.
class PairScan {
 public:
  enum class Serves {
    kBoth,      // the pools of the visitors and of the rows, which are both numbered by position
    kVisitors,  // only those of the visitors, which are a list's own rows and have met no other
    kSample,    // only the visitors', which are numbered as they come
  };

  void run(const Kernel& kernel, const JoinedRows& rows, Range hosts,
           std::span<const uint32_t> visitors, Serves serves, Offers& offers);

 private:
  const uint8_t* lay_out(const Kernel& kernel, const JoinedRows& rows, Range hosts);

  Buffer<uint8_t> blocks_;
  Buffer<float> scores_;
  Buffer<uint32_t> places_;
};

}  // namespace nearproof
