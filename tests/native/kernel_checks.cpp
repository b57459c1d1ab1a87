// Holds each function of a Kernel to a plain loop. Arrays have only the room that kernel.h
// promises, so that a sanitizer sees any access past it.
#include <algorithm>
#include <cmath>

#include "check.h"

using namespace nearproof;
using std::vector;

namespace {

int padded(int count, int step = 8) { return (count + step - 1) / step * step; }
int half_of(int dimension) { return dimension / 2 % 2; }
bool bit(const uint16_t* bits, size_t at) { return bits[at / 16] >> at % 16 & 1; }

enum class Fill { kRandom, kHighest, kLowest, kAlternating };

// Whole numbers from `low` to `high`, with each half as far from `zero` as `half_norm` allows.
// The extreme fills are parallel or opposite, which takes their products to the limit of 16 bits.
vector<int> bounded(int dim, int low, int high, float zero, float half_norm, Fill fill) {
  const float even = half_norm / std::sqrt(dim / 2.0f);
  low = std::max(low, int(std::ceil(zero - even)));
  high = std::min(high, int(std::floor(zero + even)));
  vector<int> values(dim);
  for (int j = 0; j < dim; ++j) {
    const bool up = fill == Fill::kHighest || (fill == Fill::kAlternating && half_of(j));
    values[j] = fill == Fill::kRandom ? random_int(low, high) : up ? high : low;
  }
  return values;
}

void check_scan(const Kernel& kernel, Coding coding, int dim, int query_count, int block_count) {
  const bool nibbles = coding == Coding::kNibbles;
  const float zero = code_zero(coding);
  const size_t rows = block_count * kBlockRows, stride = rows + kBlockRows;
  vector<uint8_t> blocks(block_count * block_bytes(coding, dim));
  const auto block_of = [&](size_t row) {
    return &blocks[row / kBlockRows * block_bytes(coding, dim)];
  };
  vector<vector<int>> codes;
  for (size_t row = 0; row < rows; ++row) {
    const Fill fill = row % 5 < 4 ? Fill(row % 5) : Fill::kRandom;
    codes.push_back(bounded(dim, nibbles ? 0 : 1, nibbles ? 15 : 127, zero, kCodeHalfNorm, fill));
    auto& header = *reinterpret_cast<BlockHeader*>(block_of(row));
    header.bias[row % kBlockRows] = random_float();
    header.scale[row % kBlockRows] = 1.5f + random_float();
    uint8_t* lines = block_of(row) + sizeof header + row % kBlockRows * 4;
    for (int j = 0; j < dim; ++j) {
      lines[j / (nibbles ? 8 : 4) * kLineBytes + j % 4] |= codes[row][j] << (nibbles ? j & 4 : 0);
    }
  }

  vector<vector<int8_t>> held(query_count);
  vector<ScanQuery> queries;
  for (int query = 0; query < query_count; ++query) {
    const Fill fill = Fill((query + query_count) % 4);
    const vector<int> code = bounded(dim, -127, 127, 0, kQueryHalfNorm, fill);
    held[query] = vector<int8_t>(code.begin(), code.end());
    int sums[2] = {};
    for (int j = 0; j < dim; ++j) sums[half_of(j)] += code[j];
    queries.push_back({held[query].data(),
                       {int32_t(-zero * sums[0]), int32_t(-zero * sums[1])},
                       1.5f + random_float(),
                       random_float(),
                       100 * random_float()});
  }

  const float untouched = 12345;
  vector<float> scores(query_count * stride, untouched);
  vector<uint16_t> hits(query_count * stride / 16);
  (nibbles ? kernel.scan_nibbles
           : kernel.scan_bytes)({blocks.data(), block_count, dim, queries.data(), query_count,
                                 scores.data(), hits.data(), stride, blocks.data(), 8});
  for (int query = 0; query < query_count; ++query) {
    const ScanQuery& from = queries[query];
    for (size_t row = 0; row < rows; ++row) {
      int dot = from.start[0] + from.start[1];
      for (int j = 0; j < dim; ++j) dot += codes[row][j] * from.code[j];
      const auto& header = *reinterpret_cast<BlockHeader*>(block_of(row));
      const float score = (header.bias[row % kBlockRows] + from.offset) -
                          dot * header.scale[row % kBlockRows] * from.scale;
      CHECK(scores[query * stride + row] == score);
      CHECK(bit(hits.data(), query * stride + row) == (score <= from.threshold));
    }
    CHECK(scores[query * stride + rows] == untouched);
  }
}

void check_dot_nibbles(const Kernel& kernel, int bytes, Fill fill) {
  const vector<int> values = bounded(2 * bytes, -127, 127, 0, 1e6f, fill);
  const vector<int8_t> query(values.begin(), values.end());
  vector<uint8_t> row(bytes);
  int expected = 0;
  for (int j = 0; j < bytes; ++j) {
    row[j] = fill == Fill::kRandom ? random_int(0, 255) : 255;
    expected += row[j] % 16 * query[j] + row[j] / 16 * query[bytes + j];
  }
  CHECK(kernel.dot_nibbles(row.data(), query.data(), bytes) == expected);
}

void check_quantize(const Kernel& kernel, const vector<float>& values, float largest,
                    float half_norm) {
  const int count = values.size();
  vector<int8_t> code(count);
  const Quantized found = kernel.quantize(values.data(), count, largest, half_norm, code.data());
  int sums[2] = {}, squares[2] = {}, peak = 0;
  double squared_norm = 0;
  for (int j = 0; j < count; ++j) {
    CHECK(std::abs(values[j] / found.scale - code[j]) < 0.501f);
    sums[half_of(j)] += code[j];
    squares[half_of(j)] += code[j] * code[j];
    peak = std::max(peak, std::abs(code[j]));
    squared_norm += double(values[j]) * values[j];
  }
  CHECK(found.sums[0] == sums[0] && found.sums[1] == sums[1]);
  CHECK(std::abs(found.squared_norm - squared_norm) <= 1e-4 * squared_norm);
  const float longest = std::sqrt(std::max(squares[0], squares[1]));
  CHECK(peak <= largest && longest <= half_norm);
  CHECK(squared_norm == 0 || peak == largest || longest > half_norm - std::sqrt(count / 2.0f) - 1);
}

void check_selection(const Kernel& kernel, const vector<float>& values) {
  const int count = values.size();
  vector<float> sorted = values, scores(padded(count), -1e38f);  // the padding must not count
  std::sort(sorted.begin(), sorted.end());
  std::copy(values.begin(), values.end(), scores.begin());
  for (int rank : {1, random_int(1, count), random_int(1, count), count}) {
    CHECK(kernel.cut(scores.data(), count, rank, 0) == sorted[rank - 1]);
    const float loose = kernel.cut(scores.data(), count, rank, 5);
    CHECK(sorted[rank - 1] <= loose && loose <= sorted[std::min(rank + 5, count) - 1]);
  }

  const float threshold = values[random_int(0, count - 1)];
  vector<uint16_t> hits((count + 15) / 16);
  kernel.mark(scores.data(), count, threshold, hits.data());
  scores.resize(padded(count, 16), -1e38f);
  vector<uint32_t> ids(scores.size());
  for (int at = 0; at < count; ++at) ids[at] = at;
  const int kept = kernel.keep(scores.data(), ids.data(), count, threshold);
  int next = 0;
  for (int at = 0; at < count; ++at) {
    CHECK(bit(hits.data(), at) == (values[at] <= threshold));
    if (values[at] > threshold) continue;
    CHECK(ids[next] == uint32_t(at) && scores[next] == values[at]);
    ++next;
  }
  CHECK(kept == next);
}

// Takes the hits in several rounds, as a shortlist does that fills up and is trimmed.
void check_collect(const Kernel& kernel, int rows, int percent_hit) {
  constexpr int kCapacity = 48, kHeld = 5;
  const size_t stride = block_bytes(Coding::kNibbles, 16);
  vector<uint8_t> blocks((rows + kBlockRows - 1) / kBlockRows * stride);
  vector<float> scores(kSegmentRows);
  vector<uint16_t> hits(kSegmentRows / 16);
  vector<std::pair<float, uint32_t>> expected, found;
  for (int row = 0; row < rows; ++row) {
    auto& header = *reinterpret_cast<BlockHeader*>(&blocks[row / kBlockRows * stride]);
    header.id[row % kBlockRows] = generator();
    scores[row] = random_float();
    if (random_int(1, 100) > percent_hit) continue;
    hits[row / 16] |= 1 << row % 16;
    expected.emplace_back(scores[row], header.id[row % kBlockRows]);
  }
  const Segment segment{blocks.data(), stride, rows, scores.data(), hits.data()};
  int count;
  do {
    vector<float> held(kCapacity, -7);
    vector<uint32_t> ids(kCapacity);
    count = kernel.collect(segment, held.data(), ids.data(), kHeld, kCapacity);
    CHECK(held[kHeld - 1] == -7);
    for (int at = kHeld; at < count; ++at) found.emplace_back(held[at], ids[at]);
    CHECK(found.size() <= expected.size());
  } while (count > kCapacity - kCollectedAtOnce);
  CHECK(found == expected);
}

void check_sort_few(const Kernel& kernel, int count) {
  vector<int64_t> keys(count), sorted(count);
  for (int at = 0; at < count; ++at) keys[at] = random_int(-9, 9) * (int64_t{1} << 59) + at;
  kernel.sort_few(keys.data(), count, sorted.data());
  std::sort(keys.begin(), keys.end());
  CHECK(sorted == keys);
}

double from_float16(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size = std::ldexp(exponent ? 1024 + fraction : 2 * fraction, exponent - 25);
  return bits >> 15 ? -size : size;
}

template <class T>
void check_distance(const Kernel& kernel, Element element, const vector<T>& row) {
  vector<float> query(row.size()), widened(row.size());
  kernel.to_floats(row.data(), row.size(), element, widened.data());
  double squared = 0, dot = 0, dot_size = 0, query_square = 0, row_square = 0;
  for (size_t j = 0; j < row.size(); ++j) {
    const double value = element == Element::kFloat16 ? from_float16(row[j]) : row[j];
    CHECK(widened[j] == value);
    query[j] = value * random_float() + random_float();
    squared += (query[j] - value) * (query[j] - value);
    dot += query[j] * value;
    dot_size += std::abs(query[j] * value);
    query_square += double(query[j]) * query[j], row_square += value * value;
  }
  const auto distance = [&](Metric metric) {
    return kernel.distance(query.data(), row.data(), row.size(), element, metric);
  };
  CHECK(std::abs(distance(Metric::kL2) - squared) <= 1e-5 * squared);
  CHECK(std::abs(distance(Metric::kDot) - dot) <= 1e-5 * dot_size);
  if (row_square == 0) return;
  const double cosine = dot / std::sqrt(query_square * row_square);
  CHECK(std::abs(distance(Metric::kCosine) - (1 - cosine)) <= 1e-5 * (1 - cosine) + 1e-8);
}

template <class T, class Make>
vector<T> filled(int count, Make make) {
  vector<T> values(count);
  for (int at = 0; at < count; ++at) values[at] = make(at);
  return values;
}

void check_scans(const Kernel& kernel) {
  for (Coding coding : {Coding::kNibbles, Coding::kBytes}) {
    const int width = coding == Coding::kNibbles ? kernel.nibble_width : kernel.byte_width;
    for (int queries = 1; queries <= width; ++queries) {
      for (int dim : {8, 72, 128}) check_scan(kernel, coding, dim, queries, 1 + queries % 3);
    }
    for (int dim : {64, 120, 136, 256}) check_scan(kernel, coding, dim, width, 5);
    // At 16, 32, 512 and 2048, equal values come nearest to both norm bounds.
    for (int dim : {16, 32, 56, 64, 512, 776, 2048, kMaxDim + 8})
      check_scan(kernel, coding, dim, width, 1);
  }
  for (int bytes : {16, 32, 48, 64, 400, 4096}) {
    for (Fill fill : {Fill::kRandom, Fill::kHighest, Fill::kLowest})
      check_dot_nibbles(kernel, bytes, fill);
  }
}

void check_quantizing(const Kernel& kernel) {
  for (float bad : {NAN, INFINITY, -1e30f}) {
    int8_t code[16];
    CHECK(!std::isfinite(
        kernel.quantize(vector(16, bad).data(), 16, 127, kQueryHalfNorm, code).squared_norm));
  }
  for (int count : {8, 64, 776, kMaxDim + 8}) {
    for (float size : {0.0f, 1e-12f, 1.0f, 1e15f}) {
      for (const auto& values : {filled<float>(count, [&](int) { return size * random_float(); }),
                                 filled<float>(count, [&](int) { return -size; }),
                                 filled<float>(count, [&](int at) { return size * half_of(at); }),
                                 filled<float>(count, [&](int at) { return size * (at == 3); })}) {
        check_quantize(kernel, values, 127, kQueryHalfNorm);
        check_quantize(kernel, values, 63, kCodeHalfNorm);
        check_quantize(kernel, values, 127, INFINITY);
      }
    }
  }
}

void check_ordering(const Kernel& kernel) {
  for (int count = 1; count < 300; count += count < 49 ? 1 : 1 + count / 20) {
    check_selection(kernel, filled<float>(count, [](int) { return random_float(); }));
    check_selection(kernel, filled<float>(count, [](int) { return random_int(-2, 2); }));
    check_selection(kernel, filled<float>(count, [](int) { return 3e38f * random_float(); }));
    check_selection(kernel, filled<float>(count, [](int) {
                      return std::ldexp(random_float(), random_int(-140, 120));
                    }));
    check_selection(kernel, filled<float>(count, [](int) { return 1e6f + random_float(); }));
    check_sort_few(kernel, count);
    for (int percent : {0, 10, 100}) check_collect(kernel, std::min(count, kSegmentRows), percent);
  }
}

void check_distances(const Kernel& kernel) {
  const auto any_byte = [](int) { return random_int(0, 255); };
  const auto any_finite_half = [](int) { return random_int(0, 0x7bff) | random_int(0, 1) << 15; };
  for (int dim : {1, 7, 8, 15, 16, 17, 31, 100, 769}) {
    check_distance(kernel, Element::kFloat32,
                   filled<float>(dim, [](int) { return random_float(); }));
    check_distance(kernel, Element::kFloat16, filled<uint16_t>(dim, any_finite_half));
    check_distance(kernel, Element::kFloat16, filled<uint16_t>(dim, any_byte));  // subnormal
    check_distance(kernel, Element::kUint8, filled<uint8_t>(dim, any_byte));
    check_distance(kernel, Element::kInt8, filled<int8_t>(dim, any_byte));
    check_distance(kernel, Element::kFloat64, filled<double>(dim, any_byte));
  }
}

void check_lay_out(const Kernel& kernel, int count, int dim) {
  const int row_bytes = (dim + 31) / 32 * 32;
  const auto rows = filled<int8_t>(count * row_bytes, [](int) { return random_int(-63, 63); });
  vector<uint8_t> lines(row_bytes * kBlockRows);
  kernel.lay_out(rows.data(), row_bytes, count, dim, lines.data());
  for (int place = 0; place < kBlockRows; ++place) {
    for (int j = 0; j < dim; ++j) {
      CHECK(lines[j / 4 * kLineBytes + 4 * place + j % 4] ==
            rows[std::min(place, count - 1) * row_bytes + j] + 64);
    }
  }
}

void check_pick_pairs(const Kernel& kernel, int queries, int blocks) {
  const auto bound = [](int) { return random_int(-1, 3); };
  auto scores = filled<float>(queries * kSegmentRows, [](int) { return random_int(0, 20); });
  const auto bounds = filled<float>(blocks * kBlockRows, bound);
  vector<ScanQuery> group(queries);
  vector<uint32_t> expected;
  for (int query = 0; query < queries; ++query) {
    group[query].threshold = bound(0);
    for (int row = 0; row < blocks * kBlockRows; ++row) {
      if (scores[query * kSegmentRows + row] <= std::max(group[query].threshold, bounds[row]))
        expected.push_back(query * kSegmentRows + row);
    }
  }
  const ScanJob job{nullptr,      blocks,  0, group.data(), queries, scores.data(), nullptr,
                    kSegmentRows, nullptr, 0};
  vector<float> picked(expected.size() + 16);
  vector<uint32_t> places(picked.size());
  places.resize(kernel.pick_pairs(job, bounds.data(), picked.data(), places.data()));
  CHECK(places == expected);
  for (size_t at = 0; at < places.size(); ++at) CHECK(picked[at] == scores[places[at]]);
}

void check_reach(const Kernel& kernel, int width, int count) {
  constexpr uint32_t kFloor = 9;
  const auto links =
      filled<uint32_t>(5 * width, [](int at) { return at % 7 ? random_int(0, 60) : INT32_MAX; });
  const auto nears = filled<uint32_t>(count, [](int at) { return at * 3 % 5; });
  const Range ranges[] = {{20, 10}, {40, 0}, {50, 1}};
  vector<uint32_t> expected, reached(count * width + 16);
  for (uint32_t near : nears) {
    std::copy_if(&links[near * width], &links[near * width] + width, std::back_inserter(expected),
                 [](uint32_t id) { return id > kFloor && id / 10 != 2 && id != 50; });
  }
  reached.resize(
      kernel.reach(links.data(), width, nears.data(), count, kFloor, ranges, 3, reached.data()));
  CHECK(reached == expected);
}

// Some of the scores are infinite, like those of a list's free places.
void check_pick(const Kernel& kernel, int blocks, int rank) {
  const auto scores = filled<float>(
      blocks * kBlockRows, [](int at) { return at % 16 == 15 ? INFINITY : random_float(); });
  const float bound = kernel.rough_cut(scores.data(), scores.size(), rank);
  vector<BlockHeader> headers(blocks);
  const auto places = filled<const BlockHeader*>(blocks, [&](int at) { return &headers[at]; });
  vector<uint32_t> expected;
  for (size_t at = 0; at < scores.size(); ++at) {
    headers[at / kBlockRows].id[at % kBlockRows] = 3 * at;
    if (scores[at] <= bound) expected.push_back(3 * at);
  }
  CHECK(expected.size() >= std::min<size_t>(rank, scores.size()));
  CHECK(rank > 25 || blocks < 3 || expected.size() <= 3u * rank + 8);
  vector<float> picked(expected.size() + 16);
  vector<uint32_t> ids(picked.size());
  ids.resize(kernel.pick(scores.data(), places.data(), blocks, bound, picked.data(), ids.data()));
  CHECK(ids == expected);
  for (size_t at = 0; at < ids.size(); ++at) CHECK(picked[at] == scores[ids[at] / 3]);
}

// The first two rows and the first query are as large as they may be.
void check_dots(const Kernel& kernel, int bytes, int count) {
  const auto rows = filled<int8_t>(5 * bytes, [&](int at) {
    return at < bytes ? 63 : at < 2 * bytes ? -63 : random_int(-63, 63);
  });
  const auto query =
      filled<uint8_t>(bytes, [&](int) { return count % 2 ? 127 : random_int(1, 127); });
  const auto ids = filled<uint32_t>(count, [](int at) { return at * 3 % 5; });
  vector<int32_t> results(count);
  kernel.dots(query.data(), rows.data(), bytes, ids.data(), ids.data(), count, results.data());
  for (int at = 0; at < count; ++at) {
    int32_t expected = 0;
    for (int j = 0; j < bytes; ++j) expected += query[j] * rows[ids[at] * bytes + j];
    CHECK(results[at] == expected);
  }
}

// The keys end as the smallest of each id's smallest, in whatever order they came.
void check_insert_key(const Kernel& kernel, int count) {
  vector<int64_t> keys(count, INT64_MAX), best(40, INT64_MAX);
  for (int step = 0; step < 200; ++step) {
    const int id = random_int(0, 39);
    const int64_t key = random_int(-9, 9) * (int64_t{1} << 32) + id;
    const int64_t last = kernel.insert_key(keys.data(), count, key);
    CHECK(last == keys.back());
    best[id] = std::min(best[id], key);
    vector<int64_t> expected = best;
    std::sort(expected.begin(), expected.end());
    CHECK(std::equal(keys.begin(), keys.end(), expected.begin()));
  }
}

void check_pairs(const Kernel& kernel) {
  for (int count : {1, 9, 16}) {
    for (int dim : {8, 32, 72}) check_lay_out(kernel, count, dim);
  }
  for (int blocks : {1, 5, 16})
    check_pick_pairs(kernel, blocks == 5 ? 1 : kernel.byte_width, blocks);
  for (int width : {8, 16, 24}) {
    for (int count : {0, 1, 9}) check_reach(kernel, width, count);
  }
  for (int blocks : {0, 1, 2, 7, kMostPickedBlocks}) {
    for (int rank : {1, 6, 16, 25, 32, 33, 84, 85, 192, 193}) check_pick(kernel, blocks, rank);
  }
  for (int bytes : {64, 192}) {
    for (int count : {0, 1, 6, 61}) check_dots(kernel, bytes, count);
  }
  for (int count : {8, 24}) check_insert_key(kernel, count);
}

}  // namespace

int main(int, char** arguments) {
  const Kernel& kernel = linked_kernel(arguments[1]);
  check_scans(kernel);
  check_quantizing(kernel);
  check_ordering(kernel);
  check_distances(kernel);
  check_pairs(kernel);
  std::puts("passed");
}
