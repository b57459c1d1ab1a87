// Exact search without the lists, like faiss's flat index.
//
// A chunk of the originals is rounded to bytes and scanned for all the queries. The scan gives a
// lower bound of each distance, and only a row that might beat a query's k-th is measured in
// floats. So the answers are exact, at the speed of 8-bit products and in little memory.
// Under the cosine, the bound is of the squared distance between unit vectors.
#pragma once

#include "answers.h"
#include "buffer.h"
#include "team.h"

namespace nearproof {

// The first `count` rows, or the `count` rows that `ids` names.
struct RowSet {
  size_t count;
  const uint32_t* ids = nullptr;
  bool may_be_answers = ids;  // whether the answers may hold some of them already

  uint32_t operator[](size_t at) const { return ids ? ids[at] : uint32_t(at); }
};

class FlatScan {
 public:
  static size_t bytes_per_query(const Model& model) {
    const size_t dim = model.projection.dim;
    return dim + (dim / kLongestPiece + 1) * (sizeof(ScanQuery) + 8);
  }

  // Merges these rows into the answers, which are sorted keys before and after. Returns the
  // number of rows measured in floats.
  uint64_t run(const Model& model, RowSet rows, Batch vectors, size_t count, const Answers& answers,
               Team& team);

 private:
  // The 16-bit sums of a scan allow finer codes for a short vector than for a long one, so a long
  // one is coded and scanned in pieces.
  static constexpr int kLongestPiece = 128;

  struct alignas(64) Worker {
    Buffer<float> values, results;
    uint64_t measured;
  };

  void read_rows(size_t begin, size_t end);
  void code_rows(size_t begin, size_t end, Worker& worker);
  void code_query(size_t query, Worker& worker);
  void scan(size_t first_query, int count, Worker& worker);
  void scan_floats(size_t query, Worker& worker);
  float measure(size_t query, size_t row) const;
  void offer(size_t query, size_t row, float score);
  void offer(size_t query, size_t row, float score, auto before);
  uint8_t* block(int piece, size_t row) const;
  const uint8_t* original(size_t row) const;
  float limit(size_t query) const;
  Ranking ranking(size_t query) const { return {*model_, vectors_ + query * dim_}; }

  const Model* model_ = nullptr;
  RowSet rows_{};
  Batch vectors_;
  Metric metric_ = Metric::kL2;
  float drift_ = 0;  // how much further apart than they are two vectors may be coded
  bool keys_suffice_ = true;
  Answers answers_{};
  int dim_ = 0, pieces_ = 0, piece_dim_ = 0;
  size_t row_bytes_ = 0, chunk_blocks_ = 0;
  size_t chunk_start_ = 0, chunk_rows_ = 0;  // the methods number rows from the chunk's start

  std::vector<Worker> workers_;
  Buffer<ScanQuery> queries_;  // (queries, pieces)
  Buffer<int8_t> query_codes_;
  Buffer<uint8_t> blocks_, from_file_;
};

}  // namespace nearproof
