#include "search.h"

#include <cfloat>
#include <chrono>
#include <cmath>

namespace nearproof {
namespace {

// A larger batch shares each list among more queries, but needs more memory.
constexpr size_t kLargestBatch = 10'000;
constexpr size_t kQueriesPerThread = 16;
// Queries whose data is on its way, perhaps from another core's cache.
constexpr size_t kQueriesAhead = 8;

}  // namespace

void Search::Routes::reset(size_t queries, size_t longest) {
  stride = longest;
  lists.reserve(queries * stride);
  offsets.reserve(queries * stride);
  counts.reserve(queries);
}

void Search::record_route(size_t query, Candidates route) {
  uint32_t* lists = &others_.lists[query * others_.stride];
  float* offsets = &others_.offsets[query * others_.stride];
  // A query with no list at all needs a slot too. From infinitely far away it finds nothing.
  int64_t best = sort_key(INFINITY, 0);
  int nearest = 0;
  for (int at = 0; at < route.count; ++at) {
    lists[at] = route.ids[at];
    offsets[at] = route.scores[at];
    const int64_t key = sort_key(offsets[at], lists[at]);
    nearest = key < best ? at : nearest;
    best = std::min(best, key);
  }
  nearest_.lists[query] = uint32_t(best);
  nearest_.offsets[query] = score_of(best);
  nearest_.counts[query] = 1;
  const int last = others_.counts[query] = std::max(route.count - 1, 0);
  lists[nearest] = lists[last];
  offsets[nearest] = offsets[last];

  // Quantizing errs in proportion to the query's length, even when it sits on a centroid.
  Queries::Query& prepared = queries_[query];
  const float to_centroid = route.count ? score_of(best) + prepared.squared_norm : 0;
  prepared.distance_scale = std::max({to_centroid, 0.02f * prepared.squared_norm, FLT_MIN});
}

// A query's slot is the place of its visit to its nearest list. Sweeps know it by that number.
void Search::open_shortlists(size_t begin, size_t end, const Plan& plan) {
  look_ahead(
      begin, end, 2 * kQueriesAhead,
      [&](size_t slot) {
        const size_t query = order_[slot] = std::exchange(visits_[slot].query, slot);
        prefetch(&queries_[query]);
        prefetch(&queries_.heads()[query]);
        prefetch(&others_.counts[query]);
      },
      [&](size_t slot) {
        const size_t query = order_[slot];
        shortlists_.open(slot, queries_.heads()[query],
                         plan.margin * queries_[query].distance_scale);
      });
}

// What the nearest list held shows how far it is worth looking.
void Search::choose_further_lists(size_t begin, size_t end, const Plan& plan) {
  const size_t stride = others_.stride;
  const auto fetch = [&](size_t slot) {
    prefetch_start(&others_.lists[order_[slot] * stride], stride);
    prefetch_start(&others_.offsets[order_[slot] * stride], stride);
  };
  look_ahead(begin, end, kQueriesAhead, fetch, [&](size_t slot) {
    const size_t query = order_[slot];
    const Queries::Query& prepared = queries_[query];
    const float kth =
        std::min(shortlists_.tighten(slot) + prepared.squared_norm, 2 * prepared.distance_scale);
    const float furthest =
        visits_[slot].offset + plan.probe_radius * std::max(kth, 0.1f * prepared.distance_scale);
    size_t next = slot * stride;
    for (size_t at = query * stride, last = at + others_.counts[query]; at < last; ++at) {
      const float offset = others_.offsets[at];
      further_.lists[next] = others_.lists[at];
      further_.offsets[next] = offset;
      next += offset <= furthest;
    }
    further_.counts[slot] = next - slot * stride;
  });
}

void Search::run_batch(const Model& model, const Plan& plan, const float* vectors, size_t count,
                       const Answers& answers, Team& team) {
  const Kernel& kernel = *model.kernel;
  queries_.reset(model, count, plan.refine);
  nearest_.reset(count, 1);
  others_.reset(count, plan.widths.back());
  further_.reset(count, plan.widths.back());
  order_.reserve(count);
  shortlists_.reset(kernel, count, (answers.k - 1) * model.assignments + 1, plan.max_shortlist);

  // Queries that are routed together share the reading of the centroids.
  team.share(count, team.grain(count, 32, 240), [&](size_t begin, size_t end, int number) {
    Worker& worker = workers_[number];
    queries_.prepare(vectors, begin, end, worker.scratch);
    const std::span heads(queries_.heads() + begin, end - begin);
    worker.work.centroids += worker.router.route(kernel, model.routing, plan.widths, heads);
    for (size_t query = begin; query < end; ++query)
      record_route(query, worker.router.found(query - begin));
  });

  const auto sweep = [&](size_t begin, size_t end, int number, bool shared) {
    using Clock = std::chrono::steady_clock;
    const auto start = Clock::now();
    Work& work = workers_[number].work;
    work.visits += end - begin;
    work.scanned += Sweep{kernel, model.lists, visits_, shortlists_, shared}.run(begin, end);
    work.scan_s += std::chrono::duration<double>(Clock::now() - start).count() / team.size();
  };
  visits_.group(nearest_.by_query(count), model.lists.count, team);
  team.share(count, team.grain(count, 16, 128), [&](size_t begin, size_t end, int number) {
    open_shortlists(begin, end, plan);
    sweep(begin, end, number, false);
    choose_further_lists(begin, end, plan);
  });
  visits_.group(further_.by_query(count), model.lists.count, team);
  const bool shared = team.size() > 1;
  team.share(visits_.size(), team.grain(visits_.size(), 64, shared ? 512 : 1 << 16),
             [&](size_t begin, size_t end, int number) { sweep(begin, end, number, shared); });

  // Reads from a file are sorted, and the disk's queue drains, once for each piece.
  const size_t piece = model.originals.file >= 0 && plan.rerank_margin > 0 ? 256 : 32;
  team.share(count, team.grain(count, piece / 4, piece), [&](size_t begin, size_t end, int number) {
    Worker& worker = workers_[number];
    worker.reranker.run(model, plan, queries_, order_.data(), shortlists_, begin, end, answers,
                        worker.work);
  });
}

Work Search::run(const Model& model, const Plan& plan, const float* vectors, size_t count,
                 Answers answers, int threads, size_t working_bytes) {
  // A visit is held in two routes, and once more by its list.
  const size_t bytes_per_query = Queries::bytes_per_query(model) +
                                 Shortlists::bytes_per_query(plan.max_shortlist) +
                                 size_t(plan.widths.back()) * 3 * sizeof(Visit);
  const size_t largest = std::clamp<size_t>(working_bytes / bytes_per_query, 1, kLargestBatch);
  const size_t batches = (count + largest - 1) / largest;

  Team team(int(std::clamp<size_t>(count / kQueriesPerThread, 1, threads)));
  workers_.resize(std::max<size_t>(workers_.size(), team.size()));
  for (Worker& worker : workers_) worker.work = {};
  for (size_t batch = 0; batch < batches; ++batch) {
    const size_t begin = count * batch / batches, end = count * (batch + 1) / batches;
    const Answers part{answers.distances + begin * answers.k, answers.ids + begin * answers.k,
                       answers.k};
    run_batch(model, plan, vectors + begin * model.projection.dim, end - begin, part, team);
  }

  Work total = workers_[0].work;
  for (int number = 1; number < team.size(); ++number) {
    const Work& work = workers_[number].work;
    total.centroids += work.centroids;
    total.visits += work.visits;
    total.scanned += work.scanned;
    total.scan_s += work.scan_s;
    total.shortlisted += work.shortlisted;
    total.measured += work.measured;
    total.unfilled += work.unfilled;
  }
  return total;
}

}  // namespace nearproof
