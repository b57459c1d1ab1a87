// A built index as the search sees it, and the settings of one search. Python owns the arrays.
#pragma once

#include <vector>

#include "layout.h"
#include "originals.h"
#include "projection.h"

namespace nearproof {

// A score estimates |x|^2 - 2 q.x, with q and x centred: the squared distance less |q|^2.
struct Model {
  const Kernel* kernel = nullptr;
  Projection projection;
  int assignments = 1;  // the IVF lists that each vector is in: 2 with SOAR
  std::vector<Lists> routing;
  Lists lists;
  Tails tails;
  Originals originals;
};

// `probe_radius`, `margin` and `rerank_margin` are shares of a squared distance of the query's own,
// so that one plan suits queries in dense and in sparse regions.
struct Plan {
  std::vector<int> widths;  // for each level of routing, the most lists of the next to visit (the
                            // last is nprobe)
  // A list is skipped if it is further than the nearest list by this share of the k-th distance.
  float probe_radius = 0;
  float margin = 0;         // candidates this near the k-th estimate are shortlisted,
  int max_shortlist = 0;    // up to so many
  bool refine = false;      // whether the shortlist's estimates are improved by the tails
  float rerank_margin = 0;  // estimates this near the k-th are reranked on the originals
  bool exact = false;       // whether every returned distance comes from the originals
};

// What a search did, summed over its queries.
struct Work {
  uint64_t centroids = 0;
  uint64_t visits = 0;
  uint64_t scanned = 0;
  uint64_t shortlisted = 0;
  uint64_t measured = 0;
  uint64_t unfilled = 0;  // queries with fewer than k answers
  double scan_s = 0;
};

}  // namespace nearproof
