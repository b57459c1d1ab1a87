// A search from start to end: prepare, route, sweep the nearest lists, sweep the rest, rerank.
#pragma once

#include "flat.h"
#include "rerank.h"
#include "router.h"

namespace nearproof {

// Holds working memory only: nothing of one call's queries is used in the next.
class Search {
 public:
  // Takes the queries in batches that fit into `working_bytes`.
  Work run(const Model& model, const Plan& plan, Batch vectors, size_t count,
           Answers answers, int threads, size_t working_bytes);

  // Exact search, which needs the originals.
  Work run_flat(const Model& model, Batch vectors, size_t count, Answers answers,
                int threads, size_t working_bytes);

 private:
  struct alignas(64) Worker {
    Buffer<float> scratch;
    Router router;
    Reranker reranker;
    std::vector<int64_t> with_copies;
    Work work;
  };

  // Each query's lists, with their scores.
  struct Routes {
    void reset(size_t queries, size_t longest);
    ListsByQuery by_query(size_t queries) const {
      return {lists.data(), offsets.data(), counts.data(), stride, queries};
    }
    Candidates of(size_t query, int count) const {
      return {&offsets[query * stride], &lists[query * stride], count};
    }

    size_t stride = 0;
    Buffer<uint32_t> lists;
    Buffer<float> offsets;
    Buffer<int> counts;
  };

  void run_batch(const Model& model, const Plan& plan, Batch vectors, size_t count,
                 const Answers& answers, Team& team);
  template <class RunBatch>
  Work in_batches(size_t count, size_t largest, int threads, RunBatch run_batch);
  void finish(const Model& model, size_t begin, size_t end, const Answers& answers, Worker& worker);
  void record_route(const Model& model, size_t query, Candidates route);
  void open_shortlists(size_t begin, size_t end, const Plan& plan);
  void choose_further_lists(const Model& model, size_t begin, size_t end, const Plan& plan, int k);

  size_t batch_start_ = 0;
  std::vector<Worker> workers_;
  FlatScan flat_;
  Visits visits_;
  Queries queries_;
  Routes nearest_, others_;

  // Once routed, the queries get slots in the order of their nearest lists. So a thread's stretch
  // of the slots holds mostly the visitors of its stretch of the lists, and stays in its cache.
  Buffer<uint32_t> order_;  // each slot's query
  Shortlists shortlists_;
  Routes further_;
};

}  // namespace nearproof
