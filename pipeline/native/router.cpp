#include "router.h"

#include <cfloat>
#include <cmath>

namespace nearproof {

// Moves the best of a query's pile to its route.
void Router::pick(const Kernel& kernel, size_t query, int width, bool is_last) {
  Pile& pile = piles_[query];
  const float* scores = &piled_scores_[query * kPileBlocks * kBlockRows];
  const Candidates route = found(query);
  Candidates all{picked_scores_.data(), picked_ids_.data(), route.count};
  std::copy_n(route.scores, route.count, all.scores);
  std::copy_n(route.ids, route.count, all.ids);
  if (pile.threshold == FLT_MAX)
    pile.threshold = std::min(FLT_MAX, kernel.rough_cut(scores, pile.blocks * kBlockRows, width));
  all.count +=
      kernel.pick(scores, &piled_blocks_[query * kPileBlocks], std::exchange(pile.blocks, 0),
                  pile.threshold, all.scores + all.count, all.ids + all.count);
  if (is_last || all.count > 2 * width) {
    keep_best(kernel, all, width);
    if (!is_last) pile.threshold = *std::max_element(all.scores, all.scores + all.count);
  }
  std::copy_n(all.scores, all.count, route.scores);
  std::copy_n(all.ids, all.count, route.ids);
  counts_[query] = all.count;
}

uint64_t Router::pile_up(const Kernel& kernel, const Lists& lists,
                         std::span<const ScanQuery> queries, int width) {
  ScanQuery group[kMaxScanWidth];
  uint16_t unused_hits[kSegmentRows / kBlockRows];
  const size_t stride = lists.stride();
  uint64_t scanned = 0;
  const auto scan = [&](ScanJob& job, uint32_t, int rows, uint32_t first_visit) {
    const int count = job.query_count, blocks = job.block_count;
    float* first = piled_scores_.data();
    for (int i = 0; i < count; ++i) {
      const Visit& visit = visits_[first_visit + i];
      int& piled = piles_[visit.query].blocks;
      if (piled + blocks > kMostPickedBlocks) pick(kernel, visit.query, width, false);
      const size_t next = visit.query * kPileBlocks + piled;
      group[i] = queries[visit.query];
      group[i].offset = visit.offset;
      group[i].place = next * kBlockRows;
      for (int block = 0; block < blocks; ++block)
        piled_blocks_[next + block] =
            reinterpret_cast<const BlockHeader*>(job.blocks + block * stride);
      piled += blocks;
    }
    job.queries = group, job.scores = first, job.hits = unused_hits;
    kernel.scan_nibbles(job);
    // The free places of a list's last block get scores that are never picked.
    for (int i = 0; i < count; ++i)
      std::fill_n(first + group[i].place + rows, kBlockRows, INFINITY);
    scanned += count * rows;
  };
  if (visits_.size() == 0) return 0;
  const VisitedList* at = visits_.list_of(0);
  for (ReadAhead ahead(lists, visits_, at); at->first_visit < visits_.size(); ++at) {
    const uint32_t visitors = at[1].first_visit - at->first_visit;
    for_each_scan(kernel, lists, at->list, at->first_visit, visitors, ahead, scan);
  }
  return scanned;
}

uint64_t Router::route(const Kernel& kernel, std::span<const Lists> levels,
                       std::span<const int> widths, std::span<const ScanQuery> queries) {
  const size_t count = queries.size();
  stride_ = stride_for(*std::max_element(widths.begin(), widths.end()));
  scores_.reserve(count * stride_);
  ids_.reserve(count * stride_);
  counts_.reserve(count);
  piles_.reserve(count);
  piled_scores_.reserve(count * kPileBlocks * kBlockRows);
  piled_blocks_.reserve(count * kPileBlocks);
  picked_scores_.reserve(stride_ + kMostPickedBlocks * kBlockRows);
  picked_ids_.reserve(stride_ + kMostPickedBlocks * kBlockRows);
  for (size_t query = 0; query < count; ++query) {
    scores_[query * stride_] = 0;
    ids_[query * stride_] = 0;
    counts_[query] = 1;
  }

  Team alone;
  uint64_t scanned = 0;
  for (size_t level = 0; level < levels.size(); ++level) {
    const ListsByQuery by_query{ids_.data(), scores_.data(), counts_.data(), stride_, count};
    visits_.group(by_query, levels[level].count, alone);
    std::fill_n(counts_.data(), count, 0);
    std::fill_n(piles_.data(), count, Pile{0, FLT_MAX});
    scanned += pile_up(kernel, levels[level], queries, widths[level]);
    for (size_t query = 0; query < count; ++query) pick(kernel, query, widths[level], true);
  }
  return scanned;
}

}  // namespace nearproof
