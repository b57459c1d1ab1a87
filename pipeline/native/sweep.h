// The heart of the search: each list is read once, for all the queries that visit it.
#pragma once

#include "shortlists.h"
#include "visits.h"

namespace nearproof {

struct Sweep {
  const Kernel& kernel;
  const Lists& lists;
  const Visits& visits;
  Shortlists& shortlists;
  bool shared = false;  // whether another thread may meet the same queries

  // Makes the visits from `begin` to `end`: each list's vectors are offered to its visitors'
  // shortlists. Returns the number of scores.
  uint64_t run(size_t begin, size_t end) const;

 private:
  void scan(const VisitedList* visited, uint32_t first, uint32_t visitors,
            uint32_t last_visit) const;
};

}  // namespace nearproof
