// Picking the best scores, as many at a time as a register holds.
#pragma once

#include "vectors.h"

namespace nearproof {
namespace {

#if defined(__AVX512BW__)
constexpr int kLanes = 16;
using Scores = WideFloats;
using Ids = WideInts;

inline __mmask16 first_lanes(int count) { return count < kLanes ? (1u << count) - 1 : 0xffff; }

// The `left` values that remain of an array, then `fill`.
inline Scores load_last(const float* values, int left, float fill) {
  return _mm512_mask_loadu_ps(_mm512_set1_ps(fill), first_lanes(left), values);
}

inline Ids load_last(const uint32_t* ids, int left) {
  return Ids(_mm512_maskz_loadu_epi32(first_lanes(left), ids));
}

// Where GCC 12 sees a comparison's mask widened, it may spill 16 bits and read back 32.
template <class Mask>
inline unsigned widened(Mask mask) {
  asm("" : "+k"(mask));
  return mask;
}

inline unsigned lanes_up_to(Scores scores, Scores bounds) {
  return widened(_mm512_cmple_ps_mask(scores, bounds));
}

inline unsigned lanes_up_to(Scores scores, float bound) {
  return lanes_up_to(scores, _mm512_set1_ps(bound));
}

inline unsigned negative_lanes(Ids ids) {
  return widened(_mm512_cmplt_epi32_mask(__m512i(ids), __m512i{}));
}

struct Tally {
  int count = 0;
  void add(Scores scores, float bound) { count += __builtin_popcount(lanes_up_to(scores, bound)); }
  int total() const { return count; }
};

// Appends the lanes in `mask`. It may write to a whole register's places.
template <class T>
inline int append(Ids from, unsigned mask, T* into, int count) {
  // Compressing straight into memory is very slow on Zen 4.
  _mm512_storeu_si512(into + count, _mm512_mask_compress_epi32(__m512i(from), mask, __m512i(from)));
  return count + __builtin_popcount(mask);
}

inline void count_over(Ids& counts, Scores scores, float bound) {
  const __mmask16 over = _mm512_cmplt_ps_mask(_mm512_set1_ps(bound), scores);
  counts = Ids(_mm512_mask_add_epi32(__m512i(counts), over, __m512i(counts), _mm512_set1_epi32(1)));
}
#else
constexpr int kLanes = 8;
using Scores = Floats;
using Ids = Ints;

inline Scores load_last(const float* values, int left, float fill) {
  return Ints{0, 1, 2, 3, 4, 5, 6, 7} < left ? load<Floats>(values) : Floats{} + fill;
}

inline Ids load_last(const uint32_t* ids, int) { return load<Ints>(ids); }

inline unsigned lanes_up_to(Scores scores, Scores bounds) { return bits_of(scores <= bounds); }
inline unsigned lanes_up_to(Scores scores, float bound) { return bits_of(scores <= bound); }
inline unsigned negative_lanes(Ids ids) { return bits_of(ids < 0); }
inline void count_over(Ids& counts, Scores scores, float bound) { counts -= bound < scores; }

struct Tally {
  Ints counts{};
  void add(Scores scores, float bound) { counts -= scores <= bound; }
  int total() const { return sum(counts); }
};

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

template <class T>
inline int append(Ints from, unsigned mask, T* into, int count) {
#if defined(__AVX2__)
  const __m256i order =
      _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(kCompaction.lanes[mask])));
  const __m256i ordered = _mm256_permutevar8x32_epi32(__m256i(from), order);
  __builtin_memcpy(into + count, &ordered, sizeof ordered);
  return count + __builtin_popcount(mask);
#else
  for (; mask; mask &= mask - 1, ++count) {
    const int32_t lane = from[__builtin_ctz(mask)];
    __builtin_memcpy(into + count, &lane, sizeof lane);
  }
  return count;
#endif
}
#endif

inline int append(Scores from_scores, Ids from_ids, unsigned mask, float* scores, uint32_t* ids,
                  int count) {
  append(Ids(from_scores), mask, scores, count);
  return append(from_ids, mask, ids, count);
}

// NaN is up to no bound.
constexpr float kNever = __builtin_nanf("");

// Up to this many values, comparing each with each is quicker than a search.
constexpr int kFewValues = 48;

// The `rank`-th smallest is the largest value that has fewer than `rank` below it.
template <int kRegisters = 1>
float cut_few(const float* values, int count, int rank) {
  if constexpr (kRegisters * kLanes < kFewValues) {
    if (count > kRegisters * kLanes) return cut_few<kRegisters + 1>(values, count, rank);
  }
  Scores held[kRegisters];
  Ids below[kRegisters] = {};
  for (int r = 0; r < kRegisters - 1; ++r) held[r] = load<Scores>(values + r * kLanes);
  constexpr int kWhole = (kRegisters - 1) * kLanes;
  held[kRegisters - 1] = load_last(values + kWhole, count - kWhole, -kInfinity);
  for (int i = 0; i < count; ++i) {
    for (int r = 0; r < kRegisters; ++r) count_over(below[r], held[r], values[i]);
  }
  Scores found = Scores{} - kInfinity;
  for (int r = 0; r < kRegisters; ++r) found = below[r] < rank ? larger(found, held[r]) : found;
  return largest_of(found);
}

// Searches the range of the values rather than their order: counting has no branch to mispredict.
inline float cut(const float* values, int count, int rank, int slack) {
  if (slack == 0 && rank > 1 && count <= kFewValues) return cut_few(values, count, rank);
  const int whole = (count - 1) / kLanes * kLanes;
  const Scores last = load_last(values + whole, count - whole, kInfinity);
  const Scores lowest = Scores{} - kInfinity;

  Scores lows = -last;
  for (int i = 0; i < whole; i += kLanes) lows = larger(lows, -load<Scores>(values + i));
  float low = -largest_of(lows);
  if (rank == 1) return low;
  Scores highs = load_last(values + whole, count - whole, -kInfinity);
  for (int i = 0; i < whole; i += kLanes) highs = larger(highs, load<Scores>(values + i));
  float high = largest_of(highs);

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
    Tally tallies[3];
    for (int b = 0; b < 3; ++b) tallies[b].add(last, bounds[b]);
    for (int i = 0; i < whole; i += kLanes) {
      for (int b = 0; b < 3; ++b) tallies[b].add(load<Scores>(values + i), bounds[b]);
    }
    const float places[5] = {low, bounds[0], bounds[1], bounds[2], high};
    const int totals[5] = {at_low, tallies[0].total(), tallies[1].total(), tallies[2].total(),
                           at_high};
    const int under = (totals[1] < rank) + (totals[2] < rank) + (totals[3] < rank);
    low = places[under];
    high = places[under + 1];
    at_low = totals[under];
    at_high = totals[under + 1];
  }
  highs = last <= high ? last : lowest;
  for (int i = 0; i < whole; i += kLanes) {
    const Scores v = load<Scores>(values + i);
    highs = larger(highs, v <= high ? v : lowest);
  }
  return largest_of(highs);
}

// Deals the values into heaps, and writes the least of each. `heaps` is a multiple of 16.
inline void deal(const float* values, int count, int heaps, float* least) {
  for (int first = 0; first < heaps; first += kLanes) {
    Scores found = Scores{} + kInfinity;
    for (int at = first; at < count; at += heaps) {
      const Scores v = load<Scores>(values + at);
      found = v < found ? v : found;
    }
    __builtin_memcpy(least + first, &found, sizeof found);
  }
}

// Each heap's least is one of the values, so their `rank`-th is high enough.
inline float rough_cut(const float* values, int count, int rank) {
  constexpr int kMostHeaps = 256;
  alignas(64) float least[kMostHeaps + kLanes];
  if (rank >= count || rank > kMostHeaps * 3 / 4) return kInfinity;
  if (rank <= 32) {
    const int heaps = rank <= 6 ? 16 : rank <= 16 ? 32 : kFewValues;
    deal(values, count, heaps, least);
    return cut(least, heaps, rank, 0);
  }
  const int heaps = rank < kMostHeaps / 3 ? (3 * rank + 15) / 16 * 16 : kMostHeaps;
  deal(values, count, heaps, least);
  int finite = 0;
  for (int i = 0; i < heaps; i += kLanes) {
    const Scores v = load<Scores>(least + i);
    finite = append(Ids(v), lanes_up_to(v, __FLT_MAX__), least, finite);
  }
  return finite > rank ? cut(least, finite, rank, rank / 8) : kInfinity;
}

inline int pick(const float* from, const BlockHeader* const* blocks, int block_count,
                float threshold, float* scores, uint32_t* ids) {
  uint16_t starts[kMostPickedBlocks * kBlockRows / kLanes + 1];
  int wanted = 0, count = 0;
  for (int i = 0; i < block_count * kBlockRows; i += kLanes) {
    starts[wanted] = i;
    wanted += lanes_up_to(load<Scores>(from + i), threshold) != 0;
  }
  for (int at = 0; at < wanted; ++at) {
    const unsigned i = starts[at];
    const Scores v = load<Scores>(from + i);
    count = append(v, load<Ids>(blocks[i / kBlockRows]->id + i % kBlockRows),
                   lanes_up_to(v, threshold), scores, ids, count);
  }
  return count;
}

inline void mark(const float* values, int count, float threshold, uint16_t* hits) {
  for (int i = 0; i < count; i += kLanes) {
    const unsigned bits = lanes_up_to(load_last(values + i, count - i, kNever), threshold);
    __builtin_memcpy(reinterpret_cast<uint8_t*>(hits) + i / 8, &bits, kLanes / 8);
  }
}

// A bit for each register's worth of a segment's rows that has a hit.
inline uint32_t with_hits(const uint16_t* hits) {
  static_assert(kSegmentRows == 256);
#if defined(__AVX512BW__)
  return widened(_mm256_test_epi16_mask(load<__m256i>(hits), load<__m256i>(hits)));
#elif defined(__AVX2__)
  return ~_mm256_movemask_epi8(_mm256_cmpeq_epi8(load<__m256i>(hits), __m256i{}));
#else
  uint32_t found = 0;
  for (int at = 0; at < 32; ++at) found |= uint32_t(uint8_t(hits[at / 2] >> at % 2 * 8) != 0) << at;
  return found;
#endif
}

inline int collect(const Segment& shared, float* scores, uint32_t* ids, int count, int capacity) {
  const Segment segment = shared;  // a copy, which the stores cannot alias
  for (uint32_t pending = with_hits(segment.hits); pending; pending &= pending - 1) {
    const unsigned row = kLanes * __builtin_ctz(pending);
    const unsigned block = row / kBlockRows, place = row % kBlockRows;
    const auto* header =
        reinterpret_cast<const BlockHeader*>(segment.blocks + block * segment.block_stride);
    count = append(load<Scores>(segment.scores + row), load<Ids>(header->id + place),
                   segment.hits[block] >> place & ((1u << kLanes) - 1), scores, ids, count);
    if (count > capacity - kCollectedAtOnce) [[unlikely]] {
      __builtin_memset(segment.hits, 0, (row + kLanes) / 8);
      break;
    }
  }
  return count;
}

inline int keep(float* scores, uint32_t* ids, int count, float threshold) {
  int kept = 0;
  for (int i = 0; i < count; i += kLanes) {
    const Scores v = load_last(scores + i, count - i, kNever);
    kept = append(v, load_last(ids + i, count - i), lanes_up_to(v, threshold), scores, ids, kept);
  }
  return kept;
}

inline void sort_few(const int64_t* keys, int count, int64_t* sorted) {
  constexpr int kKeys = kLanes / 2;
  typedef int64_t Keys __attribute__((vector_size(8 * kKeys)));
  for (int i = 0; i < count; i += kKeys) {
    Keys some{}, ranks{};
    const int width = count - i < kKeys ? count - i : kKeys;
    for (int lane = 0; lane < kKeys; ++lane) some[lane] = keys[lane < width ? i + lane : i];
    for (int j = 0; j < count; ++j) ranks -= some > keys[j];
    for (int lane = 0; lane < kKeys; ++lane) sorted[ranks[lane]] = some[lane];
  }
}

}  // namespace
}  // namespace nearproof
