// The heart of the search: each list is read once, for all the queries that visit it.
#pragma once

#include "shortlists.h"
#include "visits.h"

namespace nearproof {

// Cuts `visitors` visits to a list, from `first` on, into scans of a segment for a few of them.
// Calls `scan(job, first row, rows, first visit)` with a job that lacks its queries and results.
template <class Scan>
void for_each_scan(const Kernel& kernel, const Lists& lists, const Visits& visits,
                   const VisitedList* visited, uint32_t first, uint32_t visitors, Scan scan) {
  const uint32_t list = visited->list, size = lists.sizes[list];
  const uint32_t groups = (visitors + kernel.nibble_width - 1) / kernel.nibble_width;
  const uint32_t width = (visitors + groups - 1) / groups;
  const size_t stride = lists.stride();

  for (uint32_t row = 0; row < size; row += kSegmentRows) {
    const int rows = std::min<uint32_t>(kSegmentRows, size - row);
    ScanJob job{};
    job.dim = lists.dim;
    job.block_count = (rows + kBlockRows - 1) / kBlockRows;
    job.blocks = lists.block(lists.starts[list] + row / kBlockRows);

    // While this segment is scanned, the next one arrives from memory, at an even pace.
    job.ahead = job.blocks + job.block_count * stride;
    uint32_t rows_ahead = size - row - rows;
    if (rows_ahead == 0 && visited[1].first_visit < visits.size()) {
      job.ahead = lists.block(lists.starts[visited[1].list]);
      rows_ahead = lists.sizes[visited[1].list];
    }
    const uint32_t bytes_ahead =
        (std::min<uint32_t>(rows_ahead, kSegmentRows) + kBlockRows - 1) / kBlockRows * stride;
    const uint32_t lines = job.block_count * (lists.dim / 8), steps = lines * groups;
    // A step fetches one cache line, so what the scan has too few steps for is fetched at once.
    const uint32_t paced = std::min(bytes_ahead, steps * kLineBytes);
    prefetch_far(job.ahead, bytes_ahead - paced);
    job.ahead += bytes_ahead - paced;
    job.ahead_step = (paced + steps - 1) / steps;

    for (uint32_t done = 0; done < visitors; done += width, job.ahead += job.ahead_step * lines) {
      job.query_count = std::min(width, visitors - done);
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
  void scan(const VisitedList* visited, uint32_t first, uint32_t visitors,
            uint32_t last_visit) const;
};

}  // namespace nearproof
