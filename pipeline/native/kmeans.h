// The steps of k-means, besides the search for the nearest centroid. Threads change no result.
#pragma once

#include "build.h"
#include "team.h"

namespace nearproof {

// Rows in the order of their lists, and then of their numbers.
struct Members {
  std::span<uint32_t> starts;  // each list's first place in `rows`, and then the number of rows
  uint32_t* rows;
};

void sort_by_list(std::span<const uint32_t> lists, const Members& members, Team& team);

// Moves each centroid that has members to their mean.
void average_members(Rows rows, int dim, const Members& members, float* centroids, Team& team);

// Writes an order in which near points mostly follow each other, down to runs of `unordered`.
void order_by_locality(const Kernel& kernel, Rows points, int dim, size_t unordered,
                       uint32_t* order, Team& team);

}  // namespace nearproof
