"""Vectors with their languages, and pools of passages with labelled questions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nearproof.errors import InputError

Floats = NDArray[np.float32]
Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]


def unit(vectors: Floats) -> Floats:
    """The rows at unit length. A zero row stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(norms > 0, norms, 1), np.float32)


@dataclass(frozen=True)
class Vectors:
    values: Floats  # (n, d)
    languages: NDArray[np.str_]  # (n,)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Rows | Mask | slice) -> "Vectors":
        return Vectors(self.values[rows], self.languages[rows])

    @classmethod
    def join(cls, parts: Iterable["Vectors"]) -> Self:
        values, languages = zip(*((part.values, part.languages) for part in parts), strict=True)
        return cls(np.concatenate(values), np.concatenate(languages))


@dataclass(frozen=True)
class Pool:
    """Documents in mixed languages that are searched whole, and queries about them."""

    name: str
    documents: Vectors  # of two that tie, the earlier ranks first
    queries: Vectors
    relevant: Rows  # (queries, any): rows of `documents`, padded with -1

    def only(self, queries: Mask) -> Self:
        return replace(self, queries=self.queries[queries], relevant=self.relevant[queries])


def passage_folds(pools: Sequence[Pool], count: int) -> list[list[Mask]]:
    """For each of up to `count` folds, which queries of each pool it holds.

    Queries that share a relevant document share a fold. Otherwise a question's translation, or
    another question about its passage, would be fitted to and inflate its score.
    """
    passages, total = [], 0
    for pool in pools:
        queries, columns = np.nonzero(pool.relevant >= 0)
        links = (pool.relevant[queries, 0], pool.relevant[queries, columns])
        size = len(pool.documents)
        _, linked = connected_components(coo_array((np.ones(len(queries)), links), (size, size)))
        distinct, passage = np.unique(linked[pool.relevant[:, 0]], return_inverse=True)
        passages.append(passage + total)
        total += len(distinct)
    if total < 2:
        raise InputError(
            f"Cross-validation needs development queries about at least 2 passages, not {total}."
        )
    count = min(count, total)
    return [[passage % count == fold for passage in passages] for fold in range(count)]
