// A batch of queries, centred, projected and quantized.
#pragma once

#include "buffer.h"
#include "model.h"

namespace nearproof {

class Queries {
 public:
  struct Query {
    const float* vector;
    float length;             // except under L2
    float squared_norm;       // a score plus this is a squared distance
    float best_route;         // the lowest score of a list, with its bias
    float centroid_distance;  // squared, to that list's centroid
    float distance_scale;     // the margins are shares of it
    float tail_scale;
    float tail_start;
  };

  static size_t bytes_per_query(const Model& model) {
    return sizeof(Query) + sizeof(ScanQuery) + model.lists.dim + 2 * model.tails.row_bytes;
  }

  void reset(const Model& model, Batch vectors, size_t count, bool with_tails);

  // Prepares the queries from `begin` to `end`. Throws std::invalid_argument for one that is not
  // finite.
  void prepare(size_t begin, size_t end, Buffer<float>& scratch);

  Query& operator[](size_t query) const { return queries_[query]; }
  Batch vectors() const { return vectors_; }
  const ScanQuery* heads() const { return heads_.data(); }
  int8_t* tail(size_t query) const { return &tail_codes_[query * 2 * model_->tails.row_bytes]; }

 private:
  ScanQuery centre(size_t query, const float* vector, float* centred, int8_t* code);
  void quantize(size_t query, const float* projected, float* spread);

  const Model* model_ = nullptr;
  Batch vectors_;
  bool with_tails_ = false;
  Buffer<Query> queries_;
  Buffer<ScanQuery> heads_;
  Buffer<int8_t> head_codes_, tail_codes_;
};

}  // namespace nearproof
