"""Cosine search in a pool, and the quality of its answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nearproof.kinds.multilingual.pools import Floats, Mask, Pool, Rows

QUERIES_PER_SCAN = 512


@dataclass(frozen=True)
class Ranking:
    """Each query's top k, best first. A query without an answer has rows of -1."""

    rows: Rows  # (queries, k)
    cosines: Floats  # (queries, k)

    @classmethod
    def unanswered(cls, queries: int, k: int) -> Self:
        return cls(np.full((queries, k), -1), np.full((queries, k), -np.inf, np.float32))

    @classmethod
    def join(cls, parts: Sequence["Ranking"]) -> Self:
        rows, cosines = zip(*((part.rows, part.cosines) for part in parts), strict=True)
        return cls(np.concatenate(rows), np.concatenate(cosines))

    def fill(self, queries: Mask | slice, answers: "Ranking") -> None:
        self.rows[queries], self.cosines[queries] = answers.rows, answers.cosines


def top_k(queries: Floats, documents: Floats, k: int) -> Ranking:
    """The k best of at least k unit-length documents, with ties going to the lower row."""
    ranking = Ranking.unanswered(len(queries), k)
    for start in range(0, len(queries), QUERIES_PER_SCAN):
        block = slice(start, start + QUERIES_PER_SCAN)
        cosines = queries[block] @ documents.T
        # A partition alone would break ties at rank k arbitrarily, so sort all that reach it.
        query, row = np.nonzero(cosines >= np.partition(cosines, -k)[:, -k, None])
        order = np.lexsort((row, -cosines[query, row], query))
        rows = row[order][np.searchsorted(query, np.arange(len(cosines)))[:, None] + np.arange(k)]
        ranking.fill(block, Ranking(rows, np.take_along_axis(cosines, rows, axis=1)))
    return ranking


def hits(rows: Rows, relevant: Rows) -> Mask:
    found: Mask = (rows >= 0) & (rows[:, :, None] == relevant[:, None, :]).any(axis=2)
    return found


def ndcg(rows: Rows, relevant: Rows) -> NDArray[np.float64]:
    """Each query's nDCG with binary gains, at the depth of `rows`."""
    k = rows.shape[1]
    discounts = 1 / np.log2(np.arange(k) + 2)
    ideal = np.cumsum(discounts)[np.minimum((relevant >= 0).sum(axis=1), k) - 1]
    scores: NDArray[np.float64] = hits(rows, relevant) @ discounts / ideal
    return scores


def ndcg_by_language(pool: Pool, ranking: Ranking) -> dict[str, float]:
    scores, languages = ndcg(ranking.rows, pool.relevant), pool.queries.languages
    return {code: scores[languages == code].mean().item() for code in np.unique(languages).tolist()}


def quality(pools: Sequence[Pool], rankings: Sequence[Ranking]) -> float:
    """nDCG averaged within each language, then within each pool that has queries, then overall."""
    return fmean(
        fmean(ndcg_by_language(pool, ranking).values())
        for pool, ranking in zip(pools, rankings, strict=True)
        if len(pool.queries)
    )
