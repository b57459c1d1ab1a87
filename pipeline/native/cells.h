// The codes that a search by tags scans.
//
// A tag's rows are scattered over the index, so they cannot be scanned in the lists' blocks of 16.
// Here each row has a code of its own: its residual from the centroid of a coarse cell, in all its
// dimensions, rounded to 15 levels a `step` apart. Nothing is cut off, so the error of a score
// follows from the step. A row's score is its estimate less some standard errors: a lower bound,
// with the confidence that the search asks for.
//
// A score stands for the squared distance, under the cosine that of unit vectors. Under the dot
// product it stands for -2 q.x, with q a unit vector.
#pragma once

#include <vector>

#include "buffer.h"
#include "model.h"

namespace nearproof {

class Cells {
 public:
  // `count` is a multiple of 16. `mean` and the centroids, which are centred, have `dim` values
  // rounded up to a multiple of 8.
  Cells(Metric metric, int dim, const float* mean, const float* centroids, int count);

  int count() const { return count_; }
  int padded_dim() const { return padded_dim_; }
  int row_bytes() const { return padded_dim_ / 2; }
  size_t query_bytes() const {
    return (row_bytes() + kLineBytes - 1) / kLineBytes * 2 * kLineBytes;
  }

  // Writes the rows centred, each one's nearest cell, and its squared distance from that centroid.
  void assign(const Kernel& kernel, const float* rows, size_t count, float* centred,
              uint32_t* cells, float* squared_distances) const;
  void encode(const Kernel& kernel, const float* centred, const uint32_t* cells, size_t count,
              uint8_t* codes, RowFooter* footers) const;

  // Prepares up to `kernel.byte_width` queries. Each gets `query_bytes()` of `codes`, and `count()`
  // of `offsets`: what each cell adds to its rows' scores.
  void prepare(const Kernel& kernel, std::span<const float* const> vectors, float standard_errors,
               RowQuery* queries, int8_t* codes, float* offsets, Buffer<float>& scratch) const;

  // A row's exact score, as Originals gives it, in the units of the codes' scores.
  float as_coded(float score, float query_length) const;

 private:
  void centre(const Kernel& kernel, const float* vector, float* values) const;
  void scan(const Kernel& kernel, const ScanQuery* group, int size, float* scores,
            uint16_t* hits) const;

  Metric metric_;
  int dim_, padded_dim_, count_;
  std::vector<float> mean_, centroids_, squared_norms_;  // of the centroids as they are coded
  Buffer<uint8_t> blocks_;
};

}  // namespace nearproof
