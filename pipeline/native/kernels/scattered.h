// Scores rows that lie anywhere in an array of 4-bit codes, for one query. See cells.h.
#pragma once

#include "selection.h"

namespace nearproof {
namespace {

// Lanes whose sum is the product of one line of a row with its 128 values of the query.
inline Ids add_line(Ids totals, const uint8_t* line, const int8_t* query) {
#if defined(__AVX512BW__)
  const __m512i nibble = _mm512_set1_epi8(15), codes = load<__m512i>(line);
  const __m512i low = codes & nibble, high = _mm512_srli_epi16(codes, 4) & nibble;
  const __m512i for_low = load<__m512i>(query), for_high = load<__m512i>(query + kLineBytes);
#if defined(__AVX512VNNI__)
  return Ids(
      _mm512_dpbusd_epi32(_mm512_dpbusd_epi32(__m512i(totals), low, for_low), high, for_high));
#else
  const __m512i fours =
      _mm512_add_epi16(_mm512_maddubs_epi16(low, for_low), _mm512_maddubs_epi16(high, for_high));
  return totals + Ids(_mm512_madd_epi16(fours, _mm512_set1_epi16(1)));
#endif
#elif defined(__AVX2__)
  const auto fours = [&](int j) {
    const __m256i nibble = _mm256_set1_epi8(15), codes = load<__m256i>(line + j);
    return _mm256_add_epi16(_mm256_maddubs_epi16(codes & nibble, load<__m256i>(query + j)),
                            _mm256_maddubs_epi16(_mm256_srli_epi16(codes, 4) & nibble,
                                                 load<__m256i>(query + kLineBytes + j)));
  };
  return totals +
         Ids(_mm256_madd_epi16(_mm256_add_epi16(fours(0), fours(32)), _mm256_set1_epi16(1)));
#else
  int32_t total = 0;
  for (int j = 0; j < kLineBytes; ++j)
    total += int8_t(line[j] & 15) * query[j] + int8_t(line[j] >> 4) * query[kLineBytes + j];
  return totals + Ids{total};
#endif
}

// The sums of neighbouring lanes: first those of `a`, then those of `b`.
inline Ids fold(Ids a, Ids b) {
#if defined(__AVX512BW__)
  const Ids even{0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  const auto picked = [&](Ids lanes) {
    return Ids(_mm512_permutex2var_epi32(__m512i(a), __m512i(lanes), __m512i(b)));
  };
  return picked(even) + picked(even + 1);
#elif defined(__AVX2__)
  return Ids(_mm256_permute4x64_epi64(_mm256_hadd_epi32(__m256i(a), __m256i(b)), 0xd8));
#else
  return __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14) +
         __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15);
#endif
}

inline Scores roots(Scores values) {
#if defined(__AVX512BW__)
  return _mm512_maskz_sqrt_ps(0xffff, values);
#else
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = __builtin_sqrtf(values[lane]);
  return values;
#endif
}

// Four rows' products, each spread over a quarter of the lanes.
[[gnu::always_inline]] inline Ids four_products(const RowJob& job, const uint32_t* rows,
                                                size_t bytes) {
  Ids totals[4] = {};
  for (size_t j = 0; j < bytes; j += kLineBytes) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      __builtin_prefetch(job.codes + rows[i + kRowsAhead] * bytes + j);
      totals[i] = add_line(totals[i], job.codes + rows[i] * bytes + j, job.query.code + 2 * j);
    }
  }
  return fold(fold(totals[0], totals[1]), fold(totals[2], totals[3]));
}

inline int score_rows(const RowJob& shared, float* scores, uint32_t* ids) {
  const RowJob job = shared;  // a copy, which the stores cannot alias
  const RowQuery& query = job.query;
  const size_t bytes = job.row_bytes;
  alignas(64) int32_t dots[kSegmentRows];
  alignas(64) float lengths[kSegmentRows], steps[kSegmentRows];
  for (int at = 0; at < job.count; at += kLanes) {
    const uint32_t* rows = job.rows + at;
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      __builtin_prefetch(job.footers + rows[i + kRowsAhead]);
      if (bytes % kLineBytes)
        __builtin_prefetch(job.codes + (rows[i + kRowsAhead] + 1) * bytes - 1);
      lengths[at + i] = job.footers[rows[i]].length;
      steps[at + i] = job.footers[rows[i]].step;
    }
    Ids sums = fold(four_products(job, rows, bytes), four_products(job, rows + 4, bytes));
    if constexpr (kLanes == 16) {
      sums = fold(sums,
                  fold(four_products(job, rows + 8, bytes), four_products(job, rows + 12, bytes)));
    }
    __builtin_memcpy(dots + at, &sums, sizeof sums);
  }
  int kept = 0;
  for (int at = 0; at < job.count; at += kLanes) {
    const Scores length = load<Scores>(lengths + at), step = load<Scores>(steps + at);
    const Scores dot = __builtin_convertvector(load<Ids>(dots + at) + query.start, Scores);
    const Scores estimate = (load<Scores>(job.offsets + at) + query.weight * length * length) -
                            dot * step * query.scale;
    const Scores reach = query.weight > 0 ? roots(larger(estimate, step * step)) : Scores{} + 1;
    const Scores bound = estimate - (query.per_step * step * reach + query.per_length * length);
    const unsigned present = job.count - at < kLanes ? (1u << (job.count - at)) - 1 : ~0u;
    kept = append(bound, load<Ids>(job.rows + at) + int32_t(job.first),
                  lanes_up_to(bound, job.threshold) & present, scores, ids, kept);
  }
  return kept;
}

}  // namespace
}  // namespace nearproof
