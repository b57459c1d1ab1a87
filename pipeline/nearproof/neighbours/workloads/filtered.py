"""The nearest of those rows that have all of a query's tags."""

import numpy as np

from nearproof.data import Dataset, VectorFile
from nearproof.data.sparse import SparseRows, sparse_rows
from nearproof.data.vectors import Array
from nearproof.neighbours.workloads.dense import Dense

_TAGS = "tags"


class Filtered(Dense):
    starter, entry_of = "filtered", "bigann-filter"
    mounts = (_TAGS,)

    def files(self, data: Dataset) -> dict[str, VectorFile]:
        return dict(data.beside_rows)

    def warm_up(self, data: Dataset, seed: int) -> tuple[Array, ...]:
        """Each query asks for one or two of some row's tags."""
        (queries,), random = super().warm_up(data, seed), np.random.default_rng([seed, 1])
        rows: SparseRows = data.beside_rows[_TAGS].take(
            random.integers(data.base.rows, size=len(queries))
        )
        chosen = [
            np.sort(random.permutation(tags)[: random.integers(1, 3)])
            for tags in np.split(rows.indices, rows.indptr[1:-1])
        ]
        ends = np.cumsum([0, *map(len, chosen)])
        return queries, sparse_rows(np.ones(ends[-1]), np.concatenate(chosen), ends, rows.shape[1])

    def count_off_filter(self, data: Dataset, ids: Array) -> int:
        """Reads the tags only of the rows that the truth does not list."""
        is_unlisted = [(column[:, None] != data.truth.ids).all(axis=1) for column in ids.T]
        queries, columns = np.nonzero(np.column_stack(is_unlisted) & (ids >= 0))
        if not len(queries):
            return 0
        rows, places = np.unique(ids[queries, columns], return_inverse=True)
        found: SparseRows = data.beside_rows[_TAGS].take(rows)
        wanted: SparseRows = data.beside_queries[0][queries]
        shared = wanted.multiply(found[places])
        return int((np.diff(shared.indptr) < np.diff(wanted.indptr)).sum())


WORKLOAD = Filtered()
