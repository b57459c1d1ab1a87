"""Exact nearest neighbours, in one pass over a file of any size and in bounded memory.

A float32 matrix product finds the rows that could be among a query's nearest, allowing for its
own rounding. Only those get a float64 distance, so the order is that of exact arithmetic to about
15 digits, whatever the BLAS, and ties go to the lower id. faiss promises neither.
"""

import numpy as np

from nearproof.data.checkpoint import Checkpoint
from nearproof.data.sparse import SparseRows, is_sparse
from nearproof.data.vectors import Array, Metric, Rows, VectorFile, block_rows, paired_distances
from nearproof.progress import Progress, silent

MEMORY_BYTES = 512 << 20
_QUERIES_AT_ONCE = 256
_WORST_BYTES_PER_PAIR = 96  # When every row of a block is a candidate for every query.


def exact_neighbours(
    base: Rows,
    queries: Array,
    width: int,
    metric: Metric,
    *,
    memory_bytes: int = MEMORY_BYTES,
    progress: Progress = silent,
    checkpoint: Checkpoint | None = None,
) -> tuple[Array, Array]:
    """Returns (ids from 0, distances), both (queries, width), nearest first.

    `memory_bytes` bounds the working memory, beside the queries and the result.
    """
    shape = (len(queries), width)
    done, ids, distances = (
        checkpoint.resume()
        if checkpoint
        else (0, np.full(shape, -1, np.int64), np.full(shape, np.inf))
    )
    step = rows_at_once(base, memory_bytes)
    for start in range(done, base.rows, step):
        block = base.block(start, start + step)
        improve(ids, distances, queries, block, np.arange(start, start + len(block)), metric)
        if checkpoint:
            checkpoint.reached(start + len(block), ids, distances)
        progress("Computing ground truth", start + len(block), base.rows)
    return ids, distances


def rows_at_once(base: Rows, memory_bytes: int) -> int:
    row_bytes = _QUERIES_AT_ONCE * _WORST_BYTES_PER_PAIR + 24 * base.values_per_row
    return max(1, memory_bytes // row_bytes)


def improve(
    ids: Array, distances: Array, queries: Array, block: Array, block_ids: Array, metric: Metric
) -> None:
    """Takes a block of rows into the queries' lists, in place. Ids must ascend over all calls."""
    block = block.astype(np.promote_types(block.dtype, np.float32), copy=False)
    screen = _SparseScreen(block) if is_sparse(block) else _Screen(block, metric)
    for first in range(0, len(queries), _QUERIES_AT_ONCE):
        part = slice(first, first + _QUERIES_AT_ONCE)
        owners, rows, found = screen.measured(queries[part], distances[part, -1], ids.shape[1])
        _merge(ids[part], distances[part], owners, block_ids[rows], found)


def resumable_neighbours(
    base: VectorFile, queries: Array, width: int, metric: Metric, *, progress: Progress = silent
) -> tuple[Array, Array]:
    """As `exact_neighbours`, but carries on where an interrupted call left off."""
    checkpoint = Checkpoint(base, queries, width, metric)
    found = exact_neighbours(base, queries, width, metric, progress=progress, checkpoint=checkpoint)
    checkpoint.discard()
    return found


class _Screen:
    """A block of rows, set up so that one product ranks them, lower being nearer."""

    def __init__(self, block: Array, metric: Metric) -> None:
        self.block, self.metric, self.is_l2 = block, metric, metric == "l2"
        # Far from the origin, |x|² - 2 q·x would cancel away its digits.
        self.centre = block.mean(axis=0) if self.is_l2 else np.float32(0)
        self.rows = (block - self.centre).astype(np.float32, copy=False)
        self.squares = np.einsum("ij,ij->i", self.rows, self.rows)
        terms, float32 = block.shape[1] + 8, np.finfo(np.float32)
        self.rounding = terms * float(float32.eps)
        self.underflow = 4 * terms * float(float32.smallest_normal)
        self.longest = np.sqrt(float(self.squares.max()) + self.underflow)

    def measured(self, queries: Array, limits: Array, width: int) -> tuple[Array, ...]:
        """The `candidates`, and their distances."""
        owners, rows = self.candidates(queries, limits, width)
        return owners, rows, _measure(queries, owners, self.block, rows, self.metric)

    def candidates(self, queries: Array, limits: Array, width: int) -> tuple[Array, ...]:
        """The (query, row) pairs that may be within `limits` and among the `width` nearest."""
        queries = (queries - self.centre).astype(np.float32, copy=False)
        squares = np.einsum("ij,ij->i", queries, queries, dtype=np.float64)
        if self.is_l2:
            scores = (-2 * queries) @ self.rows.T
            scores += self.squares
            bounds, error = limits**2 - squares, (np.sqrt(squares) + self.longest) ** 2
        else:
            scores = -queries @ self.rows.T
            bounds, error = limits - 1, np.sqrt(squares) * self.longest
        error = error * self.rounding + self.underflow
        if np.isinf(limits).any() and len(self.rows) >= width:
            bounds = np.partition(scores, width - 1, axis=1)[:, width - 1] + error
        within = scores <= (bounds + error).astype(np.float32)[:, None]
        return np.divmod(np.flatnonzero(within), len(self.rows))


class _SparseScreen:
    """A block as inverted lists. So few products are needed that all are taken in float64."""

    def __init__(self, block: SparseRows) -> None:
        self.lists = block.astype(float).T.tocsr()

    def measured(self, queries: SparseRows, limits: Array, width: int) -> tuple[Array, ...]:
        distances = 1 - (queries.astype(float) @ self.lists).toarray()
        within = distances < limits[:, None]
        if np.isinf(limits[0]) and distances.shape[1] >= width:
            within &= distances <= np.partition(distances, width - 1, axis=1)[:, width - 1, None]
        owners, rows = np.nonzero(within)
        return owners, rows, distances[owners, rows]


def _measure(queries: Array, owners: Array, block: Array, rows: Array, metric: Metric) -> Array:
    found = np.empty(len(rows))
    step = min(len(block), block_rows(block.shape[1]), 512)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        found[part] = paired_distances(queries[owners[part]], block[rows[part]], metric)
    return found


def _merge(ids: Array, distances: Array, owners: Array, new_ids: Array, found: Array) -> None:
    """Updates the lists in place. New ids are the higher, so a stable sort settles ties."""
    nearer = found < distances[owners, -1]
    touched, width = np.unique(owners[nearer]), ids.shape[1]
    owners = np.concatenate([np.repeat(touched, width), owners[nearer]])
    all_ids = np.concatenate([ids[touched].ravel(), new_ids[nearer]])
    all_distances = np.concatenate([distances[touched].ravel(), found[nearer]])
    order = np.lexsort((all_distances, owners))
    kept = order[np.searchsorted(owners[order], touched)[:, None] + np.arange(width)]
    ids[touched], distances[touched] = all_ids[kept], all_distances[kept]
