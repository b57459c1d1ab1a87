"""The queries that a run makes up, for dense and for sparse rows.

What else differs lies with the file: `data/sparse.py` reads and hands over, `data/exact.py` ranks.
"""

from typing import Protocol

import numpy as np

from nearproof.data import Dataset, VectorFile
from nearproof.data.sparse import SparseFile, SparseRows
from nearproof.data.vectors import Array

_NUDGE = 0.002
"""How far a query is moved, as a share of its distance to its k-th neighbour or of each weight."""


class QuerySpace(Protocol):
    def warm_up(
        self, base: VectorFile, like: Array, count: int, random: np.random.Generator
    ) -> Array:
        """Rows that cost about as much to search as the queries `like`, and are new."""

    def nudged(self, data: Dataset, random: np.random.Generator) -> Array:
        """New bytes in every query, and all but the same neighbours."""


class _Dense:
    def warm_up(
        self, base: VectorFile, like: Array, count: int, random: np.random.Generator
    ) -> Array:
        """Each takes its coordinates from two base vectors."""
        rows = base.take(random.integers(base.rows, size=2 * count))
        from_first = random.random((count, base.dim)) < 0.5
        return np.where(from_first, rows[:count], rows[count:]).astype(np.float32)

    def nudged(self, data: Dataset, random: np.random.Generator) -> Array:
        queries, reach = data.queries, data.truth.distances[:, data.k - 1 : data.k]
        if data.metric == "ip":
            lengths = np.linalg.norm(queries, axis=1, keepdims=True)
            reach = lengths * np.sqrt(np.minimum(1, 2 * np.abs(reach)))
        steps = random.random(queries.shape, np.float32)
        steps *= _NUDGE * reach * np.sqrt(3 / queries.shape[1])
        # Away from zero, so that an index which truncates whole-numbered queries loses nothing.
        steps += np.nextafter(np.abs(queries), np.float32(np.inf))
        return np.asarray(np.copysign(steps, queries, out=steps))


class _Sparse:
    def warm_up(
        self, base: VectorFile, like: Array, count: int, random: np.random.Generator
    ) -> SparseRows:
        """Each has some terms of a base vector, since those have many more than a query."""
        rows: SparseRows = base.take(random.integers(base.rows, size=count))
        is_kept = random.random(rows.nnz) < like.size / len(like) / base.values_per_row
        is_kept[rows.indptr[:-1][np.diff(rows.indptr) > 0]] = True
        rows.data *= is_kept * random.uniform(0.5, 1, rows.nnz)
        rows.eliminate_zeros()
        return rows

    def nudged(self, data: Dataset, random: np.random.Generator) -> SparseRows:
        queries: SparseRows = data.queries.copy()
        queries.data *= 1 + _NUDGE * random.uniform(0.1, 1, queries.nnz)
        return queries


def space_of(base: VectorFile) -> QuerySpace:
    return _Sparse() if isinstance(base, SparseFile) else _Dense()
