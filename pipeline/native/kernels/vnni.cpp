// The scan for AVX-512 VNNI: one vpdpbusd for a whole line, 64 products.
#include "loops.h"

namespace nearproof {
namespace {

// In assembly because GCC otherwise copies each sum to another register and back.
inline void add_products(__m512i& total, __m512i codes, __m512i query) {
  asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(codes), "v"(query));
}

template <Coding kCoding>
struct VnniScan {
  // Two blocks at a time halve the loads of the queries. A single query waits for memory instead.
  template <int kQueries>
  static void run(const ScanJob& shared) {
    ScanJob job = shared;  // a copy, which the stores of scores cannot alias
    int block = 0;
    if constexpr (kQueries > 1) {
      for (; block + 2 <= job.block_count; block += 2) scan_blocks<kQueries, 2>(job, block);
    }
    for (; block < job.block_count; ++block) scan_blocks<kQueries, 1>(job, block);
  }

  template <int kQueries, int kBlocks>
  [[gnu::always_inline]] static void scan_blocks(ScanJob& job, int first) {
    // Enough sums that an instruction need not wait for the one before it.
    constexpr int kSums = kQueries * kBlocks < 6 ? 2 : 1;
    const size_t stride = block_bytes(kCoding, job.dim);
    const uint8_t* lines[kBlocks];
    __m512i totals[kBlocks][kQueries][kSums] = {};
    for (int block = 0; block < kBlocks; ++block)
      lines[block] = job.blocks + (first + block) * stride + sizeof(BlockHeader);
    for (size_t j = 0; j < size_t(job.dim); j += 8) {
      EightDimensions eight[kBlocks];
#pragma GCC unroll 2
      for (int block = 0; block < kBlocks; ++block) {
        __builtin_prefetch(job.ahead, 0, 2);
        job.ahead += job.ahead_step;
        eight[block] = next_eight<kCoding>(lines[block]);
      }
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
#pragma GCC unroll 8
        for (int query = 0; query < kQueries; ++query) {
          const __m512i four =
              _mm512_set1_epi32(load<int32_t>(job.queries[query].code + j + 4 * half));
#pragma GCC unroll 2
          for (int block = 0; block < kBlocks; ++block)
            add_products(totals[block][query][half % kSums],
                         half ? eight[block].high : eight[block].low, four);
        }
      }
    }
#pragma GCC unroll 2
    for (int block = 0; block < kBlocks; ++block) {
      const auto& header =
          *reinterpret_cast<const BlockHeader*>(job.blocks + (first + block) * stride);
#pragma GCC unroll 8
      for (int query = 0; query < kQueries; ++query) {
        WideInts dots = WideInts(totals[block][query][0]) +
                        (job.queries[query].start[0] + job.queries[query].start[1]);
        if constexpr (kSums == 2) dots += WideInts(totals[block][query][1]);
        finish_block(job, query, first + block, header, dots);
      }
    }
  }
};

}  // namespace

constinit const Kernel kVnniKernel = make_kernel<VnniScan, kVnniWidth>("avx512-vnni");

}  // namespace nearproof
