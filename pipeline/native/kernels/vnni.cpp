// The scan for AVX-512 VNNI: one vpdpbusd for a whole line, 64 products.
#include "loops.h"

namespace nearproof {
namespace {

template <Coding kCoding>
struct VnniScan {
  template <int kQueries>
  static void run(const ScanJob& shared) {
    const ScanJob job = shared;  // a copy, which the stores of scores cannot alias
    const uint8_t* line = job.blocks;
    const uint8_t* ahead = job.ahead;
    for (int block = 0; block < job.block_count; ++block) {
      const auto& header = *reinterpret_cast<const BlockHeader*>(line);
      line += sizeof(BlockHeader);
      // Two sums for each query, so that an instruction need not wait for the one before it.
      __m512i lows[kQueries], highs[kQueries];
#pragma GCC unroll 8
      for (int query = 0; query < kQueries; ++query) {
        lows[query] = _mm512_set1_epi32(job.queries[query].start[0]);
        highs[query] = _mm512_set1_epi32(job.queries[query].start[1]);
      }
      for (int j = 0; j < job.dim; j += 8) {
        __builtin_prefetch(ahead, 0, 2);
        ahead += job.ahead_step;
        const auto [low, high] = next_eight<kCoding>(line);
#pragma GCC unroll 8
        for (int query = 0; query < kQueries; ++query) {
          const int8_t* code = job.queries[query].code + j;
          lows[query] =
              _mm512_dpbusd_epi32(lows[query], low, _mm512_set1_epi32(load<int32_t>(code)));
          highs[query] =
              _mm512_dpbusd_epi32(highs[query], high, _mm512_set1_epi32(load<int32_t>(code + 4)));
        }
      }
#pragma GCC unroll 8
      for (int query = 0; query < kQueries; ++query) {
        const __m512i dots = _mm512_add_epi32(lows[query], highs[query]);
        finish_block(job, query, block, header, WideInts(dots));
      }
    }
  }
};

}  // namespace

constinit const Kernel kVnniKernel = make_kernel<VnniScan, 8>("avx512-vnni");

}  // namespace nearproof
