// Turns "which lists does each query visit" into "which queries visit each list".
#pragma once

#include "grouping.h"

namespace nearproof {

// The lists that each query visits: `counts[query]` of them, from `query * stride` on.
struct ListsByQuery {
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

// A list with its visits, which end where those of the next one begin.
struct VisitedList {
  uint32_t list;
  uint32_t first_visit;
};

// All the visits, in the order of the lists and then of the queries.
class Visits {
 public:
  void group(const ListsByQuery& by_query, uint32_t list_count, Team& team);

  size_t size() const { return size_; }
  Visit& operator[](size_t visit) const { return visits_[visit]; }

  // The list that holds this visit. One more entry follows the last, to end it.
  const VisitedList* list_of(size_t visit) const;

 private:
  void group_by_sorting(const ListsByQuery& by_query);

  size_t size_ = 0, visited_count_ = 0;
  Buffer<Visit> visits_;
  Buffer<VisitedList> visited_;
  Grouping<uint32_t> grouping_;
  Buffer<uint64_t> keys_;
};

}  // namespace nearproof
