// The scan for Arm's dot product instructions: one sdot for 16 products.
#include <arm_neon.h>

#include "loops.h"

namespace nearproof {
namespace {

template <Coding kCoding>
struct NeonScan {
  template <int kQueries>
  static void run(const ScanJob& shared) {
    const ScanJob job = shared;  // a copy, which the stores of scores cannot alias
    const uint8_t* line = job.blocks;
    const uint8_t* ahead = job.ahead;
    for (int block = 0; block < job.block_count; ++block) {
      const auto& header = *reinterpret_cast<const BlockHeader*>(line);
      line += sizeof(BlockHeader);
      int32x4_t dots[kQueries][4];
      for (int query = 0; query < kQueries; ++query) {
        const int32_t start = job.queries[query].start[0] + job.queries[query].start[1];
        for (int32x4_t& quarter : dots[query]) quarter = vdupq_n_s32(start);
      }
      for (int j = 0; j < job.dim; j += 8) {
        __builtin_prefetch(ahead, 0, 2);
        ahead += job.ahead_step;
        int8x8_t eight[kQueries];
        for (int query = 0; query < kQueries; ++query)
          eight[query] = vld1_s8(job.queries[query].code + j);
#pragma GCC unroll 4
        for (int quarter = 0; quarter < 4; ++quarter) {
          // Codes stay under 128, so they are the same numbers when read as signed.
          uint8x16_t low = vld1q_u8(line + 16 * quarter), high;
          if constexpr (kCoding == Coding::kNibbles) {
            high = vshrq_n_u8(low, 4);
            low = vandq_u8(low, vdupq_n_u8(15));
          } else {
            high = vld1q_u8(line + kLineBytes + 16 * quarter);
          }
#pragma GCC unroll 4
          for (int query = 0; query < kQueries; ++query) {
            int32x4_t& total = dots[query][quarter];
            total = vdotq_lane_s32(total, vreinterpretq_s8_u8(low), eight[query], 0);
            total = vdotq_lane_s32(total, vreinterpretq_s8_u8(high), eight[query], 1);
          }
        }
        line += kCoding == Coding::kNibbles ? kLineBytes : 2 * kLineBytes;
      }
      for (int query = 0; query < kQueries; ++query) {
        finish_scores(job, query, block, header, 0, load<Ints>(dots[query]));
        finish_scores(job, query, block, header, 8, load<Ints>(dots[query] + 2));
      }
    }
  }
};

}  // namespace

constinit const Kernel kNeonKernel = make_kernel<NeonScan, 4>("neon");

}  // namespace nearproof
