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

void Sweep::scan(const VisitedList* visited, uint32_t first, uint32_t visitors,
                 uint32_t last_visit) const {
  alignas(64) float scores[kMaxScanWidth][kSegmentRows];
  alignas(64) uint16_t hits[kMaxScanWidth][kSegmentRows / kBlockRows];
  ScanQuery queries[kMaxScanWidth];

  const uint32_t list = visited->list, size = lists.sizes[list];
  const uint32_t groups = (visitors + kernel.width - 1) / kernel.width;
  const uint32_t width = (visitors + groups - 1) / groups;
  const size_t stride = lists.stride();

  for (uint32_t row = 0; row < size; row += kSegmentRows) {
    const int rows = std::min<uint32_t>(kSegmentRows, size - row);
    const int block_count = (rows + kBlockRows - 1) / kBlockRows;
    const uint8_t* blocks = lists.block(lists.starts[list] + row / kBlockRows);

    // While this segment is scanned, the next one arrives from memory, at an even pace.
    const uint8_t* ahead = blocks + block_count * stride;
    uint32_t rows_ahead = size - row - rows;
    if (rows_ahead == 0 && visited[1].first_visit < visits.size()) {
      ahead = lists.block(lists.starts[visited[1].list]);
      rows_ahead = lists.sizes[visited[1].list];
    }
    const uint32_t bytes_ahead =
        (std::min<uint32_t>(rows_ahead, kSegmentRows) + kBlockRows - 1) / kBlockRows * stride;
    const uint32_t lines = block_count * (lists.dim / 8);
    const uint32_t step = (bytes_ahead + lines * groups - 1) / (lines * groups);

    const auto segment = [&](int i) { return Segment{blocks, stride, rows, scores[i], hits[i]}; };
    for (uint32_t i = 0; i < width; ++i) std::memset(hits[i], 0, sizeof hits[i]);
    for (uint32_t done = 0; done < visitors; done += width, ahead += step * lines) {
      const Visit* group = &visits[first + done];
      const int count = std::min(width, visitors - done);
      for (int i = 0; i < count; ++i) {
        shortlists.prepare_scan(group[i].query, group[i].offset, queries[i]);
        if (row > 0) continue;
        shortlists.prefetch_end(group[i].query);
        const uint32_t visit = first + done + i;
        prefetch(&shortlists[visits[std::min(visit + 3 * kernel.width, last_visit)].query]);
        prefetch(shortlists[visits[std::min(visit + kernel.width, last_visit)].query].scan.code,
                 lists.dim);
      }
      kernel.scan_nibbles({blocks, block_count, lists.dim, queries, count, scores[0], hits[0],
                           kSegmentRows, ahead, step});
      // In separate loops: a wide load stalls behind a narrow store, and a branch behind the load.
      for (int i = 0; i < count; ++i) segment(i).clear_padding();
      unsigned with_hits = 0;
      for (int i = 0; i < count; ++i) with_hits |= unsigned(any_hit(hits[i])) << i;
      for (; with_hits; with_hits &= with_hits - 1) {
        const int i = std::countr_zero(with_hits);
        shortlists.offer(group[i].query, segment(i), shared);
      }
    }
  }
}

uint64_t Sweep::run(size_t begin, size_t end) const {
  if (begin == end) return 0;
  // Prefetching looks at later visitors, who may not be ready yet unless they are shared.
  const size_t last_visit = (shared ? visits.size() : end) - 1;
  uint64_t scanned = 0;
  for (const VisitedList* visited = visits.list_of(begin); begin < end; ++visited) {
    const size_t visitors = std::min<size_t>(visited[1].first_visit, end) - begin;
    scan(visited, begin, visitors, last_visit);
    scanned += visitors * lists.sizes[visited->list];
    begin += visitors;
  }
  return scanned;
}

}  // namespace nearproof
