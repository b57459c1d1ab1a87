// The scan for AVX2: one vpmaddubsw and one wrapping 16-bit add for 32 products.
#include "loops.h"

namespace nearproof {
namespace {

// In assembly because GCC otherwise reorders the sums of a line and runs out of registers.
inline void add_products(__m256i& total, __m256i codes, __m256i query) {
  __m256i products = _mm256_maddubs_epi16(codes, query);
  asm("vpaddw %1, %0, %0" : "+x"(total) : "x"(products));
}

template <Coding kCoding>
struct Avx2Scan {
  template <int kQueries>
  static void run(const ScanJob& shared) {
    const ScanJob job = shared;  // a copy, which the stores of scores cannot alias
    const int8_t* codes[kQueries];
    int32_t starts[kQueries];
    for (int query = 0; query < kQueries; ++query) {
      codes[query] = job.queries[query].code;
      starts[query] = paired_start(job.queries[query]);
    }
    const __m256i nibble = _mm256_set1_epi8(15), one = _mm256_set1_epi16(1);
    const uint8_t* line = job.blocks;
    const uint8_t* ahead = job.ahead;

    for (int block = 0; block < job.block_count; ++block) {
      const auto& header = *reinterpret_cast<const BlockHeader*>(line);
      line += sizeof(BlockHeader);
      __m256i front[kQueries], back[kQueries];
#pragma GCC unroll 8
      for (int query = 0; query < kQueries; ++query) {
        front[query] = back[query] = _mm256_set1_epi32(starts[query]);
      }
      const auto add = [&](size_t j, __m256i first, __m256i second) {
#pragma GCC unroll 8
        for (int query = 0; query < kQueries; ++query) {
          const __m256i four = _mm256_set1_epi32(load<int32_t>(codes[query] + j));
          add_products(front[query], first, four);
          add_products(back[query], second, four);
        }
      };
      const auto half = [&](int number) { return load<__m256i>(line + 32 * number); };
      for (size_t j = 0; j < size_t(job.dim); j += 8) {
        __builtin_prefetch(ahead, 0, 2);
        ahead += job.ahead_step;
        if constexpr (kCoding == Coding::kNibbles) {
          add(j, half(0) & nibble, half(1) & nibble);
          asm("" : "+r"(line));  // load the line again, which frees two registers
          add(j + 4, _mm256_srli_epi16(half(0), 4) & nibble,
              _mm256_srli_epi16(half(1), 4) & nibble);
          line += kLineBytes;
        } else {
          add(j, half(0), half(1));
          add(j + 4, half(2), half(3));
          line += 2 * kLineBytes;
        }
      }
#pragma GCC unroll 8
      for (int query = 0; query < kQueries; ++query) {
        finish_scores(job, query, block, header, 0, Ints(_mm256_madd_epi16(front[query], one)));
        finish_scores(job, query, block, header, 8, Ints(_mm256_madd_epi16(back[query], one)));
      }
    }
  }
};

}  // namespace

constinit const Kernel kAvx2Kernel = make_kernel<Avx2Scan, 4>("avx2");

}  // namespace nearproof
