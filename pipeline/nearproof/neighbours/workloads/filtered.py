"""The nearest of those rows that have all of a query's tags."""

from pathlib import Path
from typing import Any

import numpy as np

from nearproof.data import Dataset
from nearproof.data.bigann import SUFFIXES, write_bin
from nearproof.data.filtered import load_filtered
from nearproof.data.sparse import SparseFile, SparseRows, sparse_rows, write_csr
from nearproof.data.tags import lacks_tags
from nearproof.data.vectors import Array, spread
from nearproof.neighbours.workloads.dense import Dense

_TAGS = "tags"
_SAMPLE_ROWS, _QUERIES_AT_ONCE = 20_000, 512


class Filtered(Dense):
    starter, entry_of = "filtered", "bigann-filter"
    mounts = (_TAGS,)

    def load(self, *sources: str | None, **more: Any) -> Dataset:
        return load_filtered(str(sources[0]), *sources[1:], **more)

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
        tags = data.beside_rows[_TAGS]
        assert isinstance(tags, SparseFile)
        return int(lacks_tags(tags, data.beside_queries[0], ids).sum())

    def matching_shares(self, data: Dataset) -> Array:
        sample: SparseRows = data.beside_rows[_TAGS].take(spread(data.base.rows, _SAMPLE_ROWS))
        by_tag: SparseRows = sample.astype(bool).astype(np.int32).T.tocsr()
        counts = []
        for start in range(0, len(data.queries), _QUERIES_AT_ONCE):
            wanted: SparseRows = data.beside_queries[0][start : start + _QUERIES_AT_ONCE]
            shared, needed = wanted.astype(bool).astype(np.int32) @ by_tag, np.diff(wanted.indptr)
            shared.data = shared.data == np.repeat(needed, np.diff(shared.indptr))
            counts.append(np.where(needed, shared.sum(axis=1), len(sample)))
        return np.asarray(np.concatenate(counts) / len(sample))

    def write_first_rows(self, data: Dataset, rows: int, folder: Path) -> Path:
        tags = {"query": data.beside_queries[0], "base": data.beside_rows[_TAGS].block(0, rows)}
        suffixes = {dtype: suffix for suffix, dtype in SUFFIXES.items()}
        for name, matrix in {"query": data.queries, "base": data.base.block(0, rows)}.items():
            write_bin(folder / f"{name}{suffixes[matrix.dtype.name]}", data.base.dim, [matrix])
            each: SparseRows = tags[name]
            write_csr(folder / f"{name}.metadata.spmat", each.shape, each.nnz, [each])
        return folder


WORKLOAD = Filtered()
