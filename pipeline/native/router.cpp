#include "router.h"

namespace nearproof {

uint64_t Router::route(const Kernel& kernel, std::span<const Lists> levels,
                       std::span<const int> widths, std::span<const ScanQuery> queries) {
  const size_t count = queries.size();
  stride_ = (*std::max_element(widths.begin(), widths.end()) + 7) / 8 * 8;
  scores_.reserve(count * stride_);
  ids_.reserve(count * stride_);
  counts_.reserve(count);
  for (size_t query = 0; query < count; ++query) {
    scores_[query * stride_] = 0;
    ids_[query * stride_] = 0;
    counts_[query] = 1;
  }

  Team alone;
  uint64_t scanned = 0;
  for (size_t level = 0; level < levels.size(); ++level) {
    shortlists_.reset(kernel, count, widths[level], widths[level]);
    for (size_t query = 0; query < count; ++query) shortlists_.open(query, queries[query], 0);
    const ListsByQuery by_query{ids_.data(), scores_.data(), counts_.data(), stride_, count};
    visits_.group(by_query, levels[level].count, alone);
    scanned += Sweep{kernel, levels[level], visits_, shortlists_}.run(0, visits_.size());
    for (size_t query = 0; query < count; ++query) {
      const Candidates best = shortlists_.close(query);
      std::copy_n(best.scores, best.count, &scores_[query * stride_]);
      std::copy_n(best.ids, best.count, &ids_[query * stride_]);
      counts_[query] = best.count;
    }
  }
  return scanned;
}

}  // namespace nearproof
