"""A segment: the tags and codes of some rows, in the order of their cells. It never changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nearproof.index import _native
from nearproof.index.arrays import Bytes, Floats, Ids, aligned_zeros
from nearproof.index.lazy import cached_property

Pairs = NDArray[np.uint64]
"""Each has a tag in its high half, and the number of a row that has the tag in its low half."""

PACKING_BYTES = 17
"""For each pair, while a segment is made."""
SPARE_POSITIONS, SPARE_CODES = 8, 16
"""The engine reads so far past the last."""
_AT_ONCE = 1 << 16
_NO_PAIR = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class Segment:
    names: Ids
    """Ascending. Tag `names[i]` has the rows `positions[starts[i] : starts[i + 1]]`, ascending."""
    starts: NDArray[np.int64]
    positions: Ids
    cell_starts: Ids
    """The first position of each cell, and then the number of rows."""
    codes: Bytes
    """Shape (rows + SPARE_CODES, bytes). It and the footers have no columns without cells."""
    footers: Floats

    @classmethod
    def packed(
        cls,
        pairs: Pairs,
        order: NDArray[np.int64],
        cell_starts: Ids,
        codes: Sequence[Bytes],
        footers: Sequence[Floats],
    ) -> Self:
        """Position i is the row `order[i]` of the joined `codes`. The `pairs` are used up."""
        places = np.full(sum(map(len, footers)), -1, np.int64)
        places[order] = np.arange(len(order))
        for at in range(0, len(pairs), _AT_ONCE):
            part = pairs[at : at + _AT_ONCE]
            # A row that is left out gets all bits set, which sorts it to the end.
            part[:] = part >> 32 << 32 | places[part.astype(np.uint32)].view(np.uint64)
        pairs.sort()
        pairs = _without_repeats(pairs[: np.searchsorted(pairs, _NO_PAIR)])
        positions = np.zeros(len(pairs) + SPARE_POSITIONS, np.uint32)
        positions[: len(pairs)] = pairs
        np.right_shift(pairs, 32, out=pairs)
        starts = np.flatnonzero(np.concatenate([[True], pairs[1:] != pairs[:-1], [True]]))

        packed_codes = aligned_zeros((len(order) + SPARE_CODES, codes[0].shape[1]))
        packed_footers = aligned_zeros((len(order), footers[0].shape[1]), np.float32)
        first = 0
        for own_codes, own_footers in zip(codes, footers, strict=True):
            for at in range(0, len(own_footers), _AT_ONCE // 16):
                to = places[first : first + len(own_footers)][at : at + _AT_ONCE // 16]
                kept = np.flatnonzero(to >= 0)
                packed_codes[to[kept]] = own_codes[at + kept]
                packed_footers[to[kept]] = own_footers[at + kept]
            first += len(own_footers)
        names = pairs[starts[:-1]].astype(np.uint32)
        return cls(names, starts, positions, cell_starts, packed_codes, packed_footers)

    def __len__(self) -> int:
        return len(self.footers)

    @property
    def pair_count(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def postings(self) -> _native.Postings:
        """Raises ValueError if the tags are out of order."""
        return _native.Postings(self)

    @property
    def nbytes(self) -> int:
        arrays = self.names, self.starts, self.positions, self.cell_starts, self.codes, self.footers
        bitmaps = self.postings.nbytes if "postings" in vars(self) else 0
        return bitmaps + sum(array.nbytes for array in arrays)

    def uncoded(self) -> Self:
        codes, footers = no_codes(len(self))
        segment = replace(self, cell_starts=self.cell_starts[[0, -1]], codes=codes, footers=footers)
        _ = segment.postings  # so that they count in `nbytes`
        return segment

    def cells(self) -> Ids:
        """Of each position."""
        sizes = np.diff(self.cell_starts)
        return np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)

    def write_pairs(self, first: int, pairs: Pairs) -> None:
        """With the rows numbered from `first` on."""
        join_pairs(np.repeat(self.names, np.diff(self.starts)), self.positions[: len(pairs)], pairs)
        pairs += first


def no_codes(rows: int) -> tuple[Bytes, Floats]:
    return np.empty((rows + SPARE_CODES, 0), np.uint8), np.empty((rows, 0), np.float32)


def join_pairs(names: Ids, rows: Ids, pairs: Pairs) -> None:
    pairs[:] = names
    pairs <<= 32
    pairs |= rows


def _without_repeats(pairs: Pairs) -> Pairs:
    """In place. They ascend."""
    is_first, count = np.append(True, pairs[1:] != pairs[:-1]), 0
    for at in range(0, len(pairs), _AT_ONCE):
        firsts = pairs[at : at + _AT_ONCE][is_first[at : at + _AT_ONCE]]
        pairs[count : count + len(firsts)] = firsts
        count += len(firsts)
    return pairs[:count]
