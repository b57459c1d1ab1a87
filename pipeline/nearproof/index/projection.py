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
    squared_norms,
)
from nearproof.index.config import Metric
from nearproof.index.geometry import BY_DISTANCE, Geometry, geometry_of
from nearproof.index.inputs import LARGEST_NORM, require_finite
from nearproof.index.lists import BLOCK_ROWS, HEADER_BYTES
from nearproof.index.workers import Workers, blocks_of

_OUTLIER_FACTOR = 3
_USUAL_SHARE = 0.97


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


def centre_sample(sample: Floats, metric: Metric) -> tuple[CentredSpace, Floats]:
    """The space that suits the sample, and the sample in it.

    Outliers are left out: a single one can move the mean, the axes and the radius at will.
    """
    dim = sample.shape[1]
    centred = np.zeros((len(sample), BY_DISTANCE.padded_dim(dim, metric)), np.float32)
    values = centred[:, :dim]
    values[:] = sample
    if metric == "cosine":
        norms = np.sqrt(np.einsum("ij,ij->i", values, values, dtype=np.float64))
        values /= np.where(norms > 0, norms, 1)[:, None]
    usual = _usual_rows(values)
    if not usual.all():
        centred = centred[usual]
    radius, geometry = 0.0, BY_DISTANCE
    if metric != "l2":
        lengths = squared_norms(centred)
        if metric == "cosine":
            lengths = lengths.round()  # the root of an error would drown a small angle
        radius = float(np.sqrt(lengths.max())) or 1.0
        geometry = geometry_of(lengths)
        centred = geometry.lifted(centred, dim, lengths)
    mean = centred.mean(0, dtype=np.float64).astype(np.float32)
    centred -= mean
    limit = _outlier_length(squared_norms(centred))
    space = CentredSpace(
        dim, mean, radius, normalises=metric == "cosine", geometry=geometry, outlier_length=limit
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
            longest = self.geometry.longest_usual * self.radius
            outlier_scores = np.maximum(outlier_scores, uncentred / longest)
        if self.head_dim < self.dim + bool(self.radius):
            offsets += self.unseen_weight * (lengths - squared_norms(heads))
        offsets *= self.geometry.length_weight
        tail_offsets = self.geometry.length_weight * (1 - self.unseen_weight) * squared_norms(tails)
        return ProjectedRows(
            heads, offsets, tails, tail_offsets, outlier_scores, float(uncentred.max())
        )

    @cached_property
    def _of_rows(self) -> Self:
        return replace(self, coded_axes=self.geometry.row_axes(self.coded_axes, self.head_dim))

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


def coded_axes_shape(axes: int, padded_dim: int) -> tuple[int, int]:
    return axes // BLOCK_ROWS, BLOCK_ROWS * (HEADER_BYTES + padded_dim)


def _mixed(axes: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` random blends of the axes. They share the variance evenly, so one step codes all."""
    rotation = np.linalg.qr(rng.standard_normal((count, len(axes))))[0]
    return rotation.astype(np.float32) @ axes
