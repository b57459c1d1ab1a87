// Fetches the visited lists from memory while earlier ones are scanned.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/kernel.h"
#include "visits.h"

namespace nearproof {

// A list with many visitors leaves the memory idle, and one with few waits for it. So the fetching
// gains a lead during the first kind, and spends it during the second.
class ReadAhead {
 public:
  ReadAhead(const Lists& lists, const Visits& visits, const VisitedList* first)
      : lists_(lists), visits_(visits.size()), next_(first) {}

  // Lets a scan fetch its share of the next segment, which is due after `jobs_left` scans, or as
  // much as arrives while it works. It can ask for one cache line for each line that it reads.
  void pace(ScanJob& job, int jobs_left) {
    const ptrdiff_t lines = job.block_count * (job.dim / 8);
    const ptrdiff_t due = ptrdiff_t(kSegmentRows / kBlockRows * lists_.stride()) - lead_;
    const ptrdiff_t wanted =
        std::max(due / jobs_left, lines * job.query_count * kBytesWhileScoring);
    const auto bytes = take(std::min({wanted, lines * kLineBytes, kLongestLead - lead_}));
    job.ahead = bytes.data();
    job.ahead_step = (bytes.size() + lines - 1) / lines;
  }

  // So many bytes are scanned next. What the pace has left out of them is fetched at once.
  void enter(size_t scanned_bytes) {
    for (lead_ -= scanned_bytes; lead_ < 0;) {
      const auto bytes = take(-lead_);
      prefetch_far(bytes.data(), bytes.size());
    }
  }

 private:
  // One core gets about this much from memory in the time that it scores a line for one query.
  static constexpr ptrdiff_t kBytesWhileScoring = 5;
  // It has to stay in the second-level cache, beside the queries.
  static constexpr ptrdiff_t kLongestLead = 192 << 10;

  // Up to so many bytes, as far as they lie together.
  std::span<const uint8_t> take(ptrdiff_t wanted) {
    for (; end_ - at_ < wanted && next_->first_visit < visits_; ++next_) {
      const uint8_t* start = lists_.block(lists_.starts[next_->list]);
      if (start != end_ && at_ != end_) break;
      if (start != end_) at_ = start;
      end_ = start + (lists_.sizes[next_->list] + kBlockRows - 1) / kBlockRows * lists_.stride();
    }
    const ptrdiff_t bytes = std::min(wanted, end_ - at_);
    lead_ += bytes;
    return {std::exchange(at_, at_ + bytes), size_t(bytes)};
  }

  const Lists& lists_;
  const size_t visits_;
  const VisitedList* next_;
  const uint8_t *at_ = nullptr, *end_ = nullptr;
  ptrdiff_t lead_ = 0;  // the bytes that are fetched beyond those being scanned
};

}  // namespace nearproof
