#include "search.h"

#include <cfloat>
#include <chrono>
#include <cmath>

#include "geometry.h"

namespace nearproof {
namespace {

// A larger batch shares each list among more queries, but its shortlists leave the cache. That pays
// only while the lists outnumber the queries.
constexpr size_t kUsualBatch = 10'000;
// Less work than this does not repay waking a thread.
constexpr size_t kQueriesPerThread = 16, kValuesPerThread = 1 << 20;
// The most queries that one thread routes or reranks at a time.
constexpr size_t kMostInHand = 256;
// Queries whose data is on its way, perhaps from another core's cache.
constexpr size_t kQueriesAhead = 8;

}  // namespace

void Search::Routes::reset(size_t queries, size_t longest) {
  stride = longest;
  lists.reserve(queries * stride);
  offsets.reserve(queries * stride);
  counts.reserve(queries);
}

void Search::record_route(const Model& model, size_t query, Candidates route) {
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

  Queries::Query& prepared = queries_[query];
  prepared.best_route = nearest_.offsets[query];
  if (model.list_bias) nearest_.offsets[query] -= model.list_bias[uint32_t(best)];
  prepared.centroid_distance = route.count ? nearest_.offsets[query] + prepared.squared_norm : 0;
  const float scale = model.projection.geometry->error_scale(model, prepared, uint32_t(best));
  prepared.distance_scale = std::max(scale, FLT_MIN);
}

// A query's slot is the place of its visit to its nearest list. Sweeps know it by that number.
void Search::open_shortlists(size_t begin, size_t end, const Plan& plan) {
  // Unless the tails change the scores, only a rerank can use a candidate past the k-th.
  const float margin = plan.refine ? plan.margin : std::min(plan.margin, plan.rerank_margin);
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
        shortlists_.open(slot, queries_.heads()[query], margin * queries_[query].distance_scale);
      });
}

// What the nearest list held shows how far it is worth looking.
void Search::choose_further_lists(const Model& model, size_t begin, size_t end, const Plan& plan,
                                  int k) {
  const size_t stride = others_.stride;
  const auto fetch = [&](size_t slot) {
    prefetch_start(&others_.lists[order_[slot] * stride], stride);
    prefetch_start(&others_.offsets[order_[slot] * stride], stride);
  };
  look_ahead(begin, end, kQueriesAhead, fetch, [&](size_t slot) {
    const size_t query = order_[slot];
    const Candidates kept = further_.of(slot, 0);
    const int count = further_.counts[slot] = model.projection.geometry->keep_promising(
        model, plan, queries_[query], {shortlists_, slot, k},
        others_.of(query, others_.counts[query]), kept);
    for (int at = 0; model.list_bias && at < count; ++at)
      kept.scores[at] -= model.list_bias[kept.ids[at]];
  });
}

void Search::run_batch(const Model& model, const Plan& plan, Batch vectors, size_t count,
                       const Answers& answers, Team& team) {
  const Kernel& kernel = *model.kernel;
  queries_.reset(model, vectors, count, plan.refine);
  nearest_.reset(count, 1);
  others_.reset(count, plan.widths.back());
  further_.reset(count, plan.widths.back());
  order_.reserve(count);
  shortlists_.reset(kernel, count, (answers.k - 1) * model.assignments + 1, plan.max_shortlist);

  // Queries that are routed together share the reading of the centroids.
  team.share(count, team.grain(count, 32, 240), [&](size_t begin, size_t end, int number) {
    Worker& worker = workers_[number];
    queries_.prepare(begin, end, worker.scratch);
    const std::span heads(queries_.heads() + begin, end - begin);
    worker.work.centroids += worker.router.route(kernel, model.routing, plan.widths, heads);
    for (size_t query = begin; query < end; ++query)
      record_route(model, query, worker.router.found(query - begin));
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
    choose_further_lists(model, begin, end, plan, answers.k);
  });
  visits_.group(further_.by_query(count), model.lists.count, team);
  const bool shared = team.size() > 1;
  team.share(visits_.size(), team.grain(visits_.size(), 64, shared ? 512 : 1 << 16),
             [&](size_t begin, size_t end, int number) { sweep(begin, end, number, shared); });

  // Reads from a file are sorted, and the disk's queue drains, once for each piece.
  const size_t piece = model.originals.file >= 0 && plan.rerank_margin > 0 ? 256 : 32;
  const bool has_exact_rows = !model.exact_rows.empty() && model.originals.available();
  team.share(count, team.grain(count, piece / 2, piece), [&](size_t begin, size_t end, int number) {
    Worker& worker = workers_[number];
    worker.reranker.run(model, plan, queries_, order_.data(), shortlists_, begin, end, answers,
                        worker.work);
    if (!has_exact_rows) finish(model, begin, end, answers, worker);
  });
  if (!has_exact_rows) return;

  const RowSet exact_rows{model.exact_rows.size(), model.exact_rows.data()};
  workers_[0].work.measured += flat_.run(model, exact_rows, vectors, count, answers, team);
  team.share(count, team.grain(count, 64, 1024), [&](size_t begin, size_t end, int number) {
    finish(model, begin, end, answers, workers_[number]);
  });
}

void Search::finish(const Model& model, size_t begin, size_t end, const Answers& answers,
                    Worker& worker) {
  for (size_t slot = begin; slot < end; ++slot) {
    const Queries::Query& query = queries_[order_[slot]];
    const Answers own = answers.from(order_[slot]);
    if (!model.copies.firsts.empty()) {
      const Batch vector = queries_.vectors() + (query.vector - queries_.vectors().values);
      add_copies({model, vector}, own.ids, own.k, worker.with_copies);
    }
    worker.work.unfilled += finish_answers(model, query.length, own);
    worker.work.note_length(query.length);
    float& furthest = worker.work.max_centroid_distance;
    furthest = std::max(furthest, query.centroid_distance);
    if (shortlists_.is_crowded(slot)) worker.work.crowded.push_back(batch_start_ + order_[slot]);
    if (own.centroid_distances) *own.centroid_distances = query.centroid_distance;
  }
}

// Calls `run_batch(first query, queries, team)` on batches of about the same size.
template <class RunBatch>
Work Search::in_batches(size_t count, size_t largest, int threads, RunBatch run_batch) {
  largest = std::max<size_t>(largest, 1);
  const size_t batches = (count + largest - 1) / largest;
  Team team(int(std::clamp<size_t>(count, 1, threads)));
  workers_.resize(std::max<size_t>(workers_.size(), team.size()));
  for (Worker& worker : workers_) worker.work = {};
  for (size_t batch = 0; batch < batches; ++batch) {
    batch_start_ = count * batch / batches;
    run_batch(batch_start_, count * (batch + 1) / batches - batch_start_, team);
  }
  Work total;
  for (int number = 0; number < team.size(); ++number) total.add(workers_[number].work);
  return total;
}

Work Search::run(const Model& model, const Plan& plan, Batch vectors, size_t count, Answers answers,
                 int threads, size_t working_bytes) {
  // A visit is held in two routes, and once more by its list.
  const size_t width = plan.widths.back();
  const size_t bytes = Queries::bytes_per_query(model) +
                       Shortlists::bytes_per_query(plan.max_shortlist) + width * 3 * sizeof(Visit) +
                       (model.exact_rows.empty() ? 0 : FlatScan::bytes_per_query(model));
  // Only the queries that are being routed and reranked take these. In a small batch that is all.
  const size_t in_hand_bytes =
      Router::bytes_per_query(width) + size_t(plan.max_shortlist) * 2 * sizeof(Originals::Request);
  const size_t in_hand = std::min(working_bytes / (bytes + in_hand_bytes), threads * kMostInHand);
  const size_t largest = std::min((working_bytes - in_hand * in_hand_bytes) / bytes,
                                  std::max<size_t>(kUsualBatch, model.lists.count));
  threads = int(std::clamp<size_t>(count / kQueriesPerThread, 1, threads));
  return in_batches(count, largest, threads, [&](size_t first, size_t size, Team& team) {
    run_batch(model, plan, vectors + first * model.projection.dim, size, answers.from(first), team);
  });
}

Work Search::run_flat(const Model& model, Batch vectors, size_t count, Answers answers, int threads,
                      size_t working_bytes) {
  const int dim = model.projection.dim;
  const size_t largest =
      std::min(working_bytes / 2 / FlatScan::bytes_per_query(model), kUsualBatch);
  threads = int(std::clamp<size_t>(count * model.rows * dim / kValuesPerThread, 1, threads));
  return in_batches(count, largest, threads, [&](size_t first, size_t size, Team& team) {
    const Answers own = answers.from(first);
    const Batch asked = vectors + first * dim;
    const size_t grain = team.grain(size, 64, 1024);
    team.share(size, grain, [&](size_t begin, size_t end, int) {
      std::fill(own.from(begin).ids, own.from(end).ids, kNoAnswer);
    });
    workers_[0].work.scanned += size * model.rows;
    workers_[0].work.measured += flat_.run(model, {model.rows}, asked, size, own, team);
    team.share(size, grain, [&](size_t begin, size_t end, int number) {
      for (size_t query = begin; query < end; ++query) {
        const float length = length_of(*model.kernel, asked.values + query * dim, dim);
        finish_answers(model, length, own.from(query));
        workers_[number].work.note_length(length);
      }
    });
  });
}

}  // namespace nearproof
