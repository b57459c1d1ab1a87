// How codes lie in memory. Saved indexes hold these bytes, so a change here is a new format
// version.
#pragma once

#include <cstddef>
#include <cstdint>

namespace nearproof {

// Vectors are stored in blocks of 16. A block is a header and then lines of 64 bytes, in which
// each vector owns 4 bytes: the operand order of vpdpbusd, tdpbsud and sdot alike.
constexpr int kBlockRows = 16;
constexpr int kLineBytes = 64;
constexpr int kMaxDim = 8192;
constexpr int kMaxAxes = kMaxDim + 64;  // a head and a tail, each rounded up

// A vector scores `bias - dot(code, query) * scale * query.scale + query.offset`; lower is nearer.
struct BlockHeader {
  float bias[kBlockRows];
  float scale[kBlockRows];
  uint32_t id[kBlockRows];
};

enum class Coding {
  // A line holds 8 dimensions: 4 in its low nibbles, the next 4 in its high ones. 7.5 is zero.
  kNibbles,
  // A line holds 4 dimensions, from 1 to 127. 64 is zero.
  kBytes,
};

constexpr float code_zero(Coding coding) { return coding == Coding::kNibbles ? 7.5f : 64.0f; }

constexpr size_t block_bytes(Coding coding, int dim) {
  return sizeof(BlockHeader) + size_t(dim) * (coding == Coding::kNibbles ? 8 : 16);
}

// AVX2 sums dimensions 0, 1, 4, 5, ... and 2, 3, 6, 7, ... of a dot product in two 16-bit lanes
// that may wrap on the way. By Cauchy-Schwarz both end in range if each such half of a query and
// of a code stays within these norms, whose product is under 2^15.
constexpr float kQueryHalfNorm = 224;
constexpr float kCodeHalfNorm = 146;

// Inverted lists: list i has `sizes[i]` vectors of `dim` nibbles, from block `starts[i]` on.
struct Lists {
  uint8_t* blocks = nullptr;
  const int64_t* starts = nullptr;
  const uint32_t* sizes = nullptr;
  uint32_t count = 0;
  int dim = 0;

  size_t stride() const { return block_bytes(Coding::kNibbles, dim); }
  uint8_t* block(size_t number) const { return blocks + number * stride(); }
};

// The dimensions after the scanned ones, a row for each id: `pairs` bytes, then a TailFooter.
// Byte j holds dimension j in its low nibble and dimension `pairs + j` in its high one.
struct TailFooter {
  float bias;
  float scale;
};

struct Tails {
  uint8_t* rows = nullptr;
  int row_bytes = 0;  // a multiple of 16, or 0 when the index has no tails
  // Whether they hold what rounding took from the scanned dimensions, in place of further ones.
  bool are_corrections = false;

  int pairs() const { return row_bytes - int(sizeof(TailFooter)); }
  int dim() const { return row_bytes ? 2 * pairs() : 0; }
  uint8_t* row(uint32_t id) const { return rows + size_t(id) * row_bytes; }
};

enum class Metric { kL2, kDot, kCosine };
enum class Element { kFloat32, kFloat16, kUint8, kInt8, kFloat64 };

constexpr int element_bytes(Element element) {
  if (element == Element::kFloat64) return 8;
  return element == Element::kFloat32 ? 4 : element == Element::kFloat16 ? 2 : 1;
}

}  // namespace nearproof
