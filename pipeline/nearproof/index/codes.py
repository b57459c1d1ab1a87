"""The coded vectors of an index, and how rows get there: in two passes, a block at a time."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nearproof.index import _native
from nearproof.index.arrays import Bytes, Ids, Vectors
from nearproof.index.lists import Lists, tally
from nearproof.index.originals import Originals, appended
from nearproof.index.projection import Projection
from nearproof.index.routing import Routing
from nearproof.index.workers import Workers

ASSIGNING, ENCODING = "Assigning vectors to lists", "Encoding vectors"
_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Codes:
    dim: int
    rows: int
    assignments: int
    """The number of lists that each vector is in: 2 with SOAR."""
    projection: Projection
    routing: Routing
    lists: Lists
    tails: Bytes
    """Shape (at least `rows`, bytes), where bytes may be 0."""

    def extended(
        self, more: Vectors, workers: Workers, last: NDArray[np.int64] = _NO_ROWS
    ) -> tuple[Self, Lists]:
        """These codes with more rows, and a view of the new lists without the sorted rows `last`.

        What `self` holds stays as it is, whether or not this succeeds.
        """
        slots = self._assign(more, workers)
        lists = self.lists.grown_by(tally(slots, len(self.lists.sizes)))
        lists = replace(lists, sizes=lists.sizes.copy())
        for before, after in pairwise([-1, *last, len(more)]):
            lists.claim(slots[before + 1 : after])
        without_last = replace(lists, sizes=lists.sizes.copy())
        last_slots = slots[last]
        lists.claim(last_slots)
        slots[last] = last_slots

        tails = appended(self.tails, self.rows, len(more), self.tails.dtype)
        grown = replace(self, rows=self.rows + len(more), lists=lists, tails=tails)
        grown._encode(more, self.rows, slots, workers)
        return grown, without_last

    def engine(self, kernel: str, originals: Originals | None) -> _native.Engine:
        engine = _native.Engine(
            kernel, self.projection, self.assignments, self.routing.levels, self.lists, self.tails
        )
        if originals:
            originals.attach(engine)
        return engine

    def _assign(self, rows: Vectors, workers: Workers) -> Ids:
        lists = np.empty((len(rows), self.assignments), np.uint32)

        def assign(block: slice) -> None:
            heads = self.projection.heads(rows[block], range(len(rows))[block], workers.kernel)
            lists[block] = self.routing.assign(heads, workers.kernel, self.assignments)

        workers.each_block(rows.shape, assign, ASSIGNING)
        return lists

    def _encode(self, rows: Vectors, first_id: int, slots: Ids, workers: Workers) -> None:
        kernel, centroids, projection = workers.kernel, self.routing.centroids, self.projection

        def encode(block: slice) -> None:
            numbers = range(len(rows))[block]
            heads, offsets, tails, tail_offsets = projection.split(rows[block], numbers, kernel)
            ids = np.arange(first_id + block.start, first_id + block.stop, dtype=np.uint32)
            for copy in np.ascontiguousarray(slots[block].T):
                _native.encode(kernel, self.lists, centroids, heads, offsets, ids, copy)
            if tails.size:
                _native.encode_tails(kernel, self.tails, tails, tail_offsets, int(ids[0]))

        workers.each_block(rows.shape, encode, ENCODING)
