// The compiler's vector types. Each kernel's source file compiles its own copy of this and of the
// loops built on it, with its own flags. They use no library templates, since the linker would keep
// a single copy of those, perhaps one for an instruction set that the CPU lacks.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "kernel.h"

namespace nearproof {
namespace {

typedef float Floats __attribute__((vector_size(32)));
typedef int32_t Ints __attribute__((vector_size(32)));
typedef float WideFloats __attribute__((vector_size(64)));
typedef int32_t WideInts __attribute__((vector_size(64)));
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

template <class Vector>
inline Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}

inline float largest_of(Floats v) {
  v = larger(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
  v = larger(v, __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5));
  return v[0] > v[1] ? v[0] : v[1];
}

inline float largest_of(WideFloats v) {
  return largest_of(larger<Floats>(__builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7),
                                   __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15)));
}

inline unsigned bits_of(Ints mask) {
#if defined(__AVX2__)
  return _mm256_movemask_ps(__m256(mask));
#else
  return sum(mask & Ints{1, 2, 4, 8, 16, 32, 64, 128});
#endif
}

}  // namespace
}  // namespace nearproof
