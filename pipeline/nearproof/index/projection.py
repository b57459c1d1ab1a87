"""The principal axes of the data: a head that is scanned, and a tail that refines."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nearproof.index import _native
from nearproof.index.arrays import (
    DTYPES,
    Bytes,
    Doubles,
    Floats,
    RowNumbers,
    Vectors,
    aligned_zeros,
    is_readable,
    round_up,
    squared_norms,
)
from nearproof.index.config import Metric
from nearproof.index.geometry import BY_DISTANCE, Geometry, geometry_of
from nearproof.index.inputs import LARGEST_NORM, require_finite
from nearproof.index.lazy import cached_property
from nearproof.index.lists import BLOCK_ROWS, HEADER_BYTES
from nearproof.index.workers import Workers, blocks_of, small_blocks_of

_OUTLIER_FACTOR = 3
_USUAL_SHARE = 0.97
_QUERIES_TOGETHER = 8


@dataclass(frozen=True)
class CentredSpace:
    """Where the rows lie before they are projected."""

    dim: int
    mean: Floats
    radius: float
    """0 for L2."""
    _: KW_ONLY
    normalises: bool = False
    """Whether each row is made a unit vector first, for the cosine."""
    geometry: Geometry = BY_DISTANCE
    outlier_length: float = math.inf
    """A row further than this from the mean is unlike those that the axes were fitted to."""


def read_sample(rows: Vectors, numbers: NDArray[np.int64], workers: Workers) -> Floats:
    sample = np.empty((len(numbers), rows.shape[1]), np.float32)

    def read(block: slice) -> None:
        sample[block] = require_finite(rows[numbers[block]], "vectors", numbers[block])

    workers.map(read, small_blocks_of(*sample.shape))
    return sample


def centre_sample(sample: Floats, metric: Metric, workers: Workers) -> tuple[CentredSpace, Floats]:
    """The space that suits the sample, and the sample in it.

    Outliers are left out: a single one can move the mean, the axes and the radius at will.
    """
    dim = sample.shape[1]
    centred = np.zeros((len(sample), BY_DISTANCE.padded_dim(dim, metric)), np.float32)
    values = centred[:, :dim]

    def copy(block: slice) -> None:
        part = values[block]
        part[:] = sample[block]
        if metric == "cosine":
            norms = np.sqrt(np.einsum("ij,ij->i", part, part, dtype=np.float64))
            part /= np.where(norms > 0, norms, 1)[:, None]

    workers.map(copy, small_blocks_of(*sample.shape))
    usual = _usual_rows(values, workers)
    if not usual.all():
        centred = centred[usual]
    blocks = small_blocks_of(*centred.shape)
    radius, geometry = 0.0, BY_DISTANCE
    if metric != "l2":
        lengths = np.concatenate(workers.map(lambda at: squared_norms(centred[at]), blocks))
        if metric == "cosine":
            lengths = lengths.round()  # the root of an error would drown a small angle
        radius = float(np.sqrt(lengths.max())) or 1.0
        geometry = geometry_of(lengths)
        centred = geometry.lifted(centred, dim, lengths)
    sums = workers.map(lambda at: centred[at].sum(0, np.float64), blocks)
    mean = (np.sum(sums, 0) / len(centred)).astype(np.float32)

    def centre(block: slice) -> Floats:
        centred[block] -= mean
        return squared_norms(centred[block])

    limit = _outlier_length(np.concatenate(workers.map(centre, blocks)))
    space = CentredSpace(
        dim, mean, radius, normalises=metric == "cosine", geometry=geometry, outlier_length=limit
    )
    return space, centred


def _usual_rows(sample: Floats, workers: Workers) -> NDArray[np.bool_]:
    middle = np.median(sample[:: 1 + len(sample) // 256], axis=0)
    blocks = small_blocks_of(*sample.shape)
    squares = np.concatenate(workers.map(lambda at: squared_norms(sample[at] - middle), blocks))
    return np.asarray(np.sqrt(squares) <= _outlier_length(squares))


def _outlier_length(squared_lengths: Floats) -> float:
    return _OUTLIER_FACTOR * math.sqrt(np.quantile(squared_lengths, _USUAL_SHARE)) or LARGEST_NORM


def principal_axes(
    centred: Floats, workers: Workers, first: Floats | None = None
) -> tuple[Floats, Floats]:
    """The variances, largest first, and their axes as rows."""
    favoured = covariance = _scaled_covariance(centred, workers)
    if first is not None and first.any():
        unit = first / np.linalg.norm(first.astype(np.float64))
        favoured = covariance + 1e3 * covariance.trace() * np.outer(unit, unit)
    variances, axes = np.linalg.eigh(favoured)
    variances[-1] = axes[:, -1] @ covariance @ axes[:, -1]
    return variances[::-1].clip(0).astype(np.float32), axes.T[::-1].astype(np.float32)


def _scaled_covariance(centred: Floats, workers: Workers) -> Doubles:
    """In tiles, so that no thread holds a whole matrix of its own."""
    blocks, dim = small_blocks_of(*centred.shape), centred.shape[1]
    largest = max(workers.map(lambda at: np.abs(centred[at]).max(), blocks)) or 1
    scaled, covariance = np.empty_like(centred), np.empty((dim, dim))
    workers.map(lambda at: np.divide(centred[at], largest, out=scaled[at]), blocks)
    side = min(round_up(dim // 8 + 1, 32), 512)

    def multiply(tile: tuple[slice, slice]) -> None:
        down, across = tile
        covariance[down, across] = product = scaled[:, down].T @ scaled[:, across]
        covariance[across, down] = product.T

    bands = [slice(first, first + side) for first in range(0, dim, side)]
    workers.map(multiply, list(combinations_with_replacement(bands, 2)))
    return covariance


def unseen_weight(centred: Floats, head_axes: Floats, workers: Workers) -> float:
    """The share of a near neighbour's squared length outside the head that adds to its distance.

    It would be all of it if neighbours agreed in the head alone. They mostly agree outside it too.
    """
    if len(centred) < 200 or len(head_axes) == centred.shape[1]:
        return 1.0
    queries = centred[:: len(centred) // 200]
    blocks = small_blocks_of(*centred.shape)
    norms = np.concatenate(workers.map(lambda at: squared_norms(centred[at]), blocks))
    lengths, added = np.empty((2, len(queries), 20))

    def compare(first: int) -> None:
        at = slice(first, first + _QUERIES_TOGETHER)
        products = queries[at] @ centred.T
        near = np.argpartition(norms - 2 * products, (0, 20))[:, 1:21]
        heads = (centred[near.ravel()] @ head_axes.T).reshape(*near.shape, -1)
        in_head = np.einsum("qrj,qj->qr", heads, queries[at] @ head_axes.T)
        lengths[at] = norms[near] - np.square(heads).sum(2)
        added[at] = lengths[at] - 2 * (np.take_along_axis(products, near, 1) - in_head)

    workers.map(compare, range(0, len(queries), _QUERIES_TOGETHER))
    lengths -= lengths.mean(1, keepdims=True)
    spread = (lengths**2).sum()
    return float(np.clip((lengths * added).sum() / spread, 0, 1)) if spread > 0 else 1.0


@dataclass(frozen=True)
class Projection(CentredSpace):
    coded_axes: Bytes
    """The head's axes, then the tail's."""
    head_dim: int
    unseen_weight: float
    """How much of a vector's squared length outside the head counts in a scan's estimate."""

    def heads(self, rows: Vectors, numbers: RowNumbers, kernel: str) -> Floats:
        """`numbers` name the rows, should one be bad."""
        return self._project(rows, numbers, kernel)[0]

    def heads_of(self, rows: Vectors, sample: NDArray[np.int64], workers: Workers) -> Floats:
        heads = np.empty((len(sample), self.head_dim), np.float32)

        def project(block: slice) -> None:
            heads[block] = self.heads(rows[sample[block]], sample[block], workers.kernel)

        workers.each_block((len(sample), rows.shape[1]), project, "Reading the training sample")
        return heads

    def each_batch(
        self,
        rows: Vectors,
        work: Callable[[slice, _native.RawRows], None],
        workers: Workers,
        what: str | None,
    ) -> None:
        """Call `work` on parts of the rows, in any order. Where they are cut must not matter."""

        def read(part: slice, threads: int = 1) -> None:
            with self.reading(rows[part], range(len(rows))[part], workers.kernel, threads) as raw:
                work(part, raw)

        if is_readable(rows) and rows.flags.c_contiguous:
            for batch in workers.batches(rows.shape, what):
                read(batch, workers.threads)
        else:  # each thread converts its own
            workers.each_block(rows.shape, read, what)

    @contextmanager
    def reading(
        self, rows: Vectors, numbers: RowNumbers, kernel: str, threads: int = 1
    ) -> Iterator[_native.RawRows]:
        """The rows as the engine takes them. `numbers` name them, should one be bad."""
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(rows, rows.dtype if rows.dtype in DTYPES else np.float32)
        raw = rows.view(np.uint8)
        try:
            yield _native.RawRows(kernel, self._of_rows, raw, rows.dtype.name, threads)
        except ValueError:
            for block in blocks_of(*rows.shape):
                require_finite(rows[block], "vectors", numbers[block])
            raise

    def unseen(self, rows: Vectors, kernel: str) -> tuple[Floats, Floats]:
        """The squared length of each centred row outside the head, and in all."""
        heads, lengths = self._project(rows, range(len(rows)), kernel)
        return lengths - squared_norms(heads), lengths

    def misfit(self, rows: Vectors, kernel: str) -> tuple[float, float]:
        """The shares of the rows' centred squares that lie outside the head, and in their mean."""
        heads, lengths = self._project(rows, range(len(rows)), kernel)
        usual = lengths <= _outlier_length(lengths) ** 2
        total, heads = lengths[usual].mean(dtype=np.float64), heads[usual].astype(np.float64)
        if not total > 0:
            return 0, 0
        seen, shift = np.square(heads).sum(1).mean(), np.square(heads.mean(0)).sum()
        return float(1 - seen / total), float(shift / total)

    @cached_property
    def _of_rows(self) -> Self:
        return replace(self, coded_axes=self.geometry.row_axes(self.coded_axes, self.head_dim))

    def _project(self, rows: Vectors, numbers: RowNumbers, kernel: str) -> tuple[Floats, Floats]:
        """The heads, and the rows' squared lengths once centred."""
        heads = np.empty((len(rows), self.head_dim), np.float32)
        lengths = np.empty(len(rows), np.float32)
        with self.reading(rows, numbers, kernel) as raw:
            raw.project(heads, lengths)
        return heads, lengths


def code_axes(
    principal: Floats, head_dim: int, tail_dim: int, kernel: str, rng: np.random.Generator
) -> Bytes:
    head = _mixed(principal[:head_dim], head_dim, rng)
    tail = _mixed(principal[head_dim:][:tail_dim], tail_dim, rng)
    coded = aligned_zeros(coded_axes_shape(head_dim + tail_dim, principal.shape[1]))
    _native.encode_axes(kernel, np.concatenate([head, tail]), coded)
    return coded


def coded_axes_shape(axes: int, padded_dim: int) -> tuple[int, int]:
    return axes // BLOCK_ROWS, BLOCK_ROWS * (HEADER_BYTES + padded_dim)


def _mixed(axes: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` random blends of the axes. They share the variance evenly, so one step codes all."""
    rotation = np.linalg.qr(rng.standard_normal((count, len(axes))))[0]
    return rotation.astype(np.float32) @ axes
