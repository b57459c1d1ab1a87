#include "join.h"

#include <bit>
#include <cfloat>
#include <cstring>
#include <numeric>

namespace nearproof {
namespace {

// Both sides of a product have this code, and its square is under 2^15 (see kQueryHalfNorm).
constexpr float kJoinHalfNorm = 180;
constexpr size_t kRowsTogether = 512;

// Adds 64 to each byte.
uint32_t unsigned_four(const int8_t* code) {
  uint32_t four;
  std::memcpy(&four, code, 4);
  return (four & 0x7f7f7f7f) ^ 0x40404040;
}

template <class Act>
void for_each_hit(const uint16_t* hits, int rows, Act act) {
  for (int start = 0; start < rows; start += 64) {
    uint64_t word;
    std::memcpy(&word, hits + start / kBlockRows, sizeof word);
    if (rows - start < 64) word &= (uint64_t{1} << (rows - start)) - 1;
    for (; word; word &= word - 1) act(start + std::countr_zero(word));
  }
}

void fill_bits(uint64_t* words, size_t begin, size_t end, bool value) {
  for (size_t word = begin / 64; word * 64 < end; ++word) {
    uint64_t mask = ~uint64_t{0};
    if (word == begin / 64) mask <<= begin % 64;
    if (word == end / 64) mask &= (uint64_t{1} << end % 64) - 1;
    words[word] = value ? words[word] | mask : 0;
  }
}

const uint8_t* original_row(const Model& model, size_t id) {
  return model.originals.memory + id * model.originals.stride_bytes;
}

}  // namespace

void code_joined_rows(const Model& model, const JoinedRows& rows, size_t first_id,
                      std::span<const uint32_t> positions) {
  const Kernel& kernel = *model.kernel;
  const int dim = model.projection.dim, padded = (dim + 7) / 8 * 8;
  const float* mean = model.projection.mean;
  const float mean_squared = dot(kernel, mean, mean, dim);
  std::vector<float> values(padded);
  for (size_t at = 0; at < positions.size(); ++at) {
    if (at + 1 < positions.size()) prefetch(rows.code(positions[at + 1]), rows.code_bytes);
    kernel.to_floats(original_row(model, first_id + at), dim, model.originals.element,
                     values.data());
    if (model.projection.normalises) normalise(kernel, values.data(), dim);
    for (int j = 0; j < dim; ++j) values[j] -= mean[j];
    int8_t* code = rows.code(positions[at]);
    const Quantized quantized = kernel.quantize(values.data(), padded, 63, kJoinHalfNorm, code);
    std::fill(code + padded, code + rows.code_bytes, 0);
    const ScanQuery scan = scan_query(code, quantized, Coding::kBytes);
    const float bias = model.projection.metric() == Metric::kL2
                           ? quantized.squared_norm
                           : -2 * dot(kernel, values.data(), mean, dim) - mean_squared;
    rows.scales[positions[at]] = {scan.scale, bias, {scan.start[0], scan.start[1]}};
  }
}

Join::Join(const Model& model, const JoinedRows& rows, int width, int threads)
    : model_(model),
      rows_(rows),
      width_(width),
      dim_((model.projection.dim + 7) / 8 * 8),
      threads_(threads),
      workers_(threads),
      locks_(threads > 1 ? rows.count : 0) {
  pools_.reserve(rows.count * width);
  worst_.reserve(rows.count);
  Team(threads).share(rows.starts.size() - 1, 16, [&](size_t begin, size_t end, int number) {
    std::vector<uint32_t> own;
    for (size_t list = begin; list < end; ++list) {
      const uint32_t first = rows.starts[list], last = rows.starts[list + 1];
      std::fill(pool(first), pool(last), kNoAnswer);
      std::fill(&worst_[first], &worst_[last], FLT_MAX);
      own.resize(last - first);
      std::iota(own.begin(), own.end(), first);
      scan_list(list, own, true, workers_[number]);
    }
  });
}

inline void Join::offer(uint32_t row, float score, uint32_t other) {
  if (score > worst(row)) return;
  if (threads_ > 1) locks_[row].lock();
  int64_t* keys = pool(row);
  model_.kernel->insert_key(keys, width_, sort_key(score, other));
  if (keys[width_ - 1] != kNoAnswer)
    std::atomic_ref(worst_[row]).store(score_of(keys[width_ - 1]), std::memory_order_relaxed);
  if (threads_ > 1) locks_[row].unlock();
}

// A free place repeats the last row, and its hits are ignored.
void Join::lay_out(uint32_t first, int rows, uint8_t* blocks) const {
  for (int start = 0; start < rows; start += kBlockRows) {
    auto& header = *reinterpret_cast<BlockHeader*>(blocks);
    uint8_t* lines = blocks + sizeof(BlockHeader);
    for (int place = 0; place < kBlockRows; ++place) {
      const size_t row = first + std::min(start + place, rows - 1);
      header.bias[place] = rows_.scales[row].bias;
      header.scale[place] = 2 * rows_.scales[row].scale;
      const int8_t* code = rows_.code(row);
      for (int j = 0, dim = dim_; j < dim; j += 4) {
        const uint32_t four = unsigned_four(code + j);
        std::memcpy(lines + j / 4 * kLineBytes + 4 * place, &four, 4);
      }
    }
    blocks += block_bytes(Coding::kBytes, dim_);
  }
}

// A list's own rows each visit it, so their products need to serve only the visitor.
void Join::scan_list(size_t list, std::span<const uint32_t> visitors, bool are_own,
                     Worker& worker) {
  const Kernel& kernel = *model_.kernel;
  alignas(64) float scores[kMaxScanWidth][kSegmentRows], bounds[kSegmentRows] = {};
  alignas(64) uint16_t hits[kMaxScanWidth][kSegmentRows / kBlockRows] = {};
  ScanQuery group[kMaxScanWidth];
  uint8_t* blocks =
      worker.blocks.reserve(kSegmentRows / kBlockRows * block_bytes(Coding::kBytes, dim_));
  const uint32_t end = visitors.empty() ? 0 : rows_.starts[list + 1];
  for (uint32_t first = rows_.starts[list]; first < end; first += kSegmentRows) {
    const int rows = std::min<uint32_t>(kSegmentRows, end - first);
    const int block_count = (rows + kBlockRows - 1) / kBlockRows;
    lay_out(first, rows, blocks);
    for (int row = 0; row < rows; ++row) bounds[row] = worst(first + row);
    worker.scanned += visitors.size() * rows;
    for (size_t done = 0; done < visitors.size(); done += kernel.width) {
      const int count = std::min<size_t>(kernel.width, visitors.size() - done);
      for (int i = 0; i < count; ++i) {
        const uint32_t visitor = visitors[done + i];
        const RowScale& own = rows_.scales[visitor];
        group[i] = {
            rows_.code(visitor), {own.start[0], own.start[1]}, own.scale, own.bias, worst(visitor)};
        prefetch(pool(visitor), width_ * sizeof(int64_t));
        if (threads_ > 1) prefetch(&locks_[visitor]);
        if (done + i + kernel.width >= visitors.size()) continue;
        const uint32_t next = visitors[done + i + kernel.width];
        prefetch(rows_.code(next), dim_);
        prefetch(&rows_.scales[next]);
        prefetch(&worst_[next]);
      }
      kernel.scan_bytes(
          {blocks, block_count, dim_, group, count, scores[0], hits[0], kSegmentRows, blocks, 0});
      for (int i = 0; i < count; ++i) {
        const uint32_t visitor = visitors[done + i];
        if (group[i].threshold == FLT_MAX && rows > width_ + 1)
          kernel.mark(scores[i], rows, kernel.cut(scores[i], rows, width_ + 1, 2), hits[i]);
        for_each_hit(hits[i], rows, [&](int row) {
          if (first + row != visitor) offer(visitor, scores[i][row], first + row);
        });
        if (are_own) continue;
        kernel.mark_each(scores[i], bounds, block_count * kBlockRows, hits[i]);
        for_each_hit(hits[i], rows, [&](int row) {
          offer(first + row, scores[i][row], visitor);
          bounds[row] = worst(first + row);
        });
      }
    }
  }
}

void Join::scan(float depth) {
  if (!(depth > depth_)) return;
  const size_t lists = rows_.starts.size() - 1, width = rows_.route_width;
  const auto for_each_visit = [&](auto act) {
    for (size_t row = 0; row < rows_.count; ++row) {
      for (size_t at = row * width; at < (row + 1) * width && rows_.depths[at] <= depth; ++at) {
        if (rows_.depths[at] > depth_) act(rows_.routes[at], row);
      }
    }
  };
  // Filling in the visitors moves each list's start to its end, which is the next one's start.
  std::vector<size_t> firsts(lists + 2);
  for_each_visit([&](uint32_t list, size_t) { ++firsts[list + 2]; });
  std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
  uint32_t* visitors = visitors_.reserve(firsts.back());
  for_each_visit([&](uint32_t list, size_t row) { visitors[firsts[list + 1]++] = row; });
  Team(threads_).share(lists, 4, [&](size_t begin, size_t end, int number) {
    for (size_t list = begin; list < end; ++list)
      scan_list(list, {visitors + firsts[list], visitors + firsts[list + 1]}, false,
                workers_[number]);
  });
  depth_ = depth;
}

// A hop reads these links and not the pools, which change meanwhile. Free places hold position 0.
void Join::link(int fanout) {
  link_width_ = (2 * fanout + 7) / 8 * 8;
  links_.reserve(rows_.count * link_width_);
  std::vector<uint8_t> counts(rows_.count, fanout);
  Team team(threads_);
  team.share(rows_.count, kRowsTogether, [&](size_t begin, size_t end, int) {
    std::fill(&links_[begin * link_width_], &links_[end * link_width_], 0);
    for (size_t row = begin; row < end; ++row) {
      for (int at = 0; at < fanout && pool(row)[at] != kNoAnswer; ++at)
        links_[row * link_width_ + at] = uint32_t(pool(row)[at]);
    }
  });
  // Each thread reads all the forward links, and links back from its own stretch of the rows.
  team.share(rows_.count, rows_.count / threads_ + 1, [&](size_t begin, size_t end, int) {
    const auto fetch = [&](size_t row) {
      for (size_t other : std::span(&links_[row * link_width_], fanout))
        prefetch(&links_[(other - begin < end - begin ? other : row) * link_width_], 8 * fanout);
    };
    look_ahead(0, rows_.count, 2, fetch, [&](size_t row) {
      for (size_t other : std::span(&links_[row * link_width_], fanout)) {
        if (other - begin >= end - begin || counts[other] == link_width_) continue;
        uint32_t* links = &links_[other * link_width_];
        int known = 0;
        for (int at = 0; at < fanout; ++at) known |= links[at] == uint32_t(row);
        links[counts[other]] = known ? 0 : row;
        counts[other] += !known;
      }
    });
  });
}

// Links go both ways, so a pair is left to the earlier of its rows. That passes over free places
// too.
void Join::gather(size_t row, std::vector<uint32_t>& candidates, Worker& worker) const {
  const auto links_of = [&](size_t of) {
    return std::span(&links_[of * link_width_], link_width_);
  };
  uint64_t* tried = worker.tried.data();
  const auto for_each_scanned_list = [&](auto act) {
    act(row, *std::ranges::upper_bound(rows_.starts, row));
    const size_t width = rows_.route_width;
    for (size_t at = row * width; at < (row + 1) * width && rows_.depths[at] <= depth_; ++at)
      act(rows_.starts[rows_.routes[at]], rows_.starts[rows_.routes[at] + 1]);
  };
  for (uint32_t near : links_of(std::min(row + 2, rows_.count - 1)))
    prefetch(&links_[near * link_width_], 4 * link_width_);
  for_each_scanned_list([&](size_t begin, size_t end) { fill_bits(tried, begin, end, true); });
  uint32_t* reached = worker.reached.data();
  size_t count = 0, fresh = 0;
  for (uint32_t near : links_of(row)) {
    if (near == 0) continue;
    tried[near / 64] |= uint64_t{1} << near % 64;
    for (uint32_t other : links_of(near)) {
      reached[count] = other;
      count += other > row;
    }
  }
  for (uint32_t other : std::span(reached, count)) {
    const uint64_t word = tried[other / 64], bit = uint64_t{1} << other % 64;
    tried[other / 64] = word | bit;
    reached[fresh] = other;
    fresh += !(word & bit);
  }
  candidates.assign(reached, reached + fresh);
  for (uint32_t other : candidates) {
    tried[other / 64] = 0;
    prefetch(rows_.code(other));
    prefetch(&rows_.scales[other]);
    prefetch(&worst_[other]);
  }
  for (uint32_t near : links_of(row)) tried[near / 64] = 0;
  for_each_scanned_list([&](size_t begin, size_t end) { fill_bits(tried, begin, end, false); });
}

void Join::try_pairs(size_t row, std::span<const uint32_t> candidates, Worker& worker) {
  uint8_t* query = worker.blocks.data();
  const int8_t* code = rows_.code(row);
  for (int j = 0, bytes = rows_.code_bytes; j < bytes; ++j) query[j] = code[j] + 64;
  model_.kernel->dots(query, rows_.codes, rows_.code_bytes, candidates.data(), candidates.size(),
                      worker.dots.data());
  const RowScale& own = rows_.scales[row];
  for (size_t at = 0; at < candidates.size(); ++at) {
    const RowScale& other = rows_.scales[candidates[at]];
    const float product = worker.dots[at] + other.start[0] + other.start[1];
    const float score = other.bias + own.bias - product * (2 * other.scale) * own.scale;
    offer(row, score, candidates[at]);
    offer(candidates[at], score, row);
  }
  worker.hopped += candidates.size();
}

void Join::hop(int fanout) {
  link(std::min(fanout, width_));
  for (Worker& worker : workers_) {
    worker.tried.resize(rows_.count / 64 + 1);
    worker.reached.resize(link_width_ * link_width_ + 1);
    worker.dots.resize(worker.reached.size());
    worker.blocks.reserve(rows_.code_bytes);
  }
  Team(threads_).share(rows_.count, kRowsTogether, [&](size_t begin, size_t end, int number) {
    std::vector<uint32_t> candidates[2];
    look_ahead(
        begin, end, 1, [&](size_t row) { gather(row, candidates[row % 2], workers_[number]); },
        [&](size_t row) { try_pairs(row, candidates[row % 2], workers_[number]); });
  });
}

void Join::answer(std::span<const uint32_t> positions, int measured, const Answers& answers) const {
  const Kernel& kernel = *model_.kernel;
  const int dim = model_.projection.dim;
  const Metric metric = model_.projection.metric();
  const size_t count = positions.empty() ? rows_.count : positions.size();
  const size_t row_bytes = size_t(dim) * element_bytes(model_.originals.element);
  const int taken = std::max(measured, answers.k);
  Team(threads_).share(count, kRowsTogether, [&](size_t begin, size_t end, int) {
    std::vector<float> query(dim);
    std::vector<int64_t> keys(taken), sorted(taken);
    for (size_t at = begin; at < end; ++at) {
      const size_t row = positions.empty() ? at : positions[at];
      const Answers own = answers.from(positions.empty() ? rows_.ids[row] : at);
      prefetch_start(own.ids, own.k);
      prefetch_start(own.distances, own.k);
      int held = 0;
      for (; held < taken && pool(row)[held] != kNoAnswer; ++held) {
        const float score = score_of(pool(row)[held]);
        keys[held] = sort_key(metric == Metric::kL2 ? std::max(score, 0.0f) : score / 2,
                              rows_.ids[uint32_t(pool(row)[held])]);
      }
      float length = 1;
      if (measured) {
        kernel.to_floats(original_row(model_, rows_.ids[row]), dim, model_.originals.element,
                         query.data());
        length = std::sqrt(dot(kernel, query.data(), query.data(), dim));
        const auto original = [&](size_t i) { return original_row(model_, uint32_t(keys[i])); };
        look_ahead(
            0, held, 1 + 4096 / row_bytes, [&](size_t i) { prefetch(original(i), row_bytes); },
            [&](size_t i) {
              keys[i] =
                  sort_key(model_.originals.score(kernel, query.data(), original(i), dim, metric),
                           uint32_t(keys[i]));
            });
      }
      kernel.sort_few(keys.data(), held, sorted.data());
      std::fill(sorted.begin() + held, sorted.end(), kNoAnswer);
      std::copy_n(sorted.begin(), own.k, own.ids);
      finish_answers(model_, length, own);
    }
  });
}

uint64_t Join::scanned() const {
  uint64_t total = 0;
  for (const Worker& worker : workers_) total += worker.scanned;
  return total;
}

uint64_t Join::hopped() const {
  uint64_t total = 0;
  for (const Worker& worker : workers_) total += worker.hopped;
  return total;
}

}  // namespace nearproof
