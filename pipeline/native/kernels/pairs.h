// The loops of a nearest-neighbour graph: products of scattered rows, and each row's sorted best.
#pragma once

#include "selection.h"

namespace nearproof {
namespace {

inline void mark_each(const float* values, const float* bounds, int count, uint16_t* hits) {
  for (int i = 0; i < count; i += kLanes) {
    const unsigned bits = lanes_up_to(load<Scores>(values + i) - load<Scores>(bounds + i), 0);
    __builtin_memcpy(reinterpret_cast<uint8_t*>(hits) + i / 8, &bits, kLanes / 8);
  }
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
                 int count, int32_t* results) {
  const int lead = 2 + 3072 / bytes;
  for (int i = -lead; i < count; ++i) {
    for (int j = 0; j < bytes && i + lead < count; j += 64)
      __builtin_prefetch(rows + size_t(ids[i + lead]) * bytes + j);
    if (i >= 0) results[i] = dot_bytes(query, rows + size_t(ids[i]) * bytes, bytes);
  }
}

inline void insert_key(int64_t* keys, int count, int64_t key) {
  constexpr int kKeys = kLanes / 2;
  typedef int64_t Keys __attribute__((vector_size(8 * kKeys)));
  Ids same{};
  for (int i = 0; i < count; i += kKeys) same |= Ids((load<Keys>(keys + i) ^ key) << 32 == 0);
  // As floats, the lanes that matched are NaN.
  if (lanes_up_to(Scores(same), 0) != (1u << kLanes) - 1) {
    int at = 0;
    while (uint32_t(keys[at]) != uint32_t(key)) ++at;
    if (keys[at] <= key) return;
    for (; at > 0 && keys[at - 1] > key; --at) keys[at] = keys[at - 1];
    keys[at] = key;
    return;
  }
  Keys last = Keys{} + INT64_MIN;
  for (int i = 0; i < count; i += kKeys) {
    const Keys held = load<Keys>(keys + i);
#if defined(__AVX512BW__)
    Keys moved = __builtin_shufflevector(last, held, 7, 8, 9, 10, 11, 12, 13, 14);
#else
    Keys moved = __builtin_shufflevector(last, held, 3, 4, 5, 6);
#endif
    moved = larger(moved, Keys{} + key);
    moved = moved < held ? moved : held;
    __builtin_memcpy(keys + i, &moved, sizeof moved);
    last = held;
  }
}

}  // namespace
}  // namespace nearproof
