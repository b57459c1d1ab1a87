// The scan of bytes for AMX: one tdpbsud for 16 queries, 16 rows and 64 dimensions. Small jobs go
// to the VNNI scan. So do nibbles, because unpacking them through memory costs what the tiles gain.
#include "loops.h"

namespace nearproof {
namespace {

constexpr int kTileDims = 64;
constexpr int kMostDims = 2048;  // the queries' copies then take 32 KiB of the stack

typedef uint8_t Line __attribute__((vector_size(kLineBytes)));

// The operand of ldtilecfg. Tiles 0 and 1 hold the dot products of two blocks, 2 and 3 the queries,
// and the others codes. A tile cannot be loaded while it is in use, so the steps take turns.
struct alignas(64) TileShapes {
  uint8_t palette = 1, unused[15] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16];
};

// GCC's tile intrinsics do not declare the memory that they touch.
inline void expose(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

// Scans two blocks at a time, in steps of 64 dimensions. The last step ends at the last dimension.
class TileScan {
 public:
  explicit TileScan(const ScanJob& job) : job_(job), steps_((job.dim - 1) / kTileDims + 1) {}

  // While the tiles multiply a pair of blocks, the pair before gets its scores.
  void run(const TileShapes& shapes) {
    expose(&shapes);
    _tile_loadconfig(&shapes);
    copy_queries();
    int block = 0;
    for (; block < job_.block_count; block += 2) {
      multiply(block);
      finish(block - 2), finish(block - 1);
      expose(dots_);
      _tile_stored(0, dots_[0], kLineBytes);
      if (exists(block + 1)) _tile_stored(1, dots_[1], kLineBytes);
      expose(dots_);
    }
    finish(block - 2), finish(block - 1);
    _tile_release();
  }

 private:
  bool exists(int block) const { return block >= 0 && block < job_.block_count; }
  const uint8_t* header(int block) const {
    return job_.blocks + block * block_bytes(Coding::kBytes, job_.dim);
  }
  int first_dim(int step) const {
    return step + 1 < steps_ ? step * kTileDims : job_.dim - kTileDims;
  }
  const uint8_t* codes(int block, int step) const {
    return header(block) + sizeof(BlockHeader) + first_dim(step) / 4 * kLineBytes;
  }

  // A tile's rows are evenly spaced. Where the last step overlaps the one before, it has zeros.
  void copy_queries() {
    typedef int64_t Eights __attribute__((vector_size(kLineBytes)));
    const Line is_new = Line(Eights{0, 8, 16, 24, 32, 40, 48, 56} >= steps_ * kTileDims - job_.dim);
    for (int query = 0; query < job_.query_count; ++query) {
      for (int step = 0; step < steps_; ++step) {
        const Line line = load<Line>(job_.queries[query].code + first_dim(step));
        queries_[step][query] = step + 1 < steps_ ? line : line & is_new;
      }
    }
    expose(queries_);
  }

  void multiply(int block) {
    const bool is_pair = exists(block + 1), holds_queries = block > 0 && steps_ <= 2;
    _tile_zero(0);
    _tile_zero(1);
    for (int step = 0; step < steps_; ++step) {
      if (!holds_queries) _tile_loadd(2, queries_[step], kLineBytes);
      _tile_loadd(4, codes(block, step), kLineBytes);
      _tile_dpbsud(0, 2, 4);
      if (is_pair) _tile_loadd(5, codes(block + 1, step), kLineBytes);
      if (is_pair) _tile_dpbsud(1, 2, 5);
      if (++step == steps_) break;
      if (!holds_queries) _tile_loadd(3, queries_[step], kLineBytes);
      _tile_loadd(6, codes(block, step), kLineBytes);
      _tile_dpbsud(0, 3, 6);
      if (is_pair) _tile_loadd(7, codes(block + 1, step), kLineBytes);
      if (is_pair) _tile_dpbsud(1, 3, 7);
    }
  }

  void finish(int block) {
    if (!exists(block)) return;
    // Copies, which the stores of scores cannot alias.
    ScanJob job = job_;
    const BlockHeader copy = *reinterpret_cast<const BlockHeader*>(header(block));
    for (int j = 0; job.ahead_step && j < job.dim; j += 8, job.ahead += job.ahead_step)
      __builtin_prefetch(job.ahead, 0, 2);
    job_.ahead = job.ahead;
    for (int query = 0; query < job.query_count; ++query) {
      const int32_t start = job.queries[query].start[0] + job.queries[query].start[1];
      finish_block(job, query, block, copy, dots_[block % 2][query] + start);
    }
  }

  ScanJob job_;
  const int steps_;
  WideInts dots_[2][kMaxScanWidth];
  Line queries_[kMostDims / kTileDims][kMaxScanWidth];
};

template <Coding kCoding>
struct AmxScan {
  template <int kQueries>
  static void run(const ScanJob& job) {
    static constexpr TileShapes kShapes{
        .rows = {kQueries, kQueries, kQueries, kQueries, 16, 16, 16, 16}};
    const auto narrow =
        kCoding == Coding::kBytes ? kVnniKernel.scan_bytes : kVnniKernel.scan_nibbles;
    if (kQueries <= kVnniWidth) return narrow(job);
    if (job.dim >= kTileDims && job.dim <= kMostDims) return TileScan(job).run(kShapes);
    ScanJob half = job;
    half.query_count = kVnniWidth;
    narrow(half);
    half.query_count = kQueries - kVnniWidth;
    half.queries += kVnniWidth;
    half.scores += kVnniWidth * job.stride;
    half.hits += kVnniWidth * job.stride / kBlockRows;
    narrow(half);
  }
};

}  // namespace

constinit const Kernel kAmxKernel = make_kernel<AmxScan, kVnniWidth, kMaxScanWidth>("amx");

}  // namespace nearproof
