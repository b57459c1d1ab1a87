"""The principal axes of the data: a head that is scanned, and a tail that refines."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nearproof.index import _native
from nearproof.index.arrays import (
    DTYPES,
    Bytes,
    Floats,
    RowNumbers,
    Vectors,
    aligned_zeros,
    round_up,
    squared_norms,
)
from nearproof.index.config import Metric
from nearproof.index.inputs import LARGEST_NORM, require_finite
from nearproof.index.lists import BLOCK_ROWS, HEADER_BYTES
from nearproof.index.workers import Workers, blocks_of

_OUTLIER_FACTOR = 3
_USUAL_SHARE = 0.97
_STRETCH = 0.1
_LONGER = 1.02
_LONGER_AMONG_UNEVEN = 1.25
_EVEN_LENGTHS = 0.95


@dataclass(frozen=True)
class CentredSpace:
    """Where all metrics are L2. pipeline/native/projection.h shows how the dot product gets so."""

    dim: int
    mean: Floats
    radius: float
    """0 for L2."""
    _: KW_ONLY
    normalises: bool = False
    """Whether each row is made a unit vector first, for the cosine."""
    plain_dot: bool = False
    """Whether rows are scored by the plain dot product, and not by a distance."""
    outlier_length: float = math.inf
    """A row further than this from the mean is unlike those that the axes were fitted to."""


def centre_sample(sample: Floats, metric: Metric) -> tuple[CentredSpace, Floats]:
    """The space that suits the sample, and the sample in it.

    Outliers are left out: a single one can move the mean, the axes and the radius at will.
    """
    dim = sample.shape[1]
    centred = np.zeros((len(sample), round_up(dim + (metric != "l2"), 8)), np.float32)
    values = centred[:, :dim]
    values[:] = sample
    if metric == "cosine":
        norms = np.sqrt(np.einsum("ij,ij->i", values, values, dtype=np.float64))
        values /= np.where(norms > 0, norms, 1)[:, None]
    usual = _usual_rows(values)
    if not usual.all():
        centred = centred[usual]
    radius, plain_dot = 0.0, False
    if metric != "l2":
        lengths = squared_norms(centred)
        if metric == "cosine":
            lengths = lengths.round()  # the root of an error would drown a small angle
        radius = float(np.sqrt(lengths.max())) or 1.0
        plain_dot = bool(lengths.min() < _EVEN_LENGTHS**2 * lengths.max())
        if plain_dot:
            centred = np.ascontiguousarray(centred[:, : round_up(dim, 8)])
        else:
            centred[:, dim] = np.sqrt(lengths.max() - lengths)
    mean = centred.mean(0, dtype=np.float64).astype(np.float32)
    centred -= mean
    limit = _outlier_length(squared_norms(centred))
    space = CentredSpace(
        dim, mean, radius, normalises=metric == "cosine", plain_dot=plain_dot, outlier_length=limit
    )
    return space, centred


def _usual_rows(sample: Floats) -> NDArray[np.bool_]:
    middle = np.median(sample[:: 1 + len(sample) // 256], axis=0)
    squares = np.concatenate(
        [squared_norms(sample[at] - middle) for at in blocks_of(*sample.shape)]
    )
    return np.asarray(np.sqrt(squares) <= _outlier_length(squares))


def _outlier_length(squared_lengths: Floats) -> float:
    return _OUTLIER_FACTOR * math.sqrt(np.quantile(squared_lengths, _USUAL_SHARE)) or LARGEST_NORM


def principal_axes(centred: Floats, first: Floats | None = None) -> tuple[Floats, Floats]:
    """The variances, largest first, and their axes as rows."""
    scaled = centred / (np.abs(centred).max() or 1)
    covariance = (scaled.T @ scaled).astype(np.float64)
    favoured = covariance
    if first is not None and first.any():
        unit = first / np.linalg.norm(first.astype(np.float64))
        favoured = covariance + 1e3 * covariance.trace() * np.outer(unit, unit)
    variances, axes = np.linalg.eigh(favoured)
    variances[-1] = axes[:, -1] @ covariance @ axes[:, -1]
    return variances[::-1].clip(0).astype(np.float32), axes.T[::-1].astype(np.float32)


def unseen_weight(centred: Floats, head_axes: Floats) -> float:
    """The share of a near neighbour's squared length outside the head that adds to its distance.

    It would be all of it if neighbours agreed in the head alone. They mostly agree outside it too.
    """
    if len(centred) < 200 or len(head_axes) == centred.shape[1]:
        return 1.0
    queries = centred[:: len(centred) // 200]
    norms = squared_norms(centred)
    lengths, added = np.empty((2, len(queries), 20))
    for number, query in enumerate(queries):
        rows = centred[np.argpartition(norms - 2 * (centred @ query), (0, 20))[1:21]]
        unseen = rows - rows @ head_axes.T @ head_axes
        lengths[number] = squared_norms(unseen)
        added[number] = lengths[number] - 2 * unseen @ query
    lengths -= lengths.mean(1, keepdims=True)
    spread = (lengths**2).sum()
    return float(np.clip((lengths * added).sum() / spread, 0, 1)) if spread > 0 else 1.0


@dataclass(frozen=True)
class ProjectedRows:
    heads: Floats
    score_offsets: Floats
    """What a scan adds to each row's score."""
    tails: Floats
    tail_offsets: Floats
    """What refining adds."""
    outlier_scores: NDArray[np.float64]
    """Over 1 for an outlier, and under the dot product for a row that is longer than the radius."""
    longest: float
    """Under the dot product: the length of the longest row, or the radius if that is more."""


@dataclass(frozen=True)
class Projection(CentredSpace):
    coded_axes: Bytes
    """The head's axes, then the tail's."""
    head_dim: int
    unseen_weight: float
    """How much of a vector's squared length outside the head counts in a scan's estimate."""

    def heads(self, rows: Vectors, numbers: RowNumbers, kernel: str) -> Floats:
        """`numbers` name the rows, should one be bad."""
        return self._project(rows, numbers, self.head_dim, kernel)[0]

    def heads_of(self, rows: Vectors, sample: NDArray[np.int64], workers: Workers) -> Floats:
        heads = np.empty((len(sample), self.head_dim), np.float32)

        def project(block: slice) -> None:
            heads[block] = self.heads(rows[sample[block]], sample[block], workers.kernel)

        workers.each_block((len(sample), rows.shape[1]), project, "Reading the training sample")
        return heads

    def split(self, rows: Vectors, numbers: RowNumbers, kernel: str) -> ProjectedRows:
        axes = BLOCK_ROWS * len(self.coded_axes)
        projected, lengths, offsets = self._project(rows, numbers, axes, kernel)
        heads, tails = projected[:, : self.head_dim], projected[:, self.head_dim :]
        uncentred = np.sqrt(self.radius**2 - offsets.astype(np.float64))
        outlier_scores = np.sqrt(lengths, dtype=np.float64) / self.outlier_length
        if self.radius:
            longer = _LONGER_AMONG_UNEVEN if self.plain_dot else _LONGER
            outlier_scores = np.maximum(outlier_scores, uncentred / (longer * self.radius))
        tail_offsets = (1 - self.unseen_weight) * squared_norms(tails)
        if self.plain_dot:
            offsets[:] = tail_offsets[:] = 0
        elif self.head_dim < self.dim + bool(self.radius):
            offsets += self.unseen_weight * (lengths - squared_norms(heads))
        return ProjectedRows(
            heads, offsets, tails, tail_offsets, outlier_scores, float(uncentred.max())
        )

    @cached_property
    def _of_rows(self) -> Self:
        """Under the plain dot product, a query's head axes may be of any length and angle.

        Rows go onto the dual basis, which keeps their products with the queries.
        """
        if not self.plain_dot:
            return self
        coded, blocks = aligned_zeros(self.coded_axes.shape), self.head_dim // BLOCK_ROWS
        coded[:] = self.coded_axes
        dual = np.linalg.pinv(_decoded_axes(coded[:blocks]), 0.02).T
        _native.encode_axes("portable", np.ascontiguousarray(dual, np.float32), coded)
        return replace(self, coded_axes=coded)

    def _project(
        self, rows: Vectors, numbers: RowNumbers, axes: int, kernel: str
    ) -> tuple[Floats, Floats, Floats]:
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(rows, rows.dtype if rows.dtype in DTYPES else np.float32)
        projected = np.empty((len(rows), axes), np.float32)
        lengths, score_offsets = np.empty((2, len(rows)), np.float32)
        try:
            raw, onto = rows.view(np.uint8), self._of_rows
            _native.project(kernel, onto, raw, rows.dtype.name, projected, lengths, score_offsets)
        except ValueError:
            require_finite(rows, "vectors", numbers)
            raise
        return projected, lengths, score_offsets


def code_axes(
    principal: Floats, head_dim: int, tail_dim: int, kernel: str, rng: np.random.Generator
) -> Bytes:
    head = _mixed(principal[:head_dim], head_dim, rng)
    tail = _mixed(principal[head_dim:][:tail_dim], tail_dim, rng)
    coded = aligned_zeros(coded_axes_shape(head_dim + tail_dim, principal.shape[1]))
    _native.encode_axes(kernel, np.concatenate([head, tail]), coded)
    return coded


def _decoded_axes(blocks: Bytes) -> NDArray[np.float64]:
    scales = -blocks.view(np.float32)[:, BLOCK_ROWS : 2 * BLOCK_ROWS].reshape(-1, 1)
    lines = blocks[:, BLOCK_ROWS * HEADER_BYTES :].reshape(len(blocks), -1, BLOCK_ROWS, 4)
    return np.asarray(scales * (lines.swapaxes(1, 2).reshape(len(scales), -1) - 64.0))


def favouring_strong(axes: Floats, variances: Floats, head_dim: int) -> Floats:
    """Axes for queries, whose dual basis stretches the rows along the head's strong axes.

    Queries tend to be strong there too, so that is where lists and codes have to be finest.
    """
    head = variances[:head_dim].astype(np.float64) + 1e-30
    stretches = np.clip(head / head.mean(), 1 / 30, 30) ** _STRETCH
    stretches *= np.sqrt(head.sum() / (head @ stretches**2))
    return np.vstack([axes[:head_dim] / stretches[:, None], axes[head_dim:]], dtype=np.float32)


def coded_axes_shape(axes: int, padded_dim: int) -> tuple[int, int]:
    return axes // BLOCK_ROWS, BLOCK_ROWS * (HEADER_BYTES + padded_dim)


def _mixed(axes: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` random blends of the axes. They share the variance evenly, so one step codes all."""
    rotation = np.linalg.qr(rng.standard_normal((count, len(axes))))[0]
    return rotation.astype(np.float32) @ axes
