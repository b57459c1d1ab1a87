// A build's passes over the user's rows. Each thread projects a few hundred at a time, and goes on
// with them while they are in its cache.
#pragma once

#include "build.h"
#include "team.h"

namespace nearproof {

// Numbers by row and assignment, in an array of any strides.
struct ByAssignment {
  uint32_t* data = nullptr;
  int assignments = 0;
  ptrdiff_t row_stride = 0, stride = 0;

  uint32_t& at(size_t row, int number) const { return data[row * row_stride + number * stride]; }
};

struct Quantizer {
  std::span<const Lists> levels;
  std::span<const int> widths;
  Rows centroids;
};

// How rows are coded, and where to. index/projection.py and index/geometry.py explain the numbers.
struct Destination {
  Lists lists;
  Tails tails;
  const uint32_t* ids;
  ByAssignment slots;  // they may lie where the rows' tails are to go
  ByAssignment homes;  // if given, gets each entry's list, and a slot is only a place to put it
  int axes;
  float unseen_weight, length_weight;
  double outlier_length, longest_usual;
};

struct RawRows {
  const Kernel* kernel;
  Projection projection;
  int head_dim;
  const uint8_t* data;  // contiguous
  Element element;
  size_t count;
  int threads;

  void project(float* heads, float* squared_norms) const;
  void assign(const Quantizer& quantizer, ByAssignment lists) const;
  void rank(const Quantizer& quantizer, uint32_t* lists, float* squared_distances) const;

  // A score is over 1 for an outlier, and under the dot product for a row that is longer than the
  // radius. Returns the length of the longest row, or the radius if that is more.
  double encode(const Quantizer& quantizer, const Destination& to, double* outlier_scores) const;
};

}  // namespace nearproof
