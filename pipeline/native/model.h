// A built index as the search sees it, and the settings of one search. Python owns the arrays.
#pragma once

#include <cmath>
#include <vector>

#include "layout.h"
#include "originals.h"
#include "projection.h"

namespace nearproof {

// Groups of equal rows, of which only the first, which has the lowest id, is in the lists.
struct Copies {
  std::span<const uint32_t> firsts;  // ascending
  const int64_t* starts =
      nullptr;  // group i's other rows: `ids` from `starts[i]` to `starts[i + 1]`
  const uint32_t* ids = nullptr;
};

struct Model {
  const Kernel* kernel = nullptr;
  Projection projection;
  int assignments = 1;  // the IVF lists that each vector is in: 2 with SOAR
  std::vector<Lists> routing;
  const float* list_bias = nullptr;  // unless null: what routing has added to each list's score
  const float* spreads = nullptr;    // of each list's vectors, if the geometry needs them
  Lists lists;
  Tails tails;
  Originals originals;
  size_t rows = 0;
  float longest = INFINITY;  // the length of the longest row
  Copies copies;
  const int64_t* ids = nullptr;  // the user's for each row, or null if a row's id is its number
  std::span<const uint32_t> exact_rows;  // the lists serve them badly, so each search scans them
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
  float max_centroid_distance = 0;
  float shortest = INFINITY;  // except under L2: the least length of a query that is not zeros
  // The queries whose shortlists were full far short of their margins, in no order.
  std::vector<uint32_t> crowded;

  void note_length(float length) { shortest = length > 0 && length < shortest ? length : shortest; }

  void add(const Work& other) {
    centroids += other.centroids, visits += other.visits, scanned += other.scanned;
    shortlisted += other.shortlisted, measured += other.measured, unfilled += other.unfilled;
    scan_s += other.scan_s;
    max_centroid_distance = std::fmax(max_centroid_distance, other.max_centroid_distance);
    crowded.insert(crowded.end(), other.crowded.begin(), other.crowded.end());
    note_length(other.shortest);
  }
};

}  // namespace nearproof
