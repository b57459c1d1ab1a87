#include "rerank.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace nearproof {
namespace {

constexpr int kTailsPrefetched = 32;
constexpr int kFewKeys = 96;

void keep_near_kth(const Kernel& kernel, Candidates& held, int k, float margin) {
  if (held.count <= k) return;
  held.count = kernel.keep(held.scores, held.ids, held.count,
                           kernel.cut(held.scores, held.count, k, 0) + margin);
}

// Moves the scores under `bound` to the front, and returns how many they are.
int put_first(const Candidates& held, float bound) {
  int first = 0;
  for (int at = 0; at < held.count; ++at) {
    const bool is_under = held.scores[at] < bound;
    std::swap(held.scores[at], held.scores[first]);
    std::swap(held.ids[at], held.ids[first]);
    first += is_under;
  }
  return first;
}

}  // namespace

// A vector that was met in two lists keeps its better score.
void Reranker::drop_repeats(Candidates& held) {
  const int bits = std::bit_width(unsigned(held.count)) + 2;
  const uint32_t slots = 1u << bits;
  std::memset(seen_.reserve(slots), -1, slots * sizeof(int32_t));
  int kept = 0;
  for (int i = 0; i < held.count; ++i) {
    const uint32_t id = held.ids[i];
    const float score = held.scores[i];
    uint32_t slot = id * 2654435761u >> (32 - bits);
    held.ids[kept] = id;
    held.scores[kept] = score;
    int at = seen_[slot] < 0 ? kept : seen_[slot];
    while (held.ids[at] != id) [[unlikely]] {
      slot = (slot + 1) & (slots - 1);
      at = seen_[slot] < 0 ? kept : seen_[slot];
    }
    seen_[slot] = at;
    held.scores[at] = std::min(held.scores[at], score);
    kept += at == kept;
  }
  held.count = kept;
}

void Reranker::refine(const Model& model, const Queries& queries) {
  const Tails& tails = model.tails;
  refined_.clear();
  for (const Pending& pending : pending_)
    refined_.insert(refined_.end(), pending.held.ids + pending.sure,
                    pending.held.ids + pending.held.count);
  size_t ahead = 0;
  const auto prefetch_next = [&] {
    if (ahead < refined_.size()) prefetch_far(tails.row(refined_[ahead++]), tails.row_bytes);
  };
  for (int i = 0; i < kTailsPrefetched; ++i) prefetch_next();

  for (size_t i = 0; i < pending_.size(); ++i) {
    const Candidates& held = pending_[i].held;
    const Queries::Query& query = queries[pending_[i].query];
    const int8_t* code = queries.tail(pending_[i].query);
    if (i + 1 < pending_.size()) prefetch(queries.tail(pending_[i + 1].query), 2 * tails.row_bytes);
    for (int at = pending_[i].sure; at < held.count; ++at) {
      prefetch_next();
      const uint8_t* row = tails.row(held.ids[at]);
      TailFooter footer;
      std::memcpy(&footer, row + tails.pairs(), sizeof footer);
      const float dot = model.kernel->dot_nibbles(row, code, tails.row_bytes) + query.tail_start;
      held.scores[at] += footer.bias - dot * footer.scale * query.tail_scale;
    }
  }
}

void Reranker::choose_reranked(const Model& model, const Plan& plan, const Queries::Query& query,
                               int k, Pending& pending) {
  const Kernel& kernel = *model.kernel;
  Candidates& held = pending.held;
  // What a correction leaves is the rounding of whole vectors to bytes, however tight their list.
  const float radius = model.projection.radius;
  const bool is_corrected = plan.refine && model.tails.are_corrections;
  const float scale = is_corrected ? radius * radius / 2 : query.distance_scale;
  const float rerank_margin = model.originals.available() ? plan.rerank_margin * scale : 0;
  pending.sure = 0;
  if (rerank_margin == 0) keep_best(kernel, held, k);
  if (held.count > k) {
    const float kth = kernel.cut(held.scores, held.count, k, 0);
    held.count = kernel.keep(held.scores, held.ids, held.count, kth + rerank_margin);
    if (!plan.exact) pending.sure = put_first(held, kth - rerank_margin);
  }
  if (held.count <= k) pending.sure = held.count;
  pending.estimated = plan.exact && model.originals.available() ? 0 : pending.sure;
  for (int at = pending.estimated; at < held.count; ++at) {
    requests_.push_back({held.ids[at], query.vector, held.scores + at});
  }
}

void Reranker::write(const Model& model, const Queries& queries, const Pending& pending, int k,
                     int64_t* answers) {
  const Queries::Query& query = queries[pending.query];
  const Candidates& held = pending.held;
  const Metric metric = model.projection.metric();
  const float radius = model.projection.radius;
  const float stretch = metric == Metric::kDot ? query.length / radius : 0;
  const auto as_measured = [&](float squared) {
    if (metric == Metric::kDot) return (squared / 2 - radius * radius) * stretch;
    if (metric == Metric::kL2) return l2_score(squared);
    return query.length > 0 ? squared / 2 : 1;
  };
  int64_t* keys = keys_.reserve(2 * held.count);
  for (int at = 0; at < held.count; ++at) {
    float score = held.scores[at];
    if (at < pending.estimated) score = as_measured(score + query.squared_norm);
    keys[at] = sort_key(score, held.ids[at]);
  }
  const auto sort = [&](int64_t* from, int count) {
    if (count > kFewKeys) return std::sort(from, from + count);
    model.kernel->sort_few(from, count, keys + held.count);
    std::copy_n(keys + held.count, count, from);
  };
  const int count = std::min(k, held.count);
  const Ranking before{model, queries.vectors() + pending.query * model.projection.dim};
  if (!before.keys_suffice) {
    std::partial_sort(keys + pending.sure, keys + std::max(count, pending.sure), keys + held.count,
                      before);
    if (pending.sure > 0) std::sort(keys, keys + count, before);
  } else if (count == 1) {
    keys[0] = *std::min_element(keys, keys + held.count);
  } else {
    if (held.count > k) sort(keys + pending.sure, held.count - pending.sure);
    if (pending.sure > 0) sort(keys, count);
  }
  std::copy_n(keys, count, answers);
  std::fill(answers + count, answers + k, kNoAnswer);
}

void Reranker::run(const Model& model, const Plan& plan, const Queries& queries,
                   const uint32_t* order, Shortlists& shortlists, size_t begin, size_t end,
                   const Answers& answers, Work& work) {
  const int k = answers.k;
  pending_.clear();
  requests_.clear();
  for (size_t slot = begin; slot < end; ++slot) {
    const size_t query = order[slot];
    if (slot + 1 < end) shortlists.prefetch_candidates(slot + 1);
    prefetch(&queries[query]);
    prefetch_start(answers.distances + query * k, k);
    prefetch_start(answers.ids + query * k, k);
    Candidates held = shortlists.close(slot);
    if (model.assignments > 1) {
      drop_repeats(held);
      if (k > 1 && plan.refine) keep_near_kth(*model.kernel, held, k, shortlists[slot].margin);
    }
    // A correction is as likely to raise a score as to lower it, so the best can do without.
    const bool spares_best = plan.refine && model.tails.are_corrections && held.count >= k;
    const auto& shortlist = shortlists[slot];
    const int sure = spares_best ? put_first(held, shortlist.pivot - shortlist.margin) : 0;
    pending_.push_back({query, held, sure, 0});
    work.shortlisted += held.count;
  }
  if (plan.refine) refine(model, queries);
  for (Pending& pending : pending_)
    choose_reranked(model, plan, queries[pending.query], k, pending);
  work.measured += requests_.size();
  if (!requests_.empty())
    model.originals.measure(*model.kernel, model.projection.dim, model.projection.metric(),
                            queries.vectors(), requests_);
  for (const Pending& pending : pending_) {
    write(model, queries, pending, k, answers.from(pending.query).ids);
  }
}

}  // namespace nearproof
