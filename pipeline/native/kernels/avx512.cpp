// The scan for AVX-512 without VNNI: one vpmaddubsw and one wrapping 16-bit add for 64 products.
#include "loops.h"

namespace nearproof {
namespace {

// In assembly because GCC otherwise reorders the sums of a line and runs out of registers.
inline void add_products(__m512i& total, __m512i codes, const int8_t* query) {
  __m512i products = _mm512_maddubs_epi16(codes, _mm512_set1_epi32(load<int32_t>(query)));
  asm("vpaddw %1, %0, %0" : "+v"(total) : "v"(products));
}

template <Coding kCoding>
struct Avx512Scan {
  template <int kQueries>
  static void run(const ScanJob& shared) {
    const ScanJob job = shared;  // a copy, which the stores of scores cannot alias
    const int8_t* codes[kQueries];
    __m512i starts[kQueries];
#pragma GCC unroll 8
    for (int query = 0; query < kQueries; ++query) {
      codes[query] = job.queries[query].code;
      starts[query] = _mm512_set1_epi32(paired_start(job.queries[query]));
    }
    const __m512i one = _mm512_set1_epi16(1);
    const uint8_t* line = job.blocks;
    const uint8_t* ahead = job.ahead;

    for (int block = 0; block < job.block_count; ++block) {
      const auto& header = *reinterpret_cast<const BlockHeader*>(line);
      line += sizeof(BlockHeader);
      __m512i totals[kQueries];
#pragma GCC unroll 8
      for (int query = 0; query < kQueries; ++query) totals[query] = starts[query];
      for (size_t j = 0; j < size_t(job.dim); j += 8) {
        __builtin_prefetch(ahead, 0, 2);
        ahead += job.ahead_step;
        const auto [low, high] = next_eight<kCoding>(line);
#pragma GCC unroll 8
        for (int query = 0; query < kQueries; ++query) {
          add_products(totals[query], low, codes[query] + j);
          add_products(totals[query], high, codes[query] + j + 4);
        }
      }
#pragma GCC unroll 8
      for (int query = 0; query < kQueries; ++query) {
        finish_block(job, query, block, header, WideInts(_mm512_madd_epi16(totals[query], one)));
      }
    }
  }
};

}  // namespace

constinit const Kernel kAvx512Kernel = make_kernel<Avx512Scan, 8>("avx512");

}  // namespace nearproof
