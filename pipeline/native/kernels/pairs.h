// The loops of a nearest-neighbour graph: products of scattered rows, and each row's sorted best.
#pragma once

#include "selection.h"

namespace nearproof {
namespace {

inline void transpose(Ints (&rows)[8]) {
  Ints pairs[8], fours[8];
  for (int i = 0; i < 8; i += 2) {
    pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  for (int i = 0; i < 4; ++i) {
    const Ints a = pairs[i / 2 * 4 + i % 2], b = pairs[i / 2 * 4 + i % 2 + 2];
    fours[2 * i] = __builtin_shufflevector(a, b, 0, 1, 8, 9, 4, 5, 12, 13);
    fours[2 * i + 1] = __builtin_shufflevector(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
  }
  for (int i = 0; i < 4; ++i) {
    rows[i] = __builtin_shufflevector(fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    rows[i + 4] = __builtin_shufflevector(fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

inline void lay_out(const int8_t* rows, size_t row_bytes, int count, int dim, uint8_t* lines) {
  for (int place = 0; place < kBlockRows; place += 8) {
    const int8_t* from[8];
    for (int i = 0; i < 8; ++i)
      from[i] = rows + (place + i < count ? place + i : count - 1) * row_bytes;
    for (int j = 0; j < dim; j += 32) {
      Ints tile[8];
      // This adds 64 to each byte.
      for (int i = 0; i < 8; ++i) tile[i] = (load<Ints>(from[i] + j) & 0x7f7f7f7f) ^ 0x40404040;
      transpose(tile);
      for (int i = 0; i < 8; ++i)
        __builtin_memcpy(lines + (j / 4 + i) * kLineBytes + 4 * place, &tile[i], sizeof(Ints));
    }
  }
}

inline int pick_pairs(const ScanJob& job, const float* bounds, float* scores, uint32_t* places) {
  constexpr uint32_t kNumbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  uint32_t pending[kMaxScanWidth * kSegmentRows / kLanes + 1];  // a place, then a bit for each lane
  const float* all = job.scores;
  const int rows = job.block_count * kBlockRows;
  int wanted = 0, count = 0;
  for (int query = 0, queries = job.query_count; query < queries; ++query) {
    const Scores threshold = Scores{} + job.queries[query].threshold;
    for (int row = 0, place = query * kSegmentRows; row < rows; row += kLanes, place += kLanes) {
      const Scores bound = larger(threshold, load<Scores>(bounds + row));
      const unsigned lanes = lanes_up_to(load<Scores>(all + place), bound);
      pending[wanted] = place << 16 | lanes;
      wanted += lanes != 0;
    }
  }
  for (int at = 0; at < wanted; ++at) {
    const int place = pending[at] >> 16;
    count = append(load<Scores>(all + place), load<Ids>(kNumbers) + place, pending[at] & 0xffff,
                   scores, places, count);
  }
  return count;
}

inline int reach(const uint32_t* links, int width, const uint32_t* nears, int count, uint32_t floor,
                 const Range* ranges, int range_count, uint32_t* reached) {
  typedef uint32_t Unsigned __attribute__((vector_size(sizeof(Ids))));
  int found = 0, kept = 0;
  for (int near = 0; near < count; ++near) {
    const uint32_t* own = links + size_t(nears[near]) * width;
    for (int i = 0; i < width; i += kLanes) {
      const Ids some = load_last(own + i, width - i);
      found = append(some, negative_lanes(int32_t(floor) - some), reached, found);
    }
  }
  for (int i = 0; i < found; i += kLanes) {
    const Ids some = load_last(reached + i, found - i);
    // Inside a range, an id is neither before its first nor after its last.
    Ids outside = Ids{} - 1;
    for (const Range* range = ranges; range < ranges + range_count; ++range) {
      const Unsigned past_first = Unsigned(some) - range->first;
      outside &= Ids(past_first | (range->count - 1 - past_first));
    }
    const unsigned present = found - i < kLanes ? (1u << (found - i)) - 1 : ~0u;
    kept = append(some, negative_lanes(outside) & present, reached, kept);
  }
  return kept;
}

inline int32_t dot_bytes(const uint8_t* query, const int8_t* row, int bytes) {
#if defined(__AVX512VNNI__)
  __m512i totals{};
  for (int j = 0; j < bytes; j += 64)
    totals = _mm512_dpbusd_epi32(totals, load<__m512i>(query + j), load<__m512i>(row + j));
  const auto* halves = reinterpret_cast<const Ints*>(&totals);
  return sum(load<Ints>(halves) + load<Ints>(halves + 1));
#elif defined(__AVX2__)
  const auto products = [&](int j) {
    return _mm256_maddubs_epi16(load<__m256i>(query + j), load<__m256i>(row + j));
  };
  Ints totals{};
  for (int j = 0; j < bytes; j += 64) {
    const __m256i fours = _mm256_add_epi16(products(j), products(j + 32));
    totals += Ints(_mm256_madd_epi16(fours, _mm256_set1_epi16(1)));
  }
  return sum(totals);
#else
  int32_t total = 0;
  for (int j = 0; j < bytes; ++j) total += int8_t(query[j]) * row[j];
  return total;
#endif
}

inline void dots(const uint8_t* query, const int8_t* rows, int bytes, const uint32_t* ids,
                 const uint32_t* later_ids, int count, int32_t* results) {
  for (int i = 0; i < count; ++i) {
    for (int j = 0; j < bytes; j += 64)
      __builtin_prefetch(rows + size_t(later_ids[i]) * bytes + j, 0, 2);
    results[i] = dot_bytes(query, rows + size_t(ids[i]) * bytes, bytes);
  }
}

// Each place up to that of the same id, if there is one, takes the middle of three keys: its own,
// the one before it, and the new one.
inline int64_t insert_key(int64_t* keys, int count, int64_t key) {
#if defined(__AVX512BW__)
  const __m512i fresh = _mm512_set1_epi64(key), low_half = _mm512_set1_epi64(UINT32_MAX);
  __m512i last = _mm512_set1_epi64(INT64_MIN), result = last;
  unsigned searching = 1;
#pragma GCC unroll 2
  for (int i = 0; i < count; i += 8) {
    const __m512i held = load<__m512i>(keys + i);
    const unsigned same = widened(_mm512_testn_epi64_mask(held ^ fresh, low_half));
    const unsigned places = same ^ (same - searching);
    const __m512i before = _mm512_maskz_alignr_epi64(0xff, held, last, 7);
    const __m512i moved = _mm512_maskz_max_epi64(0xff, before, fresh);
    result = _mm512_mask_min_epi64(held, places, held, moved);
    _mm512_storeu_si512(keys + i, result);
    searching = places >> 31;
    last = held;
  }
  return result[7];
#else
  typedef int64_t Keys __attribute__((vector_size(32)));
  Keys last = Keys{} + INT64_MIN, result = last;
  unsigned searching = 1;
  for (int i = 0; i < count; i += 4) {
    const Keys held = load<Keys>(keys + i);
    const unsigned same = bits_of(load<Ints>(keys + i) == int32_t(key)) & 0x55;
    const unsigned places = same ^ (same - searching);
    const Keys moved = larger<Keys>(__builtin_shufflevector(last, held, 3, 4, 5, 6), Keys{} + key);
    const Keys is_open = (Keys{1, 4, 16, 64} & places) != 0;
    result = is_open & (moved < held) ? moved : held;
    __builtin_memcpy(keys + i, &result, sizeof result);
    searching = places >> 31;
    last = held;
  }
  return result[3];
#endif
}

}  // namespace
}  // namespace nearproof
