#include "flat.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "shortlists.h"

namespace nearproof {
namespace {

// A chunk's codes stay in the second-level cache while all the queries pass over them.
constexpr size_t kChunkBytes = 192 << 10;
// With fewer queries, or fewer rows, coding takes longer than measuring each pair.
constexpr size_t kFewestToCode = 12;
// Far more than float32 can be off in a sum of kMaxDim terms.
constexpr float kFloatError = 1e-4f;
constexpr float kSqrt2 = 1.41422f;

}  // namespace

const uint8_t* FlatScan::original(size_t row) const {
  const Originals& originals = model_->originals;
  if (!originals.memory) return &from_file_[row * originals.stride_bytes];
  return originals.memory + rows_[chunk_start_ + row] * originals.stride_bytes;
}

void FlatScan::read_rows(size_t begin, size_t end) {
  const Originals& originals = model_->originals;
  const size_t stride = originals.stride_bytes, together = rows_.ids ? 1 : end - begin;
  for (size_t row = begin; row < end; row += together) {
    originals.read(rows_[chunk_start_ + row], (together - 1) * stride + row_bytes_,
                   &from_file_[row * stride]);
  }
}

uint8_t* FlatScan::block(int piece, size_t row) const {
  return &blocks_[(piece * chunk_blocks_ + row / kBlockRows) *
                  block_bytes(Coding::kBytes, piece_dim_)];
}

void FlatScan::code_rows(size_t begin, size_t end, Worker& worker) {
  const Kernel& kernel = *model_->kernel;
  const Projection& projection = model_->projection;
  const int dim = dim_, piece_dim = piece_dim_;
  const bool l2 = metric_ != Metric::kDot;
  const float* mean = projection.mean;
  float* values = worker.values.data();
  int8_t code[kLongestPiece];
  for (size_t row = begin; row < end; ++row) {
    kernel.to_floats(original(row), dim, model_->originals.element, values);
    if (projection.normalises) normalise(kernel, values, dim);
    for (int j = 0; j < dim; ++j) values[j] -= mean[j];
    const size_t place = row % kBlockRows;
    for (int piece = 0; piece < pieces_; ++piece) {
      uint8_t* into = block(piece, row);
      if (place == 0 && row + kBlockRows > chunk_rows_)
        std::memset(into, 0, block_bytes(Coding::kBytes, piece_dim));
      const Quantized quantized =
          kernel.quantize(values + piece * piece_dim, piece_dim, 63, kCodeHalfNorm, code);
      auto& header = *reinterpret_cast<BlockHeader*>(into);
      header.bias[place] = l2 ? quantized.squared_norm * (1 - kFloatError) : 0;
      header.scale[place] = (l2 ? 2 : 1) * quantized.scale;
      uint8_t* line = into + sizeof(BlockHeader) + 4 * place;
      for (int j = 0; j < piece_dim; j += 4, line += kLineBytes) {
        uint32_t four;
        std::memcpy(&four, code + j, 4);
        four = (four & 0x7f7f7f7f) ^ 0x40404040;  // adds 64 to each byte
        std::memcpy(line, &four, 4);
      }
    }
  }
}

// In units of their scales, rounding moves a query q by e and a row x by f. So their product is off
// by at most |q| |f| + |e| |rounded x|, which the scan adds to it from the start.
void FlatScan::code_query(size_t query, Worker& worker) {
  const Kernel& kernel = *model_->kernel;
  const float *vector = vectors_.values + query * dim_, *mean = model_->projection.mean;
  const bool l2 = metric_ != Metric::kDot;
  float* values = worker.values.data();
  std::copy_n(vector, dim_, values);
  if (metric_ == Metric::kCosine) normalise(kernel, values, dim_);
  for (int j = 0, count = l2 ? dim_ : 0; j < count; ++j) values[j] -= mean[j];

  // Each half of the product, with its share of the bound, has to stay within 16 bits (layout.h).
  const float most_error = 0.5f * std::sqrt(float(piece_dim_)), share = most_error / kSqrt2;
  const float half_norm = (32700 - share * kCodeHalfNorm) / (kCodeHalfNorm + share);
  for (int piece = 0; piece < pieces_; ++piece, values += piece_dim_) {
    int8_t* code = &query_codes_[(query * pieces_ + piece) * piece_dim_];
    const Quantized quantized = kernel.quantize(values, piece_dim_, 127, half_norm, code);
    float length = 0, error = 0;
    for (int j = 0; j < piece_dim_; ++j) {
      const float value = values[j] / quantized.scale;
      length += value * value;
      error += (value - code[j]) * (value - code[j]);
    }
    const float bound = std::sqrt(length) * most_error + std::sqrt(error) * kSqrt2 * kCodeHalfNorm;
    ScanQuery& scan = queries_[query * pieces_ + piece] =
        scan_query(code, quantized, Coding::kBytes);
    for (int32_t& start : scan.start) start += int32_t(bound / 2) + 2;
    scan.offset = l2 ? quantized.squared_norm * (1 - kFloatError) : 0;
  }
  if (l2) return;
  const float lengths = length_of(kernel, vector, dim_) * length_of(kernel, mean, dim_);
  queries_[query * pieces_].offset = -dot(kernel, vector, mean, dim_) - kFloatError * lengths;
}

// The highest bound that a row may have and still beat the query's k-th. During the scan, a query's
// keys are a heap with the worst on top.
inline float FlatScan::limit(size_t query) const {
  const int64_t worst = answers_.ids[query * answers_.k];
  if (worst == kNoAnswer) return INFINITY;
  const float kth = score_of(worst);
  if (metric_ == Metric::kDot) return kth;
  const float squared = std::max(metric_ == Metric::kCosine ? 2 * kth : kth, 2 * kTinySquare);
  return drift_ == 0 ? squared : squared + drift_ * (2 * std::sqrt(squared) + drift_);
}

float FlatScan::measure(size_t query, size_t row) const {
  return model_->originals.score(*model_->kernel, vectors_ + query * dim_, original(row), dim_,
                                 metric_);
}

void FlatScan::offer(size_t query, size_t row, float score, auto before) {
  const uint32_t id = rows_[chunk_start_ + row];
  const int64_t key = sort_key(score, id);
  int64_t* heap = answers_.ids + query * answers_.k;
  const int size = answers_.k;
  if (!before(key, heap[0])) return;
  if (rows_.may_be_answers &&
      std::any_of(heap, heap + size, [&](int64_t held) { return uint32_t(held) == id; }))
    return;
  int at = 0;
  for (int child = 1; child < size; at = child, child = 2 * at + 1) {
    child += child + 1 < size && before(heap[child], heap[child + 1]);
    if (!before(key, heap[child])) break;
    heap[at] = heap[child];
  }
  heap[at] = key;
}

void FlatScan::offer(size_t query, size_t row, float score) {
  keys_suffice_ ? offer(query, row, score, std::less()) : offer(query, row, score, ranking(query));
}

void FlatScan::scan_floats(size_t query, Worker& worker) {
  const Originals& originals = model_->originals;
  worker.measured += chunk_rows_;
  if (metric_ == Metric::kCosine || rows_.ids || originals.needs_doubles(vectors_)) {
    for (size_t row = 0; row < chunk_rows_; ++row) offer(query, row, measure(query, row));
    return;
  }
  float* results = worker.results.reserve(chunk_rows_);
  model_->kernel->distances(vectors_.values + query * dim_, original(0), originals.stride_bytes,
                            chunk_rows_, dim_, originals.element, metric_, results);
  const float sign = metric_ == Metric::kL2 ? 1 : -1;
  float kth = limit(query);
  for (size_t row = 0, rows = chunk_rows_; row < rows; ++row) {
    if (sign * results[row] > kth) [[likely]]
      continue;
    offer(query, row, measure(query, row));
    kth = limit(query);
  }
}

void FlatScan::scan(size_t first_query, int count, Worker& worker) {
  const Kernel& kernel = *model_->kernel;
  alignas(64) float bounds[kMaxScanWidth][kSegmentRows], part[kMaxScanWidth][kSegmentRows];
  alignas(64) uint16_t hits[kMaxScanWidth][kSegmentRows / kBlockRows] = {};
  ScanQuery group[kMaxScanWidth];
  for (size_t first = 0; first < chunk_rows_; first += kSegmentRows) {
    const int rows = std::min<size_t>(kSegmentRows, chunk_rows_ - first);
    for (int piece = 0; piece < pieces_; ++piece) {
      for (int i = 0; i < count; ++i) {
        group[i] = queries_[(first_query + i) * pieces_ + piece];
        group[i].threshold = limit(first_query + i);
      }
      const uint8_t* blocks = block(piece, first);
      kernel.scan_bytes({blocks, (rows + kBlockRows - 1) / kBlockRows, piece_dim_, group, count,
                         piece ? part[0] : bounds[0], hits[0], kSegmentRows, blocks, 0});
      for (int i = 0; piece && i < count; ++i) {
        for (int row = 0; row < rows; ++row) bounds[i][row] += part[i][row];
      }
    }
    for (int i = 0; i < count; ++i) {
      float kth = group[i].threshold;
      if (pieces_ > 1) kernel.mark(bounds[i], rows, kth, hits[i]);
      for (int start = 0; start < rows; start += 64) {
        uint64_t word;
        std::memcpy(&word, &hits[i][start / kBlockRows], sizeof word);
        for (; word; word &= word - 1) {
          const int row = start + std::countr_zero(word);
          if (row >= rows || bounds[i][row] > kth) continue;
          offer(first_query + i, first + row, measure(first_query + i, first + row));
          ++worker.measured;
          kth = limit(first_query + i);
        }
      }
    }
  }
}

uint64_t FlatScan::run(const Model& model, RowSet rows, Batch vectors, size_t count,
                       const Answers& answers, Team& team) {
  model_ = &model, rows_ = rows, vectors_ = vectors, answers_ = answers;
  dim_ = model.projection.dim;
  metric_ = model.projection.metric();
  // Rounding to float32 moves a vector by 2^-24 of its length. Of that, kFloatError covers all but
  // the mean's share. Normalising errs by as much for each term in a lane of the sum of squares.
  drift_ = 0;
  if (metric_ == Metric::kCosine) {
    drift_ = 0x1p-24f * (dim_ / 16 + 16);
  } else if (model.originals.needs_doubles(vectors)) {
    drift_ = 0x1p-22f * length_of(*model.kernel, model.projection.mean, dim_);
  }
  keys_suffice_ = ranking(0).keys_suffice;
  pieces_ = (dim_ + kLongestPiece - 1) / kLongestPiece;
  piece_dim_ = ((dim_ + pieces_ - 1) / pieces_ + 7) / 8 * 8;
  row_bytes_ = size_t(dim_) * element_bytes(model.originals.element);
  const bool in_file = !model.originals.memory,
             coded = std::min(count, rows.count) >= kFewestToCode;
  const size_t stride = pieces_ * block_bytes(Coding::kBytes, piece_dim_);
  const size_t width = model.kernel->byte_width, padded = pieces_ * piece_dim_;
  // The rows in a file may lie far apart.
  const size_t weight =
      std::max(stride, kBlockRows * model.originals.stride_bytes / (coded ? 4 : 1));
  chunk_blocks_ = std::max<size_t>(kChunkBytes / weight, 1);
  const size_t chunk = chunk_blocks_ * kBlockRows;
  blocks_.reserve(chunk_blocks_ * stride);
  if (in_file) from_file_.reserve(chunk * model.originals.stride_bytes);
  queries_.reserve(count * pieces_);
  query_codes_.reserve(count * padded);
  workers_.resize(std::max<size_t>(workers_.size(), team.size()));
  for (Worker& worker : workers_) {
    std::fill_n(worker.values.reserve(padded), padded, 0.0f);
    worker.measured = 0;
  }

  const size_t grain = (team.grain(count, 4, 256) + width - 1) / width * width;
  team.share(count, grain, [&](size_t begin, size_t end, int number) {
    for (size_t query = begin; query < end; ++query) {
      const float* vector = vectors.values + query * dim_;
      require_finite(dot(*model.kernel, vector, vector, dim_));
      std::reverse(answers.from(query).ids, answers.from(query + 1).ids);
      if (coded) code_query(query, workers_[number]);
    }
  });
  for (chunk_start_ = 0; chunk_start_ < rows.count; chunk_start_ += chunk) {
    chunk_rows_ = std::min(chunk, rows.count - chunk_start_);
    if (in_file && !rows.ids) model.originals.announce(chunk_start_ + 8 * chunk, chunk);
    const size_t piece = team.grain(chunk / kBlockRows, 1, chunk) * kBlockRows;
    team.share(chunk_rows_, piece, [&](size_t begin, size_t end, int number) {
      if (in_file) read_rows(begin, end);
      if (coded) code_rows(begin, end, workers_[number]);
    });
    team.share(count, grain, [&](size_t begin, size_t end, int number) {
      Worker& worker = workers_[number];
      for (size_t query = begin; coded && query < end; query += width)
        scan(query, std::min(width, end - query), worker);
      for (size_t query = begin; !coded && query < end; ++query) scan_floats(query, worker);
    });
  }
  team.share(count, grain, [&](size_t begin, size_t end, int) {
    for (size_t query = begin; query < end; ++query) {
      const std::span heap(answers.from(query).ids, answers.k);
      // Among a few rows there is seldom a new answer.
      if (std::ranges::is_sorted(heap.rbegin(), heap.rend(), ranking(query))) {
        std::ranges::reverse(heap);
      } else if (keys_suffice_) {
        std::ranges::sort_heap(heap);
      } else {
        std::ranges::sort_heap(heap, ranking(query));
      }
    }
  });

  uint64_t measured = 0;
  for (const Worker& worker : workers_) measured += worker.measured;
  return measured;
}

}  // namespace nearproof
