// The scan for AMX: one tdpbsud for 16 queries, 16 rows and 64 dimensions.
#include "loops.h"

namespace nearproof {
namespace {

constexpr int kTileDims = 64, kTileBytes = 16 * kLineBytes;

// The operand of ldtilecfg. Tile 0 holds dot products, tile 1 queries and tile 2 codes.
struct alignas(64) TileShapes {
  uint8_t palette = 1, unused[15] = {};
  uint16_t row_bytes[16] = {kLineBytes, kLineBytes, kLineBytes};
  uint8_t rows[16] = {16, 16, 16};
};
constexpr TileShapes kTileShapes;

// GCC's tile intrinsics do not declare the memory that they touch.
inline void expose(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

// Writes `count` dimensions of a block, from `from` on, as the bytes of a tile.
template <Coding kCoding>
void unpack(const uint8_t* lines, int from, int count, uint8_t* tile) {
  typedef uint8_t Line __attribute__((vector_size(kLineBytes)));
  for (int j = 0; j < count; j += 4) {
    const int group = (from + j) / 4;
    Line line = load<Line>(lines + (kCoding == Coding::kNibbles ? group / 2 : group) * kLineBytes);
    if constexpr (kCoding == Coding::kNibbles) line = group % 2 ? line >> 4 : line & 15;
    __builtin_memcpy(tile + j / 4 * kLineBytes, &line, kLineBytes);
  }
}

template <Coding kCoding>
void scan(const ScanJob& job) {
  // A tile's rows are evenly spaced, so the queries are copied. Their zeros past the last
  // dimension cancel whatever an earlier step left in the tile of codes.
  alignas(64) int8_t queries[kMaxDim / kTileDims + 1][kTileBytes];
  for (int from = 0; from < job.dim; from += kTileDims) {
    const int count = job.dim - from < kTileDims ? job.dim - from : kTileDims;
    __builtin_memset(queries[from / kTileDims], 0, kTileBytes);
    for (int query = 0; query < job.query_count; ++query) {
      __builtin_memcpy(queries[from / kTileDims] + query * kLineBytes,
                       job.queries[query].code + from, count);
    }
  }
  alignas(64) uint8_t codes[kTileBytes] = {};
  alignas(64) int32_t dots[16][kBlockRows];
  const uint8_t* ahead = job.ahead;
  expose(queries);
  expose(&kTileShapes);
  _tile_loadconfig(&kTileShapes);
  for (int block = 0; block < job.block_count; ++block) {
    const uint8_t* at = job.blocks + block * block_bytes(kCoding, job.dim);
    _tile_zero(0);
    for (int from = 0; from < job.dim; from += kTileDims) {
      const int count = job.dim - from < kTileDims ? job.dim - from : kTileDims;
      for (int j = 0; j < count; j += 8, ahead += job.ahead_step) __builtin_prefetch(ahead, 0, 2);
      unpack<kCoding>(at + sizeof(BlockHeader), from, count, codes);
      expose(codes);
      _tile_loadd(1, queries[from / kTileDims], kLineBytes);
      _tile_loadd(2, codes, kLineBytes);
      expose(codes);
      _tile_dpbsud(0, 1, 2);
    }
    _tile_stored(0, dots, kLineBytes);
    expose(dots);
    const auto& header = *reinterpret_cast<const BlockHeader*>(at);
    for (int query = 0; query < job.query_count; ++query) {
      const int32_t start = job.queries[query].start[0] + job.queries[query].start[1];
      finish_block(job, query, block, header, load<WideInts>(dots[query]) + start);
    }
  }
  _tile_release();
}

template <Coding kCoding>
struct AmxScan {
  template <int>
  static void run(const ScanJob& job) {
    scan<kCoding>(job);
  }
};

}  // namespace

constinit const Kernel kAmxKernel = make_kernel<AmxScan, 16>("amx");

}  // namespace nearproof
