// The loops that need no more than the compiler's vector types. Each kernel's source file includes
// them and compiles its own copy with its own flags. They use no library templates, since the
// linker would keep a single copy of those, perhaps one for an instruction set that the CPU lacks.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "kernel.h"

namespace nearproof {
namespace {

typedef float Floats __attribute__((vector_size(32)));
typedef int32_t Ints __attribute__((vector_size(32)));
typedef uint16_t Halves __attribute__((vector_size(16)));
typedef uint8_t Bytes __attribute__((vector_size(8)));

constexpr float kInfinity = __builtin_inff();

template <class T>
inline T load(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class Vector>
inline auto sum(Vector v) {
  v += __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3);
  v += __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5);
  return v[0] + v[1];
}

inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }

inline float largest_of(Floats v) {
  v = larger(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
  v = larger(v, __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5));
  return v[0] > v[1] ? v[0] : v[1];
}

inline unsigned bits_of(Ints mask) {
#if defined(__AVX2__)
  return _mm256_movemask_ps(__m256(mask));
#else
  return sum(mask & Ints{1, 2, 4, 8, 16, 32, 64, 128});
#endif
}

// The lanes that lie before the end of an array, of which `left` elements remain.
inline Ints inside(int left) { return Ints{0, 1, 2, 3, 4, 5, 6, 7} < left; }

// Turns the dot products of 8 of a block's rows, from `row` on, into scores and hits.
inline void finish_scores(const ScanJob& job, int query, int block, const BlockHeader& header,
                          int row, Ints dots) {
  const ScanQuery& from = job.queries[query];
  const Floats scaled = __builtin_convertvector(dots, Floats) * load<Floats>(header.scale + row);
  const Floats scores = (load<Floats>(header.bias + row) + from.offset) - scaled * from.scale;
  const size_t at = query * job.stride + block * kBlockRows + row;
  __builtin_memcpy(job.scores + at, &scores, sizeof scores);
  reinterpret_cast<uint8_t*>(job.hits)[at / 8] = bits_of(scores <= from.threshold);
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
  Floats squares{}, peaks{};
  for (int i = 0; i < count; i += 8) {
    const Floats v = load<Floats>(values + i);
    squares += v * v;
    peaks = larger(peaks, larger(v, -v));
  }
  const float first = (squares[0] + squares[1]) + (squares[4] + squares[5]);
  const float second = (squares[2] + squares[3]) + (squares[6] + squares[7]);
  if (!(first + second < kInfinity)) return {0, {0, 0}, kInfinity};
  // Rounding lengthens a half by at most 0.5 in each of its dimensions.
  const float room = half_norm - 0.5f * __builtin_sqrtf(count / 2.0f);
  const float by_norm = __builtin_sqrtf(first > second ? first : second) / room;
  const float by_peak = largest_of(peaks) / largest;
  float scale = by_norm > by_peak ? by_norm : by_peak;
  if (!(scale > 1e-20f)) scale = 1e-20f;  // under this, the squares above have underflowed

  const float inverse = 1 / scale, rounder = 12582912.0f;  // 1.5 * 2^23 leaves no fraction bits
  Ints sums{};
  for (int i = 0; i < count; i += 8) {
    const Ints whole =
        Ints(load<Floats>(values + i) * inverse + rounder) - Ints(Floats{} + rounder);
    sums += whole;
#if defined(__AVX2__)
    const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(whole)),
                                          _mm256_extracti128_si256(__m256i(whole), 1));
    const __m128i bytes = _mm_packs_epi16(words, words);
#else
    const Bytes bytes = __builtin_convertvector(whole, Bytes);
#endif
    __builtin_memcpy(code + i, &bytes, 8);
  }
  return {scale,
          {sums[0] + sums[1] + sums[4] + sums[5], sums[2] + sums[3] + sums[6] + sums[7]},
          first + second};
}

// Searches the range of the values rather than their order: counting has no branch to mispredict.
inline float cut(const float* values, int count, int rank, int slack) {
  const int whole = (count - 1) / 8 * 8;
  const Floats rest = load<Floats>(values + whole);
  const Floats last = inside(count - whole) ? rest : Floats{} + kInfinity;
  const Floats lowest = Floats{} - kInfinity;

  Floats lows = -last, highs = inside(count - whole) ? rest : lowest;
  for (int i = 0; i < whole; i += 8) {
    lows = larger(lows, -load<Floats>(values + i));
    highs = larger(highs, load<Floats>(values + i));
  }
  float low = -largest_of(lows), high = largest_of(highs);
  if (rank == 1) return low;

  // Three bounds at a time, close around the expected place, since a count is mostly latency.
  int at_low = 0, at_high = count;
  bool low_counted = false;
  while (at_high > rank + slack) {
    const float share = (rank + 0.5f * slack + 0.5f - at_low) / (at_high - at_low + 1);
    // The first values of a bell curve lie further apart than the rest.
    const float place = at_low ? 0.2f + 0.6f * share : 0.12f + 0.7f * share;
    const float step = high - low;
    float bounds[3] = {low + step * (place - 0.11f), low + step * place,
                       low + step * (place + 0.11f)};
    if (!(low < bounds[0] && bounds[2] < high)) [[unlikely]] {
      const float middle = 0.5f * low + 0.5f * high;
      const bool apart = low < middle && middle < high;
      if (!apart && low_counted) break;  // the values around `rank` are tied
      bounds[0] = bounds[1] = bounds[2] = apart ? middle : low;
      low_counted = !apart;
    }
    Ints counts[3];
    for (int b = 0; b < 3; ++b) counts[b] = last <= bounds[b];
    for (int i = 0; i < whole; i += 8) {
      for (int b = 0; b < 3; ++b) counts[b] += load<Floats>(values + i) <= bounds[b];
    }
    const float places[5] = {low, bounds[0], bounds[1], bounds[2], high};
    const int totals[5] = {at_low, -sum(counts[0]), -sum(counts[1]), -sum(counts[2]), at_high};
    const int under = (totals[1] < rank) + (totals[2] < rank) + (totals[3] < rank);
    low = places[under];
    high = places[under + 1];
    at_low = totals[under];
    at_high = totals[under + 1];
  }
  highs = last <= high ? last : lowest;
  for (int i = 0; i < whole; i += 8) {
    const Floats v = load<Floats>(values + i);
    highs = larger(highs, v <= high ? v : lowest);
  }
  return largest_of(highs);
}

inline void mark(const float* values, int count, float threshold, uint16_t* hits) {
  for (int i = 0; i < count; i += 8) {
    reinterpret_cast<uint8_t*>(hits)[i / 8] = bits_of(load<Floats>(values + i) <= threshold);
  }
}

#if defined(__AVX2__)
// For each mask of 8 lanes, the lanes that are set, first to last.
struct Compaction {
  uint8_t lanes[256][8] = {};
  constexpr Compaction() {
    for (int mask = 0; mask < 256; ++mask) {
      for (int lane = 0, next = 0; lane < 8; ++lane) {
        if (mask >> lane & 1) lanes[mask][next++] = lane;
      }
    }
  }
};
constexpr Compaction kCompaction;
#endif

// Appends the lanes in `mask` of 8 scores and ids, and may write to all 8 places after `count`.
inline int append(Floats from_scores, Ints from_ids, unsigned mask, float* scores, uint32_t* ids,
                  int count) {
#if defined(__AVX2__)
  const __m256i order =
      _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(kCompaction.lanes[mask])));
  const __m256i ordered_ids = _mm256_permutevar8x32_epi32(__m256i(from_ids), order);
  _mm256_storeu_ps(scores + count, _mm256_permutevar8x32_ps(from_scores, order));
  __builtin_memcpy(ids + count, &ordered_ids, sizeof ordered_ids);
  return count + __builtin_popcount(mask);
#else
  for (; mask; mask &= mask - 1, ++count) {
    scores[count] = from_scores[__builtin_ctz(mask)];
    ids[count] = from_ids[__builtin_ctz(mask)];
  }
  return count;
#endif
}

inline int collect(const Segment& shared, float* scores, uint32_t* ids, int count, int capacity) {
  static_assert(kSegmentRows == 32 * 8);
  const Segment segment = shared;  // a copy, which the stores cannot alias
  auto* masks = reinterpret_cast<uint8_t*>(segment.hits);
  uint32_t pending = 0;
#if defined(__AVX2__)
  pending = ~_mm256_movemask_epi8(_mm256_cmpeq_epi8(load<__m256i>(masks), __m256i{}));
#else
  for (int at = 0; at < 32; ++at) pending |= uint32_t(masks[at] != 0) << at;
#endif
  for (; pending; pending &= pending - 1) {
    const unsigned at = __builtin_ctz(pending);
    const auto* header =
        reinterpret_cast<const BlockHeader*>(segment.blocks + at / 2 * segment.block_stride);
    count = append(load<Floats>(segment.scores + 8 * at), load<Ints>(header->id + at % 2 * 8),
                   masks[at], scores, ids, count);
    if (count > capacity - 8) [[unlikely]] {
      __builtin_memset(masks, 0, at + 1);
      break;
    }
  }
  return count;
}

inline int keep(float* scores, uint32_t* ids, int count, float threshold) {
  int kept = 0;
  for (int i = 0; i < count; i += 8) {
    const Floats v = load<Floats>(scores + i);
    kept = append(v, load<Ints>(ids + i), bits_of((v <= threshold) & inside(count - i)), scores,
                  ids, kept);
  }
  return kept;
}

inline void sort_few(const int64_t* keys, int count, int64_t* sorted) {
  typedef int64_t Keys __attribute__((vector_size(32)));
  for (int i = 0; i < count; i += 4) {
    Keys four{}, ranks{};
    const int width = count - i < 4 ? count - i : 4;
    for (int lane = 0; lane < 4; ++lane) four[lane] = keys[lane < width ? i + lane : i];
    for (int j = 0; j < count; ++j) ranks -= four > keys[j];
    for (int lane = 0; lane < 4; ++lane) sorted[ranks[lane]] = four[lane];
  }
}

inline Floats widen(const float* row) { return load<Floats>(row); }

inline Floats widen(const uint8_t* row) {
#if defined(__AVX2__)
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(row))));
#else
  return __builtin_convertvector(__builtin_convertvector(load<Bytes>(row), Ints), Floats);
#endif
}

inline Floats widen(const int8_t* row) {
  typedef int8_t SignedBytes __attribute__((vector_size(8)));
  return __builtin_convertvector(__builtin_convertvector(load<SignedBytes>(row), Ints), Floats);
}

inline Floats widen(const uint16_t* row) {
#if defined(__AVX2__)
  return _mm256_cvtph_ps(load<__m128i>(row));
#else
  // A finite float16 is the float32 with the same bits further left, times 2^112.
  const Ints bits = __builtin_convertvector(load<Halves>(row), Ints);
  const Floats finite = Floats((bits & 0x7fff) << 13) * 0x1p112f;
  const Floats size = (bits & 0x7c00) == 0x7c00 ? Floats{} + kInfinity : finite;
  return bits > 0x7fff ? -size : size;
#endif
}

template <Metric kMetric, class T>
float distance_to(const float* query, const T* row, int dim) {
  const auto term = [](Floats a, Floats b) {
    return kMetric == Metric::kL2 ? (a - b) * (a - b) : a * b;
  };
  Floats even{}, odd{};
  int i = 0;
  for (; i + 16 <= dim; i += 16) {
    even += term(widen(query + i), widen(row + i));
    odd += term(widen(query + i + 8), widen(row + i + 8));
  }
  if (i < dim) {
    float query_end[16] = {};
    T row_end[16] = {};
    __builtin_memcpy(query_end, query + i, (dim - i) * sizeof(float));
    __builtin_memcpy(row_end, row + i, (dim - i) * sizeof(T));
    even += term(widen(query_end), widen(row_end));
    odd += term(widen(query_end + 8), widen(row_end + 8));
  }
  return sum(even + odd);
}

template <class Use>
auto with_type(const void* row, Element element, Use use) {
  if (element == Element::kFloat32) return use(static_cast<const float*>(row));
  if (element == Element::kFloat16) return use(static_cast<const uint16_t*>(row));
  if (element == Element::kInt8) return use(static_cast<const int8_t*>(row));
  return use(static_cast<const uint8_t*>(row));
}

inline void to_floats(const void* row, int dim, Element element, float* values) {
  with_type(row, element, [&]<class T>(const T* typed) {
    int i = 0;
    for (; i + 8 <= dim; i += 8) {
      const Floats eight = widen(typed + i);
      __builtin_memcpy(values + i, &eight, sizeof eight);
    }
    if (i == dim) return;
    T end[8] = {};
    __builtin_memcpy(end, typed + i, (dim - i) * sizeof(T));
    const Floats eight = widen(end);
    __builtin_memcpy(values + i, &eight, (dim - i) * sizeof(float));
  });
}

inline float distance(const float* query, const void* row, int dim, Element element,
                      Metric metric) {
  return with_type(row, element, [&](const auto* typed) {
    return metric == Metric::kL2 ? distance_to<Metric::kL2>(query, typed, dim)
                                 : distance_to<Metric::kDot>(query, typed, dim);
  });
}

// A kernel from an instruction set's scan, a class with `run<queries>(job)`, and the loops above.
template <template <Coding> class Scan, int kWidth>
constexpr Kernel make_kernel(const char* name) {
  static_assert(kWidth <= kMaxScanWidth);
  return {name,
          kWidth,
          scan_unrolled<Scan<Coding::kNibbles>, kWidth>,
          scan_unrolled<Scan<Coding::kBytes>, kWidth>,
          dot_nibbles,
          quantize,
          cut,
          mark,
          collect,
          keep,
          sort_few,
          to_floats,
          distance};
}

}  // namespace
}  // namespace nearproof
