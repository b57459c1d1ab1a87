// The heart of the search: each list is read once, for all the queries that visit it.
#pragma once

#include "read_ahead.h"
#include "shortlists.h"
#include "visits.h"

namespace nearproof {

// Cuts `visitors` visits to a list, from `first` on, into scans of a segment for a few of them.
// Calls `scan(job, first row, rows, first visit)` with a job that lacks its queries and results.
template <class Scan>
void for_each_scan(const Kernel& kernel, const Lists& lists, uint32_t list, uint32_t first,
                   uint32_t visitors, ReadAhead& ahead, Scan scan) {
  const uint32_t size = lists.sizes[list];
  const uint32_t groups = (visitors + kernel.nibble_width - 1) / kernel.nibble_width;
  const uint32_t width = (visitors + groups - 1) / groups;

  for (uint32_t row = 0; row < size; row += kSegmentRows) {
    const int rows = std::min<uint32_t>(kSegmentRows, size - row);
    ScanJob job{};
    job.dim = lists.dim;
    job.block_count = (rows + kBlockRows - 1) / kBlockRows;
    job.blocks = lists.block(lists.starts[list] + row / kBlockRows);

    ahead.enter(job.block_count * lists.stride());
    for (uint32_t done = 0, left = groups; done < visitors; done += width, --left) {
      job.query_count = std::min(width, visitors - done);
      ahead.pace(job, left);
      scan(job, row, rows, first + done);
    }
  }
}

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
  void scan(uint32_t list, uint32_t first, uint32_t visitors, uint32_t last_visit,
            ReadAhead& ahead) const;
};

}  // namespace nearproof
