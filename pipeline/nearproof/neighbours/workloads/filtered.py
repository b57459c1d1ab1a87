"""The nearest of those rows that have all of a query's tags."""

from pathlib import Path
from typing import Any

import numpy as np

from nearproof.data import Dataset
from nearproof.data.bigann import SUFFIXES, write_bin
from nearproof.data.filtered import count_matches, load_filtered
from nearproof.data.sparse import SparseFile, SparseRows, sparse_rows, write_csr
from nearproof.data.tags import lacks_tags
from nearproof.data.vectors import Array, spread
from nearproof.neighbours.workloads.dense import Dense

_TAGS = "tags"
_SAMPLE_ROWS = 20_000
_WARM_UP_ROWS, _WARM_UP_DRAWS = 500_000, 2_000


class Filtered(Dense):
    starter, entry_of = "filtered", "bigann-filter"
    mounts = (_TAGS,)

    def load(self, *sources: str | None, **more: Any) -> Dataset:
        return load_filtered(str(sources[0]), *sources[1:], **more)

    def warm_up(self, data: Dataset, seed: int) -> tuple[Array, ...]:
        """Each query asks for one or two of some row's tags, and over k rows have them. An entry
        may count on both, where the real queries are like that."""
        (queries,), random = super().warm_up(data, seed), np.random.default_rng([seed, 1])
        tags: SparseRows = data.beside_rows[_TAGS].block(0, _WARM_UP_ROWS)
        tagged = np.flatnonzero(np.diff(tags.indptr))
        rows = tags[random.choice(tagged if len(tagged) else [0], _WARM_UP_DRAWS)]
        chosen = [
            np.sort(random.permutation(own)[: random.integers(1, 3)])
            for own in np.split(rows.indices, rows.indptr[1:-1])
        ]
        ends = np.cumsum([0, *map(len, chosen)])
        asked = sparse_rows(np.ones(ends[-1]), np.concatenate(chosen), ends, rows.shape[1])
        return queries, asked[_matched_by(data.k + 1, tags, asked, len(queries))]

    def count_off_filter(self, data: Dataset, ids: Array) -> int:
        tags = data.beside_rows[_TAGS]
        assert isinstance(tags, SparseFile)
        return int(lacks_tags(tags, data.beside_queries[0], ids).sum())

    def matching_shares(self, data: Dataset) -> Array:
        sample: SparseRows = data.beside_rows[_TAGS].take(spread(data.base.rows, _SAMPLE_ROWS))
        return count_matches(sample, data.beside_queries[0]) / len(sample)

    def write_first_rows(self, data: Dataset, rows: int, folder: Path) -> Path:
        """A query that too few of them match gives way to another, or none could reach a gate."""
        tags = {"base": data.beside_rows[_TAGS].block(0, rows)}
        numbers = _matched_by(data.k, tags["base"], data.beside_queries[0], data.query_count)
        queries, tags["query"] = data.batch(numbers)
        suffixes = {dtype: suffix for suffix, dtype in SUFFIXES.items()}
        for name, matrix in {"query": queries, "base": data.base.block(0, rows)}.items():
            write_bin(folder / f"{name}{suffixes[matrix.dtype.name]}", data.base.dim, [matrix])
            each: SparseRows = tags[name]
            write_csr(folder / f"{name}.metadata.spmat", each.shape, each.nnz, [each])
        return folder


def _matched_by(least: int, tags: SparseRows, asked: SparseRows, count: int) -> Array:
    """`count` numbers of queries that so many rows match, or else that the most rows do."""
    matches = count_matches(tags, asked)
    return np.resize(np.flatnonzero(matches >= min(least, matches.max())), count)


WORKLOAD = Filtered()
