#include "search.h"

#include <cfloat>
#include <chrono>

namespace nearproof {
namespace {

// A larger batch shares each list among more queries, but needs more memory.
constexpr size_t kLargestBatch = 10'000;
constexpr size_t kQueriesPerThread = 16;
constexpr size_t kRoutedTogether = 240;

}  // namespace

void Search::record_route(size_t query, Candidates route, const Plan& plan) {
  uint32_t* lists = &lists_[query * stride_];
  float* offsets = &offsets_[query * stride_];
  int64_t best = INT64_MAX;
  int nearest = 0;
  for (int at = 0; at < route.count; ++at) {
    lists[at] = route.ids[at];
    offsets[at] = route.scores[at];
    const int64_t key = sort_key(offsets[at], lists[at]);
    nearest = key < best ? at : nearest;
    best = std::min(best, key);
  }
  std::swap(lists[0], lists[nearest]);
  std::swap(offsets[0], offsets[nearest]);
  counts_[query] = route.count;
  nearest_counts_[query] = std::min(route.count, 1);

  // Quantizing errs in proportion to the query's length, even when it sits on a centroid.
  Queries::Query& prepared = queries_[query];
  const float to_centroid = route.count ? offsets[0] + prepared.squared_norm : 0;
  prepared.unit = std::max({to_centroid, 0.02f * prepared.squared_norm, FLT_MIN});
  shortlists_.open(query, queries_.heads()[query], plan.margin * prepared.unit);
}

// What the nearest list held shows how far it is worth looking.
void Search::drop_far_lists(size_t query, const Plan& plan) {
  uint32_t* lists = &lists_[query * stride_];
  float* offsets = &offsets_[query * stride_];
  const Queries::Query& prepared = queries_[query];
  const float kth = std::min(shortlists_.tighten(query) + prepared.squared_norm, 2 * prepared.unit);
  const float furthest = offsets[0] + plan.reach * std::max(kth, 0.1f * prepared.unit);
  int kept = 0;
  for (int at = 1; at < counts_[query]; ++at) {
    lists[kept] = lists[at];
    offsets[kept] = offsets[at];
    kept += offsets[at] <= furthest;
  }
  counts_[query] = kept;
}

void Search::run_batch(const Model& model, const Plan& plan, const float* vectors, size_t count,
                       const Answers& answers, Team& team) {
  const Kernel& kernel = *model.kernel;
  queries_.reset(model, count, plan.refine);
  shortlists_.reset(kernel, count, (answers.k - 1) * model.copies + 1, plan.most);
  lists_.reserve(count * stride_);
  offsets_.reserve(count * stride_);
  counts_.reserve(count);
  nearest_counts_.reserve(count);

  const size_t fair_share = (count + team.size() - 1) / team.size();
  team.share(count, std::min(kRoutedTogether, fair_share),
             [&](size_t begin, size_t end, int number) {
               Worker& worker = workers_[number];
               queries_.prepare(vectors, begin, end, worker.scratch);
               const std::span heads(queries_.heads() + begin, end - begin);
               worker.work.centroids +=
                   worker.router.route(kernel, model.routing, plan.widths, heads).scanned;
               for (size_t query = begin; query < end; ++query)
                 record_route(query, worker.router.found(query - begin), plan);
             });

  const auto sweep = [&](const int* counts) {
    const auto start = std::chrono::steady_clock::now();
    const Itinerary itinerary{lists_.data(), offsets_.data(), counts, stride_, count};
    const SweepWork done = sweep_.run(kernel, model.lists, itinerary, shortlists_, team);
    Work& work = workers_[0].work;
    work.visits += done.visits;
    work.scanned += done.scanned;
    work.scan_s += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  sweep(nearest_counts_.data());
  if (stride_ > 1) {
    team.share(count, 128, [&](size_t begin, size_t end, int) {
      for (size_t query = begin; query < end; ++query) {
        drop_far_lists(query, plan);
      }
    });
    sweep(counts_.data());
  }

  // Reads from a file are sorted, and the disk's queue drains, once for each piece.
  const size_t piece = model.originals.file >= 0 && plan.doubt > 0 ? 256 : 32;
  team.share(count, std::min(piece, fair_share), [&](size_t begin, size_t end, int number) {
    Worker& worker = workers_[number];
    worker.reranker.run(model, plan, queries_, shortlists_, begin, end, answers, worker.work);
  });
}

Work Search::run(const Model& model, const Plan& plan, const float* vectors, size_t count,
                 Answers answers, int threads, size_t working_bytes) {
  stride_ = plan.widths.back();
  const size_t bytes_per_query =
      Queries::bytes_per_query(model) + Shortlists::bytes_per_query(plan.most) +
      stride_ * (Sweep::kBytesPerVisit + sizeof(float) + sizeof(uint32_t));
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
    total.shortlisted += work.shortlisted;
    total.measured += work.measured;
    total.unfilled += work.unfilled;
  }
  return total;
}

}  // namespace nearproof
