// A search from start to end: prepare, route, sweep the nearest lists, sweep the rest, rerank.
#pragma once

#include "rerank.h"
#include "router.h"

namespace nearproof {

// Holds working memory only: nothing of one call's queries is used in the next.
class Search {
 public:
  // Takes the queries in batches that fit into `working_bytes`.
  Work run(const Model& model, const Plan& plan, const float* vectors, size_t count,
           Answers answers, int threads, size_t working_bytes);

 private:
  struct alignas(64) Worker {
    Buffer<float> scratch;
    Router router;
    Reranker reranker;
    Work work;
  };

  void run_batch(const Model& model, const Plan& plan, const float* vectors, size_t count,
                 const Answers& answers, Team& team);
  void record_route(size_t query, Candidates route, const Plan& plan);
  void drop_far_lists(size_t query, const Plan& plan);

  Queries queries_;
  Shortlists shortlists_;
  Sweep sweep_;
  std::vector<Worker> workers_;
  // Each query's lists with their scores, the nearest first.
  size_t stride_ = 0;
  Buffer<uint32_t> lists_;
  Buffer<float> offsets_;
  Buffer<int> counts_, nearest_counts_;
};

}  // namespace nearproof
