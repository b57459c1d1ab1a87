// From shortlists to answers: finer codes for the candidates, and a rerank on the originals.
#pragma once

#include "answers.h"
#include "queries.h"
#include "shortlists.h"

namespace nearproof {

// One thread's share of the work. It takes several queries at a time, to overlap their reads.
class Reranker {
 public:
  // Answers the shortlists from `begin` to `end`, with sorted keys. `order` holds the query that
  // each belongs to.
  void run(const Model& model, const Plan& plan, const Queries& queries, const uint32_t* order,
           Shortlists& shortlists, size_t begin, size_t end, const Answers& answers, Work& work);

 private:
  // A query's candidates. Those before `sure` are among the k best whatever the next step says, and
  // those from `estimated` on have exact scores.
  struct Pending {
    size_t query;
    Candidates held;
    int sure;
    int estimated;
  };

  void drop_repeats(Candidates& held);
  void refine(const Model& model, const Queries& queries);
  void choose_reranked(const Model& model, const Plan& plan, const Queries::Query& query, int k,
                       Pending& pending);
  void write(const Model& model, const Queries& queries, const Pending& pending, int k,
             int64_t* answers);

  std::vector<Pending> pending_;
  std::vector<uint32_t> refined_;
  std::vector<Originals::Request> requests_;
  Buffer<int32_t> seen_;
  Buffer<int64_t> keys_;
};

}  // namespace nearproof
