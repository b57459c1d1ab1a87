// Each row's nearest other rows: a join of the rows with themselves.
//
// The rows are coded as bytes and sorted by IVF list. A row's place in that order is its position.
// Each row has a pool of its best so far, and each product is offered to the pools of both its
// rows. A pool ends with the best of all that it was offered, so the threads change no result.
#pragma once

#include "answers.h"
#include "shortlists.h"
#include "team.h"

namespace nearproof {

// Two rows score `bias + bias - 2 * scale * scale * dot(code, code)`: their squared distance, or
// -2 times their dot product.
struct RowScale {
  float scale;
  float bias;
  int32_t start[2];  // as in ScanQuery
};

// By position. Python owns the arrays.
struct JoinedRows {
  size_t count = 0;
  int8_t* codes = nullptr;
  int code_bytes = 0;  // a multiple of 64
  RowScale* scales = nullptr;
  const uint32_t* ids = nullptr;
  std::span<const uint32_t> starts;  // the first position of each list, and then `count`
  // (count, route_width): the nearest lists after a row's own, and each one's depth, which rises.
  // The lower the depth of a visit, the more neighbours it is likely to find.
  const uint32_t* routes = nullptr;
  const float* depths = nullptr;
  int route_width = 0;

  int8_t* code(size_t position) const { return codes + position * code_bytes; }
};

// Codes the originals from `first_id` on, into these positions.
void code_joined_rows(const Model& model, const JoinedRows& rows, size_t first_id,
                      std::span<const uint32_t> positions);

class Join {
 public:
  // `width` is the size of a pool, a multiple of 8. The model needs a projection, and originals in
  // memory. It starts with all the pairs within each list.
  Join(const Model& model, const JoinedRows& rows, int width, int threads);

  // Makes the visits up to this depth that have not been made.
  void scan(float depth);

  // Tries each row's neighbours' neighbours. A row's neighbours are the `fanout` best of its pool,
  // and as many of the rows that have it among theirs. `fanout` is at most 120.
  void hop(int fanout);

  // The i-th answers are those of `positions[i]`, or without any those of the row with the id i.
  // The `measured` best of a pool get their distances from the originals.
  void answer(std::span<const uint32_t> positions, int measured, const Answers& answers) const;

  uint64_t scanned() const;
  uint64_t hopped() const;

 private:
  struct alignas(64) Worker {
    Buffer<uint8_t> blocks;
    std::vector<uint64_t> tried;  // a bit for each position
    std::vector<uint32_t> reached;
    std::vector<int32_t> dots;
    uint64_t scanned = 0, hopped = 0;
  };

  void lay_out(uint32_t first, int rows, uint8_t* blocks) const;
  void scan_list(size_t list, std::span<const uint32_t> visitors, bool are_own, Worker& worker);
  void link(int fanout);
  void gather(size_t row, std::vector<uint32_t>& candidates, Worker& worker) const;
  void try_pairs(size_t row, std::span<const uint32_t> candidates, Worker& worker);
  void offer(uint32_t row, float score, uint32_t other);
  float worst(size_t row) const {
    return std::atomic_ref(worst_[row]).load(std::memory_order_relaxed);
  }
  int64_t* pool(size_t row) const { return &pools_[row * width_]; }

  const Model model_;
  const JoinedRows rows_;
  const int width_, dim_, threads_;
  float depth_ = -INFINITY;
  std::vector<Worker> workers_;
  Buffer<int64_t> pools_;  // sorted keys, of scores and positions
  Buffer<float> worst_;    // the last score of each pool
  std::vector<SpinLock> locks_;
  Buffer<uint32_t> visitors_, links_;
  size_t link_width_ = 0;
};

}  // namespace nearproof
