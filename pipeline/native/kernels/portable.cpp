// The scan in plain C++: it runs anywhere, and the tests hold the other kernels to it.
#include "loops.h"

namespace nearproof {
namespace {

template <Coding kCoding>
struct PortableScan {
  // Row by row, the codes of a block become arrays that any compiler multiplies well.
  static constexpr int kSpan = 64;

  static void unpack(const uint8_t* lines, int from, int count, int16_t (*rows)[kSpan]) {
    for (int j = 0; j < count; j += 4) {
      const int group = (from + j) / 4;
      const uint8_t* line = lines + (kCoding == Coding::kNibbles ? group / 2 : group) * kLineBytes;
      for (int at = 0; at < kLineBytes; ++at) {
        rows[at / 4][j + at % 4] =
            kCoding == Coding::kNibbles ? line[at] >> (group % 2 * 4) & 15 : line[at];
      }
    }
  }

  template <int kQueries>
  static void run(const ScanJob& job) {
    for (int block = 0; block < job.block_count; ++block) {
      const uint8_t* at = job.blocks + block * block_bytes(kCoding, job.dim);
      int32_t dots[kQueries][kBlockRows] = {};
      for (int from = 0; from < job.dim; from += kSpan) {
        const int count = job.dim - from < kSpan ? job.dim - from : kSpan;
        int16_t rows[kBlockRows][kSpan] = {};
        unpack(at + sizeof(BlockHeader), from, count, rows);
        for (int query = 0; query < kQueries; ++query) {
          int16_t code[kSpan] = {};
          for (int j = 0; j < count; ++j) code[j] = job.queries[query].code[from + j];
          for (int row = 0; row < kBlockRows; ++row) {
            for (int j = 0; j < kSpan; ++j) dots[query][row] += rows[row][j] * code[j];
          }
        }
      }
      const auto& header = *reinterpret_cast<const BlockHeader*>(at);
      for (int query = 0; query < kQueries; ++query) {
        const int32_t start = job.queries[query].start[0] + job.queries[query].start[1];
        for (int row = 0; row < kBlockRows; row += 8) {
          finish_scores(job, query, block, header, row, load<Ints>(dots[query] + row) + start);
        }
      }
    }
  }
};

}  // namespace

constinit const Kernel kPortableKernel = make_kernel<PortableScan, 4>("portable");

}  // namespace nearproof
