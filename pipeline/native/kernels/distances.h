// Exact distances to original vectors of any element type.
#pragma once

#include "vectors.h"

namespace nearproof {
namespace {

inline Floats widen(const float* row) { return load<Floats>(row); }

inline Floats widen(const double* row) {
  typedef double Doubles __attribute__((vector_size(64)));
  return __builtin_convertvector(load<Doubles>(row), Floats);
}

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

// The sum of `term(query's values, row's values)`, which has to be 0 for zeros.
template <class T, class Term>
[[gnu::always_inline]] inline float sum_over(const float* query, const T* row, int dim, Term term) {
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

template <Metric kMetric, class T>
[[gnu::always_inline]] inline float distance_to(const float* query, const T* row, int dim) {
  return sum_over(query, row, dim, [](Floats a, Floats b) {
    return kMetric == Metric::kL2 ? (a - b) * (a - b) : a * b;
  });
}

// Subtracting a cosine from 1 cancels its digits at a small angle. There the result comes from the
// chord between the two directions, whose square is twice as much.
template <class T>
[[gnu::noinline]] float cosine_distance(const float* query, const T* row, int dim) {
  Floats query_squares{}, row_squares{};
  const float product = sum_over(query, row, dim, [&](Floats a, Floats b) {
    query_squares += a * a, row_squares += b * b;
    return a * b;
  });
  const float query_square = sum(query_squares), row_square = sum(row_squares);
  // The square of a short chord must not underflow either.
  constexpr float kShortest = kTinySquare * 1e6f;
  if (query_square < kShortest || row_square < kShortest) return 0;
  const float query_length = __builtin_sqrtf(query_square);
  const float row_length = __builtin_sqrtf(row_square);
  const float distance = 1 - product / (query_length * row_length);
  if (distance > 0.125f) return distance;
  const float ratio = query_length / row_length;
  const auto chord = [=](Floats a, Floats b) { return (a - ratio * b) * (a - ratio * b); };
  return sum_over(query, row, dim, chord) / (2 * query_square);
}

template <class Use>
auto with_type(const void* row, Element element, Use use) {
  if (element == Element::kFloat32) return use(static_cast<const float*>(row));
  if (element == Element::kFloat16) return use(static_cast<const uint16_t*>(row));
  if (element == Element::kUint8) return use(static_cast<const uint8_t*>(row));
  if (element == Element::kInt8) return use(static_cast<const int8_t*>(row));
  return use(static_cast<const double*>(row));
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
    if (metric == Metric::kL2) return distance_to<Metric::kL2>(query, typed, dim);
    if (metric == Metric::kDot) return distance_to<Metric::kDot>(query, typed, dim);
    return cosine_distance(query, typed, dim);
  });
}

inline void distances(const float* query, const uint8_t* rows, size_t stride_bytes, int count,
                      int dim, Element element, Metric metric, float* results) {
  with_type(rows, element, [&]<class T>(const T*) {
    const auto row = [&](int i) { return reinterpret_cast<const T*>(rows + i * stride_bytes); };
    // Two rows far apart at a time: the CPU fetches two streams faster than one.
    const auto all = [&]<Metric kMetric>() {
      for (int i = 0, j = count / 2; j < count; ++i, ++j) {
        results[i] = distance_to<kMetric>(query, row(i), dim);
        results[j] = distance_to<kMetric>(query, row(j), dim);
      }
    };
    if (metric == Metric::kL2) return all.template operator()<Metric::kL2>();
    all.template operator()<Metric::kDot>();
  });
}

}  // namespace
}  // namespace nearproof
