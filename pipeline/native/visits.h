// Turns "which lists does each query visit" into "which queries visit each list".
#pragma once

#include "buffer.h"
#include "team.h"

namespace nearproof {

// The lists that each query visits: `counts[query]` of them, from `query * stride` on.
struct Itinerary {
  const uint32_t* lists;
  const float* offsets;  // each list's own score, to which its vectors' scores are relative
  const int* counts;
  size_t stride;
  size_t queries;
};

struct Visit {
  uint32_t query;  // the number of its shortlist
  float offset;
};

// A list with its visits, which end where those of the next stop begin.
struct Stop {
  uint32_t list;
  uint32_t first_visit;
};

// An itinerary's visits, in the order of the lists and then of the queries.
class Visits {
 public:
  void group(const Itinerary& itinerary, uint32_t list_count, Team& team);

  size_t size() const { return size_; }
  Visit& operator[](size_t visit) const { return visits_[visit]; }

  // The stop that holds this visit. One more stop follows the last, to end it.
  const Stop* stop_of(size_t visit) const;

 private:
  void group_by_sorting(const Itinerary& itinerary);
  void group_by_counting(const Itinerary& itinerary, uint32_t list_count, size_t parts, Team& team);

  size_t size_ = 0, stop_count_ = 0;
  Buffer<Visit> visits_;
  Buffer<Stop> stops_;
  Buffer<uint32_t> tallies_;
  Buffer<uint64_t> keys_;
};

}  // namespace nearproof
