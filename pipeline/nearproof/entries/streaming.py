"""Our entry to a stream of changes and searches, where recall ranks and time is only a limit."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nearproof.entries.ours import Entry
from nearproof.entries.pacing import Pace
from nearproof.index.arrays import Floats, Longs, Vectors
from nearproof.neighbours.guest.context import Context


class StreamEntry:
    def __init__(self, dim: int, context: Context, kernel: str | None = None) -> None:
        assert context.stream
        self._pace = Pace(context.stream, dim, context.threads)
        self._entry = Entry(dim, replace(context, recall_gate=0.99), kernel=kernel)
        # The other half of the memory is for the codes, and for the rows of a step.
        itemsize = np.dtype(context.stream.dtype).itemsize
        self._halves = context.stream.max_pts * dim * itemsize > context.memory_bytes / 2

    def insert(self, xb: Vectors, ids: Longs) -> None:
        self._entry.index.add(xb.astype(np.float16) if self._halves else xb, ids)
        self._pace.changed(len(ids))

    def replace(self, xb: Vectors, ids: Longs) -> None:
        self.insert(xb, ids)
        self._pace.changed(len(ids))

    def delete(self, ids: Longs) -> None:
        self._entry.index.remove(ids)
        self._pace.changed(len(ids))

    def search(self, xq: Floats, k: int) -> tuple[Floats, NDArray[np.int64]]:
        distances, ids = np.full((len(xq), k), math.inf, np.float32), np.full((len(xq), k), -1)
        for part, effort in self._pace.parts(len(xq), len(self._entry.index)):
            distances[part], ids[part] = self._entry.search(xq[part], k, effort)
        return distances, ids
