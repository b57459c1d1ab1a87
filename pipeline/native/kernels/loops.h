// What the scans share, and how a scan and the other loops make a Kernel.
#pragma once

#include "distances.h"
#include "pairs.h"
#include "scattered.h"
#include "selection.h"

namespace nearproof {
namespace {

// Turns the dot products of 8 of a block's rows, from `row` on, into scores and hits.
inline void finish_scores(const ScanJob& job, int query, int block, const BlockHeader& header,
                          int row, Ints dots) {
  const ScanQuery& from = job.queries[query];
  const Floats scaled = __builtin_convertvector(dots, Floats) * load<Floats>(header.scale + row);
  const Floats scores = (load<Floats>(header.bias + row) + from.offset) - scaled * from.scale;
  const size_t at = query * job.stride + block * kBlockRows + row;
  __builtin_memcpy(job.scores + from.place + at, &scores, sizeof scores);
  reinterpret_cast<uint8_t*>(job.hits)[at / 8] = bits_of(scores <= from.threshold);
}

// The same for all 16 rows.
inline void finish_block(const ScanJob& job, int query, int block, const BlockHeader& header,
                         WideInts dots) {
#if defined(__AVX512BW__)
  const ScanQuery& from = job.queries[query];
  const Scores scaled = __builtin_convertvector(dots, Scores) * load<Scores>(header.scale);
  const Scores scores = (load<Scores>(header.bias) + from.offset) - scaled * from.scale;
  const size_t at = query * job.stride + block * kBlockRows;
  _mm512_storeu_ps(job.scores + from.place + at, scores);
  job.hits[at / kBlockRows] = lanes_up_to(scores, from.threshold);
#else
  const auto* halves = reinterpret_cast<const Ints*>(&dots);
  finish_scores(job, query, block, header, 0, load<Ints>(halves));
  finish_scores(job, query, block, header, 8, load<Ints>(halves + 1));
#endif
}

#if defined(__AVX512BW__)
struct EightDimensions {
  __m512i low, high;  // the first four and the last four, a byte each
};

// Unpacks them for a block's 16 rows, and moves `line` on.
template <Coding kCoding>
inline EightDimensions next_eight(const uint8_t*& line) {
  const __m512i first = load<__m512i>(line), nibble = _mm512_set1_epi8(15);
  line += kLineBytes;
  if constexpr (kCoding == Coding::kNibbles)
    return {first & nibble, _mm512_srli_epi16(first, 4) & nibble};
  line += kLineBytes;
  return {first, load<__m512i>(line - kLineBytes)};
}
#endif

// Both starts of a query, for a kernel that sums each half of a dot product in 16 bits.
inline int32_t paired_start(const ScanQuery& query) {
  return int32_t(uint32_t(query.start[1]) << 16 | uint16_t(query.start[0]));
}

// Calls `Scan::run<job.query_count>(job)`, so that the accumulators can live in registers.
template <class Scan, int kWidth>
void scan_unrolled(const ScanJob& job) {
  if constexpr (kWidth > 1) {
    if (job.query_count < kWidth) return scan_unrolled<Scan, kWidth - 1>(job);
  }
  Scan::template run<kWidth>(job);
}

inline int32_t dot_nibbles(const uint8_t* row, const int8_t* query, int bytes) {
  int32_t total = 0;
  int j = 0;
#if defined(__AVX2__)
  const __m256i nibble = _mm256_set1_epi8(15), one = _mm256_set1_epi16(1);
  const auto products = [&](__m256i codes, __m256i low, __m256i high) {
    low = _mm256_maddubs_epi16(codes & nibble, low);
    high = _mm256_maddubs_epi16(_mm256_srli_epi16(codes, 4) & nibble, high);
    return Ints(_mm256_madd_epi16(_mm256_add_epi16(low, high), one));
  };
  Ints totals{};
  for (; j + 32 <= bytes; j += 32) {
    totals += products(load<__m256i>(row + j), load<__m256i>(query + j),
                       load<__m256i>(query + bytes + j));
  }
  if (j < bytes) {
    const auto half = [](const void* from) { return _mm256_zextsi128_si256(load<__m128i>(from)); };
    totals += products(half(row + j), half(query + j), half(query + bytes + j));
  }
  total = sum(totals);
#else
  for (; j < bytes; ++j) {
    total += int8_t(row[j] & 15) * query[j] + int8_t(row[j] >> 4) * query[bytes + j];
  }
#endif
  return total;
}

inline Quantized quantize(const float* values, int count, float largest, float half_norm,
                          int8_t* code) {
  Floats squares{}, more_squares{};
  Ints peaks{};  // the bits of positive floats are in the floats' order
  const auto add = [&](int i, Floats& to_squares) {
    const Floats v = load<Floats>(values + i);
    to_squares += v * v;
    peaks = larger(peaks, Ints(v) & INT32_MAX);
  };
  for (int i = 0; i + 16 <= count; i += 16) {
    add(i, squares);
    add(i + 8, more_squares);
  }
  if (count % 16) add(count - 8, squares);
  squares += more_squares;
  const float first = (squares[0] + squares[1]) + (squares[4] + squares[5]);
  const float second = (squares[2] + squares[3]) + (squares[6] + squares[7]);
  if (!(first + second < kInfinity)) return {0, {0, 0}, kInfinity};
  // Rounding lengthens a half by at most 0.5 in each of its dimensions.
  const float room = half_norm - 0.5f * __builtin_sqrtf(count / 2.0f);
  const float by_norm = __builtin_sqrtf(first > second ? first : second) / room;
  const float by_peak = largest_of(Floats(peaks)) / largest;
  float scale = by_norm > by_peak ? by_norm : by_peak;
  if (!(scale > 1e-20f)) scale = 1e-20f;  // under this, the squares above have underflowed

  const float inverse = 1 / scale, rounder = 12582912.0f;  // 1.5 * 2^23 leaves no fraction bits
  Ints sums{};
  const auto rounded = [&](int i) {
    const Ints whole =
        Ints(load<Floats>(values + i) * inverse + rounder) - Ints(Floats{} + rounder);
    sums += whole;
    return whole;
  };
  int i = 0;
#if defined(__AVX2__)
  for (; i + 32 <= count; i += 32) {
    const auto words = [&](int at) {
      return _mm256_packs_epi32(__m256i(rounded(at)), __m256i(rounded(at + 8)));
    };
    const Ints mixed = Ints(_mm256_packs_epi16(words(i), words(i + 16)));
    const Ints bytes = __builtin_shufflevector(mixed, mixed, 0, 4, 1, 5, 2, 6, 3, 7);
    __builtin_memcpy(code + i, &bytes, sizeof bytes);
  }
#endif
  for (; i < count; i += 8) {
    const Bytes bytes = __builtin_convertvector(rounded(i), Bytes);
    __builtin_memcpy(code + i, &bytes, 8);
  }
  return {scale,
          {sums[0] + sums[1] + sums[4] + sums[5], sums[2] + sums[3] + sums[6] + sums[7]},
          first + second};
}

// A kernel from an instruction set's scan, a class with `run<queries>(job)`, and the loops above.
template <template <Coding> class Scan, int kNibbleWidth, int kByteWidth = kNibbleWidth>
constexpr Kernel make_kernel(const char* name) {
  static_assert(kNibbleWidth <= kMaxScanWidth && kByteWidth <= kMaxScanWidth);
  return {name,
          kNibbleWidth,
          kByteWidth,
          scan_unrolled<Scan<Coding::kNibbles>, kNibbleWidth>,
          scan_unrolled<Scan<Coding::kBytes>, kByteWidth>,
          dot_nibbles,
          quantize,
          cut,
          mark,
          collect,
          rough_cut,
          pick,
          keep,
          score_rows,
          sort_few,
          to_floats,
          distance,
          distances,
          lay_out,
          pick_pairs,
          reach,
          dots,
          insert_key};
}

}  // namespace
}  // namespace nearproof
