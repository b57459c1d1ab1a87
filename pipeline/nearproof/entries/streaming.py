"""Our entry to a stream of changes and searches, where recall ranks and time is only a limit."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from nearproof.entries.ours import Entry
from nearproof.entries.pacing import Pace
from nearproof.index.arrays import Floats, Longs, Vectors
from nearproof.neighbours.guest.context import Context

_RECALL = 0.99
_SHARE_OF_VECTORS = 0.4
"""Of the memory. The rest is for their codes, the index's upkeep and the rows of a step."""
_VALUES_AT_ONCE = 1 << 27
"""One step may bring half of the memory, which leaves no room for a copy of it."""


class StreamEntry:
    """It rounds float32 rows to float16 if it has no room for them."""

    def __init__(self, dim: int, context: Context, kernel: str | None = None) -> None:
        stream = context.stream
        assert stream
        self._pace = Pace(stream, dim, context.threads)
        self._entry = Entry(dim, replace(context, recall_gate=_RECALL), kernel=kernel)
        fits = 4 * stream.max_pts * dim <= _SHARE_OF_VECTORS * context.memory_bytes
        self._rounds = np.dtype(stream.dtype).itemsize >= 4 and not fits
        self._exponent: int | None = None

    def insert(self, xb: Vectors, ids: Longs) -> None:
        step = _VALUES_AT_ONCE // xb.shape[1]
        for start in range(0, len(ids), step):
            rows = xb[start : start + step]
            rows = self._scaled(rows, np.float16) if self._rounds else rows
            self._entry.index.add(rows, ids[start : start + step])
        self._pace.changed(len(ids))

    def replace(self, xb: Vectors, ids: Longs) -> None:
        self.insert(xb, ids)
        self._pace.changed(len(ids))

    def delete(self, ids: Longs) -> None:
        self._entry.index.remove(ids)
        self._pace.changed(len(ids))

    def search(self, xq: Floats, k: int) -> tuple[None, Longs]:
        xq, ids = self._scaled(xq, np.float32) if self._exponent else xq, np.full((len(xq), k), -1)
        for part, effort in self._pace.parts(len(xq), len(self._entry.index)):
            ids[part] = self._entry.search(xq[part], k, effort)[1]
        return None, ids

    def _scaled(self, vectors: Vectors, dtype: DTypeLike) -> Vectors:
        """So that the first rows lie in the middle of float16's range."""
        if self._exponent is None and vectors.any():
            self._exponent = -int(np.frexp(max(vectors.max(), -vectors.min()))[1])
        return np.asarray(
            np.ldexp(vectors, self._exponent or 0, out=np.empty(vectors.shape, dtype))
        )
