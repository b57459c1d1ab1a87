// The answers of a search, and their last step: from sorted scores to distances and ids.
#pragma once

#include "model.h"

namespace nearproof {

// Row-major (queries, k). Distances are L2, 1 - dot or 1 - cosine, ascending; a gap is id -1 at
// infinity. Until they are finished, `ids` holds sort keys, of scores as Originals gives them.
struct Answers {
  float* distances;
  int64_t* ids;
  int k;
  float* centroid_distances = nullptr;  // unless null: squared, to each query's nearest centroid

  Answers from(size_t query) const {
    return {distances + query * k, ids + query * k, k,
            centroid_distances ? centroid_distances + query : nullptr};
  }
};

// The key of a gap.
constexpr int64_t kNoAnswer = INT64_MAX;

// The order of one query's keys. A key has only a float32 score, so equal ones are told apart in
// float64 if the rows or the query need it, and then by the rows' ids.
struct Ranking {
  const Model& model;
  Batch query;
  bool needs_doubles = model.originals.available() && model.originals.needs_doubles(query);
  bool keys_suffice = !needs_doubles && !model.ids;

  bool operator()(int64_t a, int64_t b) const {
    return keys_suffice || a >> 32 != b >> 32 || a == b ? a < b : wins_tie(a, b);
  }

  [[gnu::noinline]] bool wins_tie(int64_t a, int64_t b) const;
};

// Puts the copies of each row among the k sorted keys too.
void add_copies(const Ranking& before, int64_t* keys, int k, std::vector<int64_t>& scratch);

// Finishes the first query's answers, and returns whether they have a gap. The query's length
// matters under the dot product.
bool finish_answers(const Model& model, float query_length, const Answers& answers);

}  // namespace nearproof
