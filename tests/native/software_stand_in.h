// A software stand-in for the AMX intrinsics that the kernel uses, after Intel's
// descriptions of them. It checks a kernel's logic on a CPU with AVX2 only. It says nothing of the
// real instructions, of the code that a compiler makes for them, or of speed.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "kernels/portable.cpp"

namespace nearproof {
// The kernel leaves its small jobs to this one.
constinit const Kernel kVnniKernel = make_kernel<PortableScan, kVnniWidth>("stand-in");
}  // namespace nearproof

namespace stand_in {

// The operand of ldtilecfg.
struct Shapes {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};

inline thread_local Shapes shapes;
inline thread_local uint8_t tiles[8][16][64];

// The CPU faults on a tile that is not configured, and so does this.
inline int rows_of(int tile) {
  const int rows = shapes.rows[tile];
  if (shapes.palette != 1 || rows < 1 || rows > 16 || shapes.row_bytes[tile] > 64) std::abort();
  return rows;
}

inline void zero(int tile) { std::memset(tiles[tile], 0, rows_of(tile) * 64); }

inline void load(int tile, const void* from, size_t stride) {
  for (int row = 0; row < rows_of(tile); ++row)
    std::memcpy(tiles[tile][row], (const char*)from + row * stride, shapes.row_bytes[tile]);
}

inline void store(int tile, void* to, size_t stride) {
  for (int row = 0; row < rows_of(tile); ++row)
    std::memcpy((char*)to + row * stride, tiles[tile][row], shapes.row_bytes[tile]);
}

// Signed bytes in `left`, unsigned ones in `right`.
inline void dpbsud(int sums, int left, int right) {
  if (rows_of(sums) != rows_of(left) || shapes.row_bytes[left] != 4 * rows_of(right) ||
      shapes.row_bytes[sums] != shapes.row_bytes[right])
    std::abort();
  for (int m = 0; m < rows_of(sums); ++m) {
    int32_t row[16];
    std::memcpy(row, tiles[sums][m], sizeof row);
    for (int k = 0; k < rows_of(right); ++k) {
      for (int at = 0; at < shapes.row_bytes[right]; ++at)
        row[at / 4] += int8_t(tiles[left][m][4 * k + at % 4]) * tiles[right][k][at];
    }
    std::memcpy(tiles[sums][m], row, sizeof row);
  }
}

}  // namespace stand_in

#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbsud

#define _tile_loadconfig(from) std::memcpy(&stand_in::shapes, from, sizeof stand_in::shapes)
#define _tile_release() (stand_in::shapes = {})
#define _tile_zero stand_in::zero
#define _tile_loadd stand_in::load
#define _tile_stored stand_in::store
#define _tile_dpbsud stand_in::dpbsud
