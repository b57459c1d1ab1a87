// The heart of the search: each list is read once, for all the queries that visit it.
#pragma once

#include "shortlists.h"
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

struct SweepWork {
  uint64_t visits = 0;
  uint64_t scanned = 0;
};

class Sweep {
 public:
  static constexpr size_t kBytesPerVisit = 12;

  // Offers the vectors of each visited list to the visitors' shortlists.
  SweepWork run(const Kernel& kernel, const Lists& lists, const Itinerary& itinerary,
                Shortlists& shortlists, Team& team);

 private:
  struct Visit {
    uint32_t query;
    float offset;
  };
  // A list with its visits, which end where those of the next stop begin.
  struct Stop {
    uint32_t list;
    uint32_t first_visit;
  };

  void group_by_sorting(const Itinerary& itinerary, size_t visits);
  void group_by_counting(const Itinerary& itinerary, uint32_t list_count, Team& team);
  void scan(const Kernel& kernel, const Lists& lists, size_t stop, Shortlists& shortlists,
            bool shared) const;

  Buffer<Visit> visits_;
  Buffer<Stop> stops_;
  size_t stop_count_ = 0;
  Buffer<uint32_t> tallies_, places_;
  Buffer<uint64_t> keys_;
};

}  // namespace nearproof
