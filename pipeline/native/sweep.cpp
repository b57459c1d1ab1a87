#include "sweep.h"

#include <bit>
#include <cstring>

namespace nearproof {
namespace {

template <class Act>
void for_each_visit(const Itinerary& itinerary, size_t begin, size_t end, Act&& act) {
  for (size_t query = begin; query < end; ++query) {
    const size_t first = query * itinerary.stride;
    for (size_t at = first; at < first + itinerary.counts[query]; ++at) act(uint32_t(query), at);
  }
}

bool any_hit(const uint16_t* hits) {
  uint64_t words[kSegmentRows / 64], all = 0;
  std::memcpy(words, hits, sizeof words);
  for (uint64_t word : words) all |= word;
  return all;
}

}  // namespace

// For a few queries, whose time must not grow with the number of lists.
void Sweep::group_by_sorting(const Itinerary& itinerary, size_t visits) {
  uint64_t* next = keys_.reserve(visits);
  for_each_visit(itinerary, 0, itinerary.queries,
                 [&](uint32_t, size_t at) { *next++ = uint64_t(itinerary.lists[at]) << 32 | at; });
  std::sort(keys_.data(), next);
  for (uint32_t visit = 0; visit < visits; ++visit) {
    const uint32_t list = keys_[visit] >> 32, at = uint32_t(keys_[visit]);
    if (visit == 0 || stops_[stop_count_ - 1].list != list) stops_[stop_count_++] = {list, visit};
    visits_[visit] = {uint32_t(at / itinerary.stride), itinerary.offsets[at]};
  }
}

void Sweep::group_by_counting(const Itinerary& itinerary, uint32_t list_count, Team& team) {
  constexpr size_t kGrain = 512;
  uint32_t* tallies = tallies_.reserve(list_count);
  uint32_t* places = places_.reserve(itinerary.queries * itinerary.stride);
  std::fill_n(tallies, list_count, 0);
  const bool shared = team.size() > 1;
  team.share(itinerary.queries, kGrain, [&](size_t begin, size_t end, int) {
    for_each_visit(itinerary, begin, end, [&](uint32_t, size_t at) {
      uint32_t& tally = tallies[itinerary.lists[at]];
      places[at] = shared ? __atomic_fetch_add(&tally, 1, __ATOMIC_RELAXED) : tally++;
    });
  });
  for (uint32_t list = 0, first = 0; list < list_count; ++list) {
    const uint32_t tally = std::exchange(tallies[list], first);
    stops_[stop_count_] = {list, first};
    stop_count_ += tally > 0;
    first += tally;
  }
  team.share(itinerary.queries, kGrain, [&](size_t begin, size_t end, int) {
    for_each_visit(itinerary, begin, end, [&](uint32_t query, size_t at) {
      visits_[tallies[itinerary.lists[at]] + places[at]] = {query, itinerary.offsets[at]};
    });
  });
}

void Sweep::scan(const Kernel& kernel, const Lists& lists, size_t stop, Shortlists& shortlists,
                 bool shared) const {
  alignas(64) float scores[kMaxScanWidth][kSegmentRows];
  alignas(64) uint16_t hits[kMaxScanWidth][kSegmentRows / kBlockRows];
  ScanQuery queries[kMaxScanWidth];

  const uint32_t list = stops_[stop].list, size = lists.sizes[list];
  const uint32_t first = stops_[stop].first_visit, visitors = stops_[stop + 1].first_visit - first;
  const uint32_t last_visit = stops_[stop_count_].first_visit - 1;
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
    if (rows_ahead == 0 && stop + 1 < stop_count_) {
      ahead = lists.block(lists.starts[stops_[stop + 1].list]);
      rows_ahead = lists.sizes[stops_[stop + 1].list];
    }
    const uint32_t bytes_ahead =
        (std::min<uint32_t>(rows_ahead, kSegmentRows) + kBlockRows - 1) / kBlockRows * stride;
    const uint32_t lines = block_count * (lists.dim / 8);
    const uint32_t step = (bytes_ahead + lines * groups - 1) / (lines * groups);

    const auto segment = [&](int i) { return Segment{blocks, stride, rows, scores[i], hits[i]}; };
    for (uint32_t i = 0; i < width; ++i) std::memset(hits[i], 0, sizeof hits[i]);
    for (uint32_t done = 0; done < visitors; done += width, ahead += step * lines) {
      const Visit* visits = &visits_[first + done];
      const int count = std::min(width, visitors - done);
      for (int i = 0; i < count; ++i) {
        shortlists.prepare_scan(visits[i].query, visits[i].offset, queries[i]);
        if (row > 0) continue;
        if (!shared) shortlists.prefetch_end(visits[i].query);
        const uint32_t visit = first + done + i;
        __builtin_prefetch(
            &shortlists[visits_[std::min(visit + 3 * kernel.width, last_visit)].query]);
        prefetch(shortlists[visits_[std::min(visit + kernel.width, last_visit)].query].scan.code,
                 lists.dim);
      }
      kernel.scan_nibbles({blocks, block_count, lists.dim, queries, count, scores[0], hits[0],
                           kSegmentRows, ahead, step});
      // In separate loops: a wide load stalls behind a narrow store, and a branch behind the load.
      for (int i = 0; i < count; ++i) segment(i).clear_padding();
      unsigned lucky = 0;
      for (int i = 0; i < count; ++i) lucky |= unsigned(any_hit(hits[i])) << i;
      for (; lucky; lucky &= lucky - 1) {
        const int i = std::countr_zero(lucky);
        shortlists.offer(visits[i].query, segment(i), shared);
      }
    }
  }
}

SweepWork Sweep::run(const Kernel& kernel, const Lists& lists, const Itinerary& itinerary,
                     Shortlists& shortlists, Team& team) {
  SweepWork work;
  for (size_t query = 0; query < itinerary.queries; ++query) work.visits += itinerary.counts[query];
  visits_.reserve(work.visits);
  stops_.reserve(std::min<size_t>(work.visits, lists.count) + 1);
  stop_count_ = 0;
  if (work.visits * 16 < lists.count) {
    group_by_sorting(itinerary, work.visits);
  } else {
    group_by_counting(itinerary, lists.count, team);
  }
  stops_[stop_count_].first_visit = work.visits;

  const size_t grain = std::clamp<size_t>(stop_count_ / (16 * team.size()), 1, 64);
  team.share(stop_count_, grain, [&](size_t begin, size_t end, int) {
    uint64_t scanned = 0;
    for (size_t stop = begin; stop < end; ++stop) {
      scan(kernel, lists, stop, shortlists, team.size() > 1);
      scanned += uint64_t(stops_[stop + 1].first_visit - stops_[stop].first_visit) *
                 lists.sizes[stops_[stop].list];
    }
    __atomic_fetch_add(&work.scanned, scanned, __ATOMIC_RELAXED);
  });
  return work;
}

}  // namespace nearproof
