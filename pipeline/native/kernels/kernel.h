// What an instruction set supplies. All kernels give the same results, bit for bit.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../layout.h"

namespace nearproof {

// A vector as `scale * code`, with the sums of the code's two halves (see kQueryHalfNorm).
struct Quantized {
  float scale;
  int32_t sums[2];
  float squared_norm;  // of the vector before rounding
};

struct ScanQuery {
  const int8_t* code;
  int32_t start[2];  // added to each half of the dot product: it takes the codes' zero away
  float scale;
  float offset;
  float threshold;
  uint32_t place;  // its scores are written this much further on
};

static inline ScanQuery scan_query(const int8_t* code, const Quantized& quantized, Coding coding) {
  const auto start = [&](int half) { return int32_t(-code_zero(coding) * quantized.sums[half]); };
  return {code, {start(0), start(1)}, quantized.scale, 0, 0, 0};
}

// A sum of squares under this may have lost terms to underflow.
constexpr float kTinySquare = 1e-30f;

constexpr int kVnniWidth = 8, kMaxScanWidth = 16;

// Scores `block_count` blocks for `query_count` queries.
struct ScanJob {
  const uint8_t* blocks;
  int block_count;
  int dim;  // a multiple of 8
  const ScanQuery* queries;
  int query_count;  // from 1 to Kernel::nibble_width or byte_width
  float* scores;    // (query_count, stride)
  uint16_t* hits;   // (query_count, stride / 16): a bit for each score up to the threshold
  size_t stride;
  // Prefetched during the scan, which moves on by `ahead_step` bytes for each line that it reads.
  const uint8_t* ahead;
  size_t ahead_step;
};

// Lists are scanned in segments whose codes and scores stay in the first-level cache.
constexpr int kSegmentRows = 256;

constexpr int kCollectedAtOnce = kBlockRows;
constexpr int kMostPickedBlocks = 96;

// A scanned segment of a list, as one query saw it.
struct Segment {
  const uint8_t* blocks;
  size_t block_stride;
  int rows;
  const float* scores;
  uint16_t* hits;  // kSegmentRows bits

  void clear_padding() const {
    if (rows % kBlockRows) hits[rows / kBlockRows] &= (1 << rows % kBlockRows) - 1;
  }
};

// cells.h explains these.
struct RowFooter {
  float length, step;
};

struct RowQuery {
  const int8_t* code;  // for each line of a row: 64 values for the low nibbles, then the high
  int32_t start;
  float scale;
  float weight;                // of a row's squared length: 1, or 0 under the dot product
  float per_step, per_length;  // what is taken off a score for its possible error
};

constexpr int kRowsAhead = 16;

// Scores up to kSegmentRows rows for one query. A row is read in whole lines, even past its end.
struct RowJob {
  const uint8_t* codes;
  int row_bytes;
  const RowFooter* footers;
  const uint32_t* rows;  // valid up to a multiple of 16, and for kRowsAhead more, to prefetch
  const float* offsets;  // added to each row's score
  int count;
  uint32_t first;  // a row's id is its number plus this
  RowQuery query;
  float threshold;
};

struct Range {
  uint32_t first, count;
};

// Arrays of floats must be readable up to the next multiple of 8 elements, except those of
// `to_floats` and the distances. What is kept needs room up to a multiple of 16, and what is picked
// or reached for 16 more.
struct Kernel {
  const char* name;
  int nibble_width, byte_width;  // the most queries in one ScanJob
  void (*scan_nibbles)(const ScanJob&);
  void (*scan_bytes)(const ScanJob&);
  // Sum of `low nibble * query[j] + high nibble * query[bytes + j]`; `bytes` is a multiple of 16.
  int32_t (*dot_nibbles)(const uint8_t* row, const int8_t* query, int bytes);
  // Rounds `count` values, a multiple of 8, as finely as `largest` and `half_norm` allow.
  Quantized (*quantize)(const float* values, int count, float largest, float half_norm,
                        int8_t* code);
  // The smallest value with `rank` values up to it, or one with at most `slack` more.
  float (*cut)(const float* values, int count, int rank, int slack);
  // Sets a bit in `hits` for each value up to `threshold`.
  void (*mark)(const float* values, int count, float threshold, uint16_t* hits);
  // Appends the segment's hits to `count` scores and ids, and returns the new count. If that is
  // over `capacity - kCollectedAtOnce` it may have stopped early, and has cleared the hits that it
  // took.
  int (*collect)(const Segment&, float* scores, uint32_t* ids, int count, int capacity);
  // A value with at least `rank` values up to it, and seldom twice as many. It is infinite for a
  // high rank. `count` is a multiple of 16.
  float (*rough_cut)(const float* values, int count, int rank);
  // Copies the scores up to `threshold` with their ids, and returns how many. Each 16 scores are
  // those of one of the blocks. There are at most kMostPickedBlocks.
  int (*pick)(const float* from, const BlockHeader* const* blocks, int block_count, float threshold,
              float* scores, uint32_t* ids);
  // Drops the scores above `threshold` with their ids, keeps the order, and returns the new count.
  int (*keep)(float* scores, uint32_t* ids, int count, float threshold);
  // Writes the job's scores that are up to its threshold, with their ids, and returns how many.
  int (*score_rows)(const RowJob&, float* scores, uint32_t* ids);
  // Sorts distinct keys into `sorted`, in quadratic time and without a branch.
  void (*sort_few)(const int64_t* keys, int count, int64_t* sorted);
  void (*to_floats)(const void* row, int dim, Element, float* values);
  // The squared L2 distance, the dot product, or 1 - cosine. The last is 0 if a vector is too short
  // for float32 to square it.
  float (*distance)(const float* query, const void* row, int dim, Element, Metric);
  // The same for `count` rows, `stride_bytes` apart, except for the cosine.
  void (*distances)(const float* query, const uint8_t* rows, size_t stride_bytes, int count,
                    int dim, Element, Metric, float* results);
  // Writes the lines of a block of bytes from `count` rows, which are from -63 to 63 and a multiple
  // of 32 long. It goes on past `dim` to such a multiple. A free place repeats the last row.
  void (*lay_out)(const int8_t* rows, size_t row_bytes, int count, int dim, uint8_t* lines);
  // Copies a finished job's scores that are up to their query's threshold or their row's bound,
  // with their places in `job.scores`, and returns how many. `job.stride` is kSegmentRows.
  int (*pick_pairs)(const ScanJob& job, const float* bounds, float* scores, uint32_t* places);
  // Copies the links of the rows `nears` that are over `floor` and in none of the ranges, and
  // returns how many. A row has `width` links, which are under 2^31.
  int (*reach)(const uint32_t* links, int width, const uint32_t* nears, int count, uint32_t floor,
               const Range* ranges, int range_count, uint32_t* reached);
  // The products of a query, from 1 to 127, with the rows that `ids` names, from -63 to 63. `bytes`
  // is a multiple of 64. Meanwhile it prefetches as many rows that `later_ids` names.
  void (*dots)(const uint8_t* query, const int8_t* rows, int bytes, const uint32_t* ids,
               const uint32_t* later_ids, int count, int32_t* results);
  // Puts a key among `count` sorted ones, a multiple of 8, and drops the last. Of two keys with the
  // same low half, only the smaller stays. Returns the new last.
  int64_t (*insert_key)(int64_t* keys, int count, int64_t key);
};

extern const Kernel kPortableKernel, kAvx2Kernel, kAvx512Kernel, kVnniKernel, kAmxKernel,
    kNeonKernel;

}  // namespace nearproof
