"""The IVF lists, of 4-bit codes. pipeline/native/layout.h describes their bytes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearproof.index import _native
from nearproof.index.arrays import (
    Bytes,
    Floats,
    Ids,
    Longs,
    Steps,
    aligned_copy,
    aligned_empty,
    runs,
)
from nearproof.index.workers import ALONE, Workers

BLOCK_ROWS = 16
HEADER_BYTES = 12
"""For each vector: a bias, a scale and an id."""

NOWHERE = 2**32 - 1
"""The list, and the slot, of a row that is not to be coded."""
_BLOCKS_AT_ONCE = 1 << 14
_SCALE_OF_ONE = 0.67
"""The scale in the header of a code whose values have a mean square of 1."""


def entry_bytes(dim: int) -> int:
    return HEADER_BYTES + dim // 2


@dataclass(frozen=True)
class Lists:
    blocks: Bytes
    """Shape (blocks, 16 * entry_bytes(dim))."""
    starts: NDArray[np.int64]
    """The first block of each list, ascending from 0. A list's room ends where the next starts."""
    sizes: Ids

    @classmethod
    def with_room(cls, room: NDArray[np.int64], dim: int, workers: Workers = ALONE) -> Self:
        """Empty lists that can take `room[i]` vectors each."""
        counts = -(-room // BLOCK_ROWS)
        blocks = aligned_empty((int(counts.sum()), BLOCK_ROWS * entry_bytes(dim)))
        words = blocks.view(np.uint64)  # so that a thread's part is several huge pages
        workers.each_block(words.shape, lambda part: words[part].fill(0))
        return cls(blocks, np.cumsum(counts) - counts, np.zeros(len(room), np.uint32))

    @classmethod
    def single(cls, size: int, dim: int) -> Self:
        """One list, whose entries are yet to be written."""
        shape = -(-size // BLOCK_ROWS), BLOCK_ROWS * entry_bytes(dim)
        return cls(np.zeros(shape, np.uint8), np.zeros(1, np.int64), np.array([size], np.uint32))

    @property
    def arrays(self) -> tuple[Bytes, Longs, Ids]:
        return self.blocks, self.starts, self.sizes

    @property
    def dim(self) -> int:
        return 2 * (int(self.blocks.shape[1]) // BLOCK_ROWS - HEADER_BYTES)

    @property
    def room(self) -> NDArray[np.int64]:
        return BLOCK_ROWS * np.diff(self.starts, append=len(self.blocks))

    @property
    def biases(self) -> Floats:
        return self.blocks.view(np.float32)[:, :BLOCK_ROWS]

    @property
    def scales(self) -> Floats:
        return self.blocks.view(np.float32)[:, BLOCK_ROWS : 2 * BLOCK_ROWS]

    @property
    def ids(self) -> Ids:
        """Shape (blocks, 16), 0 in the slots that are free."""
        return self.blocks.view(np.uint32)[:, 2 * BLOCK_ROWS : 3 * BLOCK_ROWS]

    @property
    def words(self) -> Ids:
        """Shape (blocks, 16, words). A vector owns every 16th word of its header and its codes."""
        words = self.blocks.view(np.uint32)
        return words.reshape(len(words), -1, BLOCK_ROWS).swapaxes(1, 2)

    def owners(self, blocks: NDArray[np.int64]) -> NDArray[np.int64]:
        """The list of each of these blocks."""
        return np.searchsorted(self.starts, blocks, "right") - 1

    def slots(self, lists: Longs) -> Longs:
        """Of all the entries of these lists. A slot is `block * 16 + place`."""
        return runs(BLOCK_ROWS * self.starts[lists], self.sizes[lists].astype(np.int64))

    def squared_spreads(self) -> NDArray[np.float64]:
        """For each list, its vectors' mean squared distance from its centroid."""
        sums = np.zeros(len(self.sizes))
        for at in range(0, len(self.blocks), _BLOCKS_AT_ONCE):
            # A vector's scale tells the length of its residual.
            scales = self.scales[at : at + _BLOCKS_AT_ONCE]
            blocks = at + np.arange(len(scales))
            owners = self.owners(blocks)
            held = self.sizes[owners] - BLOCK_ROWS * (blocks - self.starts[owners])
            in_use = np.arange(BLOCK_ROWS) < held[:, None]
            squares = np.square(scales * in_use, dtype=np.float64).sum(1)
            sums += np.bincount(owners, squares * self.dim / _SCALE_OF_ONE**2, len(sums))
        return np.asarray(sums / self.sizes.clip(1))

    def with_room_for(self, arrivals: Ids) -> tuple[Self, Steps]:
        """A list that lacks room pushes the next ones on, as far as some have room to spare."""
        needed = (self.sizes + arrivals + (BLOCK_ROWS - 1)) // BLOCK_ROWS
        ends, held = self.starts + needed, len(self.blocks)
        cramped = np.count_nonzero(ends[:-1] > self.starts[1:]) + (ends[-1] > held)
        if not cramped and self.starts[0] == 0:
            return self, []
        packed = np.cumsum(needed, dtype=np.int64) - needed
        total = int(packed[-1] + needed[-1])
        if total + total // 48 > held:
            return self._spread(packed, total, None)
        spare = self.starts - packed
        spare[0] = 0
        starts = packed + np.maximum.accumulate(spare).clip(max=held - total)
        # Where rows keep arriving, ever more lists would have to be pushed.
        moved = np.count_nonzero(starts != self.starts)
        if moved > min((1 + cramped) * math.sqrt(len(starts)), len(starts) / 2):
            return self._spread(packed, total, self.blocks)
        return self._moved(self.blocks, starts)

    def trimmed(self) -> tuple[Self, Steps]:
        """In fewer blocks, if many are spare."""
        needed = (self.sizes + (BLOCK_ROWS - 1)) // BLOCK_ROWS
        total = int(needed.sum())
        if len(self.blocks) <= total + total // 5 + 4:
            return self, []
        return self._spread(np.cumsum(needed, dtype=np.int64) - needed, total, None)

    def _spread(self, packed: Longs, total: int, blocks: Bytes | None) -> tuple[Self, Steps]:
        """With the spare blocks shared out evenly."""
        if blocks is None:
            blocks = aligned_empty((total + total // 14 + 1, self.blocks.shape[1]))
        return self._moved(blocks, packed * len(blocks) // max(total, 1))

    def _moved(self, blocks: Bytes, starts: Longs) -> tuple[Self, Steps]:
        move = partial(_native.move_lists, *self.arrays, blocks, starts)
        return replace(self, blocks=blocks, starts=starts), [move]

    def copy(self) -> Self:
        return replace(self, blocks=aligned_copy(self.blocks))

    def rebiased(self, base: ArrayLike, by_id: NDArray[np.floating[Any]]) -> Self:
        """A copy in which a vector's bias is `base` and what `by_id` has for it."""
        lists = self.copy()
        lists.biases[:] = np.add(base, by_id.take(self.ids, mode="clip"))
        return lists

    def hiding(self, ids: NDArray[np.int64], workers: Workers) -> Self:
        """A view of these lists without some ids. It moves them to their lists' ends, in place."""

        def find(at: int) -> Longs:
            held = self.ids[at : at + _BLOCKS_AT_ONCE]
            return BLOCK_ROWS * at + np.flatnonzero(np.isin(held, ids))

        slots = np.concatenate(workers.map(find, range(0, len(self.blocks), _BLOCKS_AT_ONCE)))
        owners = self.owners(slots // BLOCK_ROWS)
        ends = (BLOCK_ROWS * self.starts + self.sizes)[owners]
        slots, owners, ends = (array[slots < ends] for array in (slots, owners, ends))
        targets = ends - (np.searchsorted(owners, owners, "right") - np.arange(len(owners)))
        leaving = np.divmod(np.setdiff1d(slots, targets), BLOCK_ROWS)
        arriving = np.divmod(np.setdiff1d(targets, slots), BLOCK_ROWS)
        words = self.words
        words[leaving], words[arriving] = words[arriving], words[leaving]
        hidden = np.bincount(owners, minlength=len(self.sizes)).astype(np.uint32)
        return replace(self, sizes=self.sizes - hidden)

    def claim(self, lists: Ids) -> None:
        """Replace each list number by a free slot in that list, which has to have the room."""
        for part in _parts(lists):
            slots = np.ascontiguousarray(part)
            _native.claim_slots(self.starts, self.sizes, slots)
            part[:] = slots


def tally(lists: Ids, count: int) -> NDArray[np.int64]:
    """How often each of `count` lists is named."""
    totals = np.zeros(count, np.int64)
    for part in _parts(lists):
        totals += counted(part, count)
    return totals


def counted(lists: NDArray[np.integer[Any]], count: int) -> Ids:
    """A `tally` of few enough to copy, in the type of the lists' sizes."""
    return np.bincount(np.minimum(lists, count).ravel(), minlength=count)[:count].astype(np.uint32)


def _parts(lists: Ids) -> Iterator[Ids]:
    """Views that are short enough to copy."""
    step = BLOCK_ROWS * _BLOCKS_AT_ONCE
    return (lists[start : start + step] for start in range(0, len(lists), step))
