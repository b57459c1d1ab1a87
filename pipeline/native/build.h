// The per-vector loops of a build, each for one thread.
#pragma once

#include <span>

#include "projection.h"

namespace nearproof {

// The list, and the slot, of a row that is not to be coded.
constexpr uint32_t kNowhere = UINT32_MAX;

// A row-major matrix of floats whose rows may be further apart than they are long.
struct Rows {
  const float* data;
  size_t count;
  size_t stride;

  const float* operator[](size_t row) const { return data + row * stride; }
};

// Writes `outputs` coordinates for each of `count` contiguous rows, with the squared length of the
// row once centred and rounded, and what its distances need added if it is longer than the radius.
void project_rows(const Kernel& kernel, const Projection& projection, const uint8_t* rows,
                  Element element, size_t count, int outputs, float* coordinates,
                  float* squared_norms, float* score_offsets);

// Writes `assignments` lists, 1 or 2, for each row. The first has the nearest centroid. The second
// is near too, and is chosen so that the two residuals are nearly orthogonal (SOAR).
void assign(const Kernel& kernel, std::span<const Lists> routing, std::span<const int> widths,
            Rows centroids, Rows rows, int assignments, uint32_t* lists);

// Writes each row's `widths.back()` nearest lists, the nearest first. A gap is infinitely far away.
void rank_lists(const Kernel& kernel, std::span<const Lists> routing, std::span<const int> widths,
                Rows rows, uint32_t* lists, float* squared_distances);

// Turns each list number into the next free slot of that list, a slot being `block * 16 + row`.
void claim_slots(const int64_t* starts, uint32_t* sizes, std::span<uint32_t> lists);

// Codes each row against the centroid of the list that its slot is in, or of `homes[row]` unless
// that is null. `score_offsets` are added to the scores. `decoded`, unless null, gets the vectors
// that the codes stand for.
void encode(const Kernel& kernel, const Lists& lists, Rows centroids, Rows rows,
            const float* score_offsets, const uint32_t* ids, const uint32_t* slots,
            const Geometry& geometry, float* decoded, const uint32_t* homes = nullptr);

// Writes the residuals that the first `count` entries of the blocks stand for.
void decode(const Lists& lists, size_t count, float* residuals);

void encode_tails(const Kernel& kernel, const Tails& tails, Rows rows, const float* score_offsets,
                  size_t first_id);

// Codes axes of `dim` values as blocks of bytes.
void encode_axes(const Kernel& kernel, Rows axes, int dim, uint8_t* blocks);

}  // namespace nearproof
