#include "shortlists.h"

#include <algorithm>
#include <cfloat>

namespace nearproof {

void keep_best(const Kernel& kernel, Candidates& held, int max_size) {
  if (held.count <= max_size) return;
  held.count = kernel.keep(held.scores, held.ids, held.count,
                           kernel.cut(held.scores, held.count, max_size, 0));
  if (held.count <= max_size) return;
  std::vector<int64_t> keys(held.count);
  for (int i = 0; i < held.count; ++i) keys[i] = sort_key(held.scores[i], held.ids[i]);
  std::nth_element(keys.begin(), keys.begin() + max_size, keys.end());
  for (int i = 0; i < max_size; ++i) {
    held.scores[i] = score_of(keys[i]);
    held.ids[i] = uint32_t(keys[i]);
  }
  held.count = max_size;
}

void Shortlists::reset(const Kernel& kernel, size_t queries, int rank, int max_size) {
  kernel_ = &kernel;
  rank_ = std::min(rank, max_size);
  max_size_ = max_size;
  capacity_ = capacity_for(max_size);
  queries_.reserve(queries);
  scores_.reserve(queries * capacity_);
  ids_.reserve(queries * capacity_);
  mail_->keys.clear();
}

void Shortlists::open(size_t query, const ScanQuery& scan, float margin) {
  new (&queries_[query]) Query{scan, margin, FLT_MAX, 0, 0};
  queries_[query].scan.threshold = FLT_MAX;
}

// Lowers the query's threshold as far as these scores, some of its candidates', justify.
float Shortlists::bound(Query& query, const float* scores, int count, bool exactly) const {
  float threshold = query.scan.threshold;
  if (count >= rank_) {
    query.pivot =
        std::min(query.pivot, kernel_->cut(scores, count, rank_, exactly ? 0 : rank_ / 4));
    threshold = std::min(threshold, query.pivot + query.margin);
    publish(query.scan.threshold, threshold);
  }
  return threshold;
}

void Shortlists::trim(size_t number, bool exactly) {
  Query& query = queries_[number];
  Candidates held = candidates(number);
  held.count = kernel_->keep(held.scores, held.ids, held.count,
                             bound(query, held.scores, held.count, exactly));
  if (held.count > (exactly ? max_size_ : max_size_ + max_size_ / 4)) {
    keep_best(*kernel_, held, max_size_);
    publish(query.scan.threshold, *std::max_element(held.scores, held.scores + held.count));
  }
  publish(query.count, query.trimmed = held.count);
}

void Shortlists::offer(size_t number, const Segment& segment, bool shared) {
  if (!shared) return take(number, segment);
  std::atomic<bool>& is_held = queries_[number].is_held;
  if (is_held.exchange(true, std::memory_order_acquire)) return post(number, segment);
  take(number, segment);
  is_held.store(false, std::memory_order_release);
}

void Shortlists::post(size_t number, const Segment& segment) {
  constexpr int kRoom = kSegmentRows + kCollectedAtOnce;
  float scores[kRoom];
  uint32_t ids[kRoom];
  const int count = kernel_->collect(segment, scores, ids, 0, kRoom);
  std::lock_guard lock(mail_->mutex);
  queries_[number].has_mail = true;
  std::vector<int64_t>& keys = mail_->keys[number];
  for (int at = 0; at < count; ++at) keys.push_back(sort_key(scores[at], ids[at]));
}

void Shortlists::deliver(size_t number) {
  Query& query = queries_[number];
  const Candidates held = candidates(number);
  for (const int64_t key : mail_->keys.at(number)) {
    if (query.count >= int(capacity_) - kCollectedAtOnce) trim(number, false);
    held.scores[query.count] = score_of(key);
    held.ids[query.count++] = uint32_t(key);
  }
  query.has_mail = false;
}

void Shortlists::take(size_t number, const Segment& segment) {
  Query& query = queries_[number];
  // Without a threshold every score is a hit. Finding one first saves copying most of them.
  const bool first = query.pivot == FLT_MAX && segment.rows > rank_;
  if (first) {
    kernel_->mark(segment.scores, segment.rows, bound(query, segment.scores, segment.rows, false),
                  segment.hits);
    segment.clear_padding();
  }
  const Candidates held = candidates(number);
  const int capacity = int(capacity_);
  for (;;) {
    publish(query.count, kernel_->collect(segment, held.scores, held.ids, query.count, capacity));
    if (query.count <= capacity - kCollectedAtOnce) break;
    trim(number, false);
  }
  if (first && held.count == 0) {
    query.trimmed = query.count;
  } else if (query.count >= 2 * std::max(query.trimmed, rank_) + 8) {
    trim(number, false);
  }
}

float Shortlists::tighten(size_t number) {
  const Query& query = queries_[number];
  if (query.count > query.trimmed) trim(number, false);
  return query.pivot;
}

float Shortlists::worst(size_t query, int fewest) const {
  const Candidates held = candidates(query);
  return held.count < fewest ? FLT_MAX : *std::max_element(held.scores, held.scores + held.count);
}

Candidates Shortlists::close(size_t query) {
  if (queries_[query].has_mail) deliver(query);
  trim(query, true);
  return candidates(query);
}

}  // namespace nearproof
