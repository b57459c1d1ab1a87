"""The queries of a warm-up, which a run makes up from the base vectors."""

import numpy as np

from nearproof.data import VectorFile
from nearproof.data.sparse import SparseFile, SparseRows
from nearproof.data.vectors import Array

WARM_UP_QUERIES = 256


def warm_up_queries(base: VectorFile, like: Array, seed: int) -> Array:
    """Rows that cost about as much to search as the queries `like`, and tell nothing of them."""
    count, random = min(WARM_UP_QUERIES, len(like)), np.random.default_rng(seed)
    if isinstance(base, SparseFile):
        thinned: Array = _thinned(base, like.size / len(like), count, random)
        return thinned
    rows = base.take(random.integers(base.rows, size=2 * count))
    from_first = random.random((count, base.dim)) < 0.5
    return np.where(from_first, rows[:count], rows[count:]).astype(np.float32)


def _thinned(base: SparseFile, terms: float, count: int, random: np.random.Generator) -> SparseRows:
    """Each has some terms of a base vector, since those have many more than a query."""
    rows: SparseRows = base.take(random.integers(base.rows, size=count))
    is_kept = random.random(rows.nnz) < terms / base.values_per_row
    is_kept[rows.indptr[:-1][np.diff(rows.indptr) > 0]] = True
    rows.data *= is_kept * random.uniform(0.5, 1, rows.nnz)
    rows.eliminate_zeros()
    return rows
