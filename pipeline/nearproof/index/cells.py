"""The coarse cells and the codes of tagged rows. pipeline/native/cells.h explains them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearproof.index import _native
from nearproof.index.arrays import (
    Bytes,
    Floats,
    Ids,
    Vectors,
    aligned_zeros,
    round_up,
    squared_norms,
)
from nearproof.index.config import IndexConfig, Metric
from nearproof.index.lazy import cached_property
from nearproof.index.workers import Workers, block_bytes

Reader = Callable[[Ids], Vectors]
"""Gives the original vectors of these rows."""

CODING = "Encoding tagged vectors"
_FOOTER_BYTES = 8
_SAMPLE_PER_CELL = 40
_ROUNDS = 8


def cell_count(rows: int) -> int:
    """A query ranks all the cells and scans a few, so the two costs balance at the root."""
    return round_up(math.isqrt(rows) + 1, 16)


def code_bytes(dim: int) -> int:
    return round_up(dim, 8) // 2


def coding_bytes(rows: int, dim: int, trains: bool) -> int:
    """The most that one thread takes. The codes are held twice while they are put in order."""
    sample = min(rows, _SAMPLE_PER_CELL * cell_count(rows)) if trains else 0
    held = max(2 * rows * (code_bytes(dim) + _FOOTER_BYTES), 3 * 4 * round_up(dim, 8) * sample)
    return held + block_bytes(rows, dim)


@dataclass(frozen=True)
class Cells:
    metric: Metric
    dim: int
    mean: Floats
    centroids: Floats
    """Less the mean."""
    squared_spreads: Floats
    stray_limits: Floats
    """Under the dot product, a row that is further from the centroid, squared, is a *stray*. It may
    be any query's best, so it goes to the first cell, which all of them visit."""

    @classmethod
    def trained(cls, rows: Ids, read: Reader, config: IndexConfig, workers: Workers) -> Self:
        rng, count = np.random.default_rng([config.seed, 2]), cell_count(len(rows))
        numbers = np.sort(rng.choice(rows, min(len(rows), _SAMPLE_PER_CELL * count), replace=False))
        sample = read(numbers).astype(np.float32, order="C", copy=False)
        centroids = np.zeros((count, round_up(config.dim, 8)), np.float32)
        spreads = np.zeros(count, np.float32)
        origin = cls(
            config.metric, config.dim, centroids[0].copy(), centroids[:16], spreads, spreads
        )
        centred = origin._assigned(sample, workers.kernel)[0]
        # Unlike the mean, a single wild row cannot move it.
        middle = np.median(centred[:: 1 + len(centred) // 1000], axis=0)
        centred -= middle
        centroids = centred[rng.choice(len(centred), count, replace=len(centred) < count)]
        nearest, squares = np.empty(len(sample), np.uint32), np.empty(len(sample), np.float32)
        for _ in range(_ROUNDS):
            cells = replace(origin, mean=middle, centroids=centroids)

            def assign(block: slice, cells: Cells = cells) -> None:
                _, nearest[block], squares[block] = cells._assigned(sample[block], workers.kernel)

            workers.each_block(sample.shape, assign)
            sizes, centroids = np.bincount(nearest, minlength=count), centroids.copy()
            members = np.split(np.argsort(nearest, kind="stable"), np.cumsum(sizes))
            for cell in np.flatnonzero(sizes):
                centroids[cell] = centred[members[cell]].mean(0)
            spreads = (np.bincount(nearest, squares, count) / sizes.clip(1)).astype(np.float32)
        limits = np.full(count, np.inf, np.float32)
        if config.metric == "ip":  # a cell's worth of the furthest, and as many for their own cells
            ratios = squares / np.maximum(spreads[nearest], np.finfo(np.float32).tiny)
            furthest, ratio = np.quantile([squares, ratios], 1 - 1 / count, axis=1)
            limits[:] = np.minimum(furthest, ratio * spreads)
        return cls(config.metric, config.dim, middle, centroids, spreads, limits)

    @cached_property
    def coder(self) -> _native.Cells:
        return _native.Cells(self.metric, self.dim, self.mean, self.centroids)

    @cached_property
    def bias(self) -> Floats:
        """Added to -2 q.c, it ranks a cell by its nearer rows and not by its centroid."""
        squares = squared_norms(self.centroids)
        if self.metric != "ip":
            return np.asarray(squares + self.squared_spreads / 2, np.float32)
        # Along a query, a row that is two standard deviations beyond its centroid.
        bias = -4 * np.sqrt(self.squared_spreads / self.dim)
        bias[0] = bias.min() - 4 * np.sqrt(squares.max())  # no product makes up for this
        return np.asarray(bias, np.float32)

    @property
    def nbytes(self) -> int:
        """The engine holds the centroids too, in floats and in bytes."""
        return self.centroids.nbytes * 9 // 4

    def coded(self, rows: Ids, read: Reader, workers: Workers) -> tuple[Ids, Bytes, Floats]:
        """Each row's cell, code and footer."""
        cells, footers = np.empty(len(rows), np.uint32), np.empty((len(rows), 2), np.float32)
        codes, coder = aligned_zeros((len(rows), code_bytes(self.dim))), self.coder

        def encode(block: slice) -> None:
            vectors = read(rows[block]).astype(np.float32, order="C", copy=False)
            centred, nearest, squares = self._assigned(vectors, workers.kernel)
            nearest[squares > self.stray_limits[nearest]] = 0
            cells[block] = nearest
            coder.encode(workers.kernel, centred, nearest, codes[block], footers[block])

        workers.each_block((len(rows), self.dim), encode, CODING)
        return cells, codes, footers

    def _assigned(self, rows: Floats, kernel: str) -> tuple[Floats, Ids, Floats]:
        centred = np.empty((len(rows), len(self.mean)), np.float32)
        nearest, squares = np.empty(len(rows), np.uint32), np.empty(len(rows), np.float32)
        self.coder.assign(kernel, rows, centred, nearest, squares)
        return centred, nearest, squares
