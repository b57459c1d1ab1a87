"""The rows with the largest dot product, where rows and queries are sparse."""

import numpy as np

from nearproof.data.sparse import SparseRows
from nearproof.data.vectors import Array, VectorFile
from nearproof.neighbours.workloads import Workload


class Sparse(Workload):
    is_sparse = True
    starter, entry_of, plain_entry = "sparse", "sisap26-task3", "sparse-exact"

    def _from_base(
        self, base: VectorFile, like: Array, count: int, random: np.random.Generator
    ) -> SparseRows:
        """Each has some terms of a base vector, since those have many more than a query."""
        rows: SparseRows = base.take(random.integers(base.rows, size=count))
        is_kept = random.random(rows.nnz) < like.size / len(like) / base.values_per_row
        is_kept[rows.indptr[:-1][np.diff(rows.indptr) > 0]] = True
        rows.data *= is_kept * random.uniform(0.5, 1, rows.nnz)
        rows.eliminate_zeros()
        return rows


WORKLOAD = Sparse()
