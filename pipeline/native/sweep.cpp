#include "sweep.h"

#include <bit>
#include <cstring>

namespace nearproof {
namespace {

bool any_hit(const uint16_t* hits) {
  uint64_t words[kSegmentRows / 64], all = 0;
  std::memcpy(words, hits, sizeof words);
  for (uint64_t word : words) all |= word;
  return all;
}

}  // namespace

void Sweep::scan(uint32_t list, uint32_t first, uint32_t visitors, uint32_t last_visit,
                 ReadAhead& ahead) const {
  alignas(64) float scores[kMaxScanWidth][kSegmentRows];
  alignas(64) uint16_t hits[kMaxScanWidth][kSegmentRows / kBlockRows];
  ScanQuery queries[kMaxScanWidth];
  const size_t stride = lists.stride();

  const auto scan = [&](ScanJob& job, uint32_t row, int rows, uint32_t visit) {
    const Visit* group = &visits[visit];
    const int count = job.query_count;
    for (int i = 0; i < count; ++i, ++visit) {
      std::memset(hits[i], 0, sizeof hits[i]);
      shortlists.prepare_scan(group[i].query, group[i].offset, queries[i]);
      if (row > 0) continue;
      shortlists.prefetch_end(group[i].query);
      prefetch(&shortlists[visits[std::min(visit + 3 * kernel.nibble_width, last_visit)].query]);
      prefetch(
          shortlists[visits[std::min(visit + kernel.nibble_width, last_visit)].query].scan.code,
          lists.dim);
    }
    job.queries = queries, job.scores = scores[0], job.hits = hits[0], job.stride = kSegmentRows;
    kernel.scan_nibbles(job);
    const auto segment = [&](int i) {
      return Segment{job.blocks, stride, rows, scores[i], hits[i]};
    };
    // In separate loops: a wide load stalls behind a narrow store, and a branch behind the load.
    for (int i = 0; i < count; ++i) segment(i).clear_padding();
    unsigned with_hits = 0;
    for (int i = 0; i < count; ++i) with_hits |= unsigned(any_hit(hits[i])) << i;
    for (; with_hits; with_hits &= with_hits - 1) {
      const int i = std::countr_zero(with_hits);
      shortlists.offer(group[i].query, segment(i), shared);
    }
  };
  for_each_scan(kernel, lists, list, first, visitors, ahead, scan);
}

uint64_t Sweep::run(size_t begin, size_t end) const {
  if (begin == end) return 0;
  // Prefetching looks at later visitors, who may not be ready yet unless they are shared.
  const size_t last_visit = (shared ? visits.size() : end) - 1;
  uint64_t scanned = 0;
  const VisitedList* visited = visits.list_of(begin);
  for (ReadAhead ahead(lists, visits, visited); begin < end; ++visited) {
    const size_t visitors = std::min<size_t>(visited[1].first_visit, end) - begin;
    scan(visited->list, begin, visitors, last_visit, ahead);
    scanned += visitors * lists.sizes[visited->list];
    begin += visitors;
  }
  return scanned;
}

}  // namespace nearproof
