"""Means and covariances of unit-length vectors, and the linear algebra on them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from nearproof.align.frozen import Floats, unit

TINY = np.float32(1e-12)
Rows = NDArray[np.int64]


class Texts(Protocol):
    @property
    def values(self) -> Floats: ...
    @property
    def languages(self) -> NDArray[np.str_]: ...


class Labelled(Protocol):
    """A row of `relevant` lists the documents that answer a query, padded with -1."""

    @property
    def documents(self) -> Texts: ...
    @property
    def queries(self) -> Texts: ...
    @property
    def relevant(self) -> Rows: ...


@dataclass(frozen=True)
class Moments:
    mean: Floats
    covariance: Floats


def stream_moments(blocks: Iterable[tuple[str, Floats]]) -> dict[str, Moments]:
    """Each language's moments, from (language, vectors) blocks that are held one at a time."""
    counts: dict[str, int] = defaultdict(int)
    means: dict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros(1))
    scatters: dict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros(1))
    for code, block in blocks:
        # Chan's update. Embeddings lie in a narrow cone, where raw float32 sums would cancel.
        block = unit(block)
        mean = block.mean(axis=0, dtype=np.float64)
        block -= mean.astype(np.float32)
        step, share = mean - means[code], len(block) / (counts[code] + len(block))
        scatters[code] = scatters[code] + block.T @ block
        scatters[code] += np.outer(step, step * counts[code] * share)
        means[code] = means[code] + step * share
        counts[code] += len(block)
    return {
        code: Moments(means[code].astype(np.float32), (scatters[code] / count).astype(np.float32))
        for code, count in counts.items()
    }


def second_moment(vectors: Floats) -> Floats:
    return vectors.T @ vectors / np.float32(max(len(vectors), 1))


def with_ridge(matrix: Floats, ridge: float) -> Floats:
    return matrix + np.float32(ridge) * np.eye(len(matrix), dtype=np.float32)


def spectrum(covariance: Floats) -> tuple[Floats, Floats]:
    """The variances, ascending, and their directions as columns."""
    variances, directions = linalg.eigh(covariance, driver="evd")
    return np.maximum(variances, TINY), directions


def inverse_root(covariance: Floats) -> Floats:
    variances, directions = spectrum(covariance)
    return np.asarray(directions / np.sqrt(variances) @ directions.T, np.float32)


def group_sums(vectors: Floats, groups: Rows, count: int) -> Floats:
    sums = np.zeros((count, vectors.shape[1]), np.float32)
    np.add.at(sums, groups, vectors)
    return sums


def group_means(vectors: Floats, groups: Rows, priors: Floats) -> Floats:
    """Each group's mean with its prior as one more member, so that a group may be empty."""
    sizes = np.bincount(groups, minlength=len(priors)).astype(np.float32)[:, None]
    means: Floats = (group_sums(vectors, groups, len(priors)) + priors) / (sizes + 1)
    return means


class Corpus:
    """The documents of all pools, end to end, and what is known of them without labels."""

    def __init__(self, pools: Sequence[Labelled], texts: Mapping[str, Moments]) -> None:
        spoken = (part.languages for pool in pools for part in (pool.documents, pool.queries))
        self.texts = texts
        self.starts = np.cumsum([0, *(len(pool.documents.values) for pool in pools)])
        self.languages = np.unique(np.concatenate([*spoken, list(texts)]))
        self.vectors, self.language = self.joined([pool.documents for pool in pools])
        self.mean: Floats = self.vectors.mean(axis=0)
        priors = [texts[code].mean if code in texts else self.mean for code in self.languages]
        self.means = group_means(self.vectors, self.language, np.stack(priors))
        self.centred: Floats = self.vectors - self.means[self.language]

    def joined(self, parts: Sequence[Texts]) -> tuple[Floats, Rows]:
        """End to end and at unit length, with the number of each one's language."""
        values = np.concatenate([part.values for part in parts])
        return unit(values), np.concatenate([self.numbered(part) for part in parts])

    def numbered(self, vectors: Texts) -> Rows:
        """Each vector's position in `languages`."""
        return np.searchsorted(self.languages, vectors.languages)

    @cached_property
    def covariance(self) -> Floats:
        return second_moment(self.centred)

    @cached_property
    def variance(self) -> float:
        """The mean variance of a dimension: the scale of every ridge."""
        return float(max(np.trace(self.covariance) / len(self.covariance), TINY))

    def rescaled(self, covariance: Floats) -> Floats:
        """At the documents' total variance, so that weights mean the same for any encoder."""
        total = self.variance * len(covariance)
        return covariance * np.float32(total / max(np.trace(covariance), TINY))
