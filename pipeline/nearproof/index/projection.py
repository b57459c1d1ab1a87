"""The principal axes of the data: a head that is scanned, and a tail that refines."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InputError
from nearproof.index import _native
from nearproof.index.arrays import Bytes, Floats, Vectors, aligned_zeros, round_up
from nearproof.index.lists import BLOCK_ROWS, HEADER_BYTES

Metric = Literal["l2", "ip"]
LARGEST_NORM = 1e17
"""Beyond this length, sums of squared distances could overflow float32."""


def squared_norms(rows: Floats) -> Floats:
    norms: Floats = np.einsum("ij,ij->i", rows, rows)
    return norms


def require_finite(rows: Vectors, what: str, numbers: range | NDArray[np.int64]) -> Floats:
    """The rows as float32, or an error that gives the first bad one's entry in `numbers`."""
    with np.errstate(all="ignore"):
        values = rows.astype(np.float32, copy=False)
        fine = squared_norms(values) < LARGEST_NORM**2
    if not fine.all():
        raise InputError(
            f"Row {numbers[int(fine.argmin())]} of the {what} holds NaN or infinity, "
            f"or is longer than {LARGEST_NORM:g}."
        )
    return values


@dataclass(frozen=True)
class Space:
    """Where both metrics are L2. pipeline/native/model.h shows how the dot product becomes it."""

    mean: Floats
    radius: float
    """0 for L2."""

    @classmethod
    def fit(cls, sample: Vectors, metric: Metric) -> Self:
        rows = sample.astype(np.float32, copy=False)
        radius = (float(np.sqrt(squared_norms(rows).max())) or 1.0) if metric == "ip" else 0.0
        origin = cls(np.zeros(round_up(rows.shape[1] + bool(radius), 8), np.float32), radius)
        return cls(origin.centre(rows)[0].mean(0, dtype=np.float64).astype(np.float32), radius)

    def centre(self, rows: Vectors) -> tuple[Floats, Floats]:
        """The rows in this space, and what each one's squared distances need added."""
        count, dim = rows.shape
        centred = np.zeros((count, len(self.mean)), np.float32)
        centred[:, :dim] = rows
        lifts = np.zeros(count, np.float32)
        if self.radius:
            missing = np.float32(self.radius**2) - squared_norms(centred)
            centred[:, dim] = np.sqrt(np.maximum(missing, 0))
            lifts = np.minimum(missing, 0)
        centred -= self.mean
        return centred, lifts


def principal_axes(centred: Floats) -> tuple[Floats, Floats]:
    """The variances, largest first, and their axes as rows."""
    scaled = centred / (np.abs(centred).max() or 1)
    variances, axes = np.linalg.eigh((scaled.T @ scaled).astype(np.float64))
    return variances[::-1].clip(0).astype(np.float32), axes.T[::-1].astype(np.float32)


def unseen_weight(centred: Floats, head_axes: Floats) -> float:
    """The share of a near neighbour's squared length outside the head that adds to its distance.

    It would be all of it if neighbours agreed in the head alone. They mostly agree outside it too.
    """
    if len(centred) < 200 or len(head_axes) == centred.shape[1]:
        return 1.0
    queries = centred[:: len(centred) // 200]
    scores = squared_norms(centred) - 2 * queries @ centred.T
    near = np.argpartition(scores, (0, 20), axis=1)[:, 1:21]
    rows = centred[near].astype(np.float64)
    unseen = rows - rows @ head_axes.T @ head_axes
    lengths = (unseen**2).sum(2)
    added = lengths - 2 * np.einsum("qnd,qd->qn", unseen, queries)
    lengths -= lengths.mean(1, keepdims=True)
    spread = (lengths**2).sum()
    return float(np.clip((lengths * added).sum() / spread, 0, 1)) if spread > 0 else 1.0


@dataclass(frozen=True)
class Projection:
    space: Space
    axes: Floats
    """Shape (head + tail, padded dim): exactly what `coded_axes`, which queries use, stand for."""
    coded_axes: Bytes
    head_dim: int
    unseen_weight: float
    """How much of a vector's squared length outside the head counts in a scan's estimate."""

    @classmethod
    def from_axes(
        cls,
        space: Space,
        principal: Floats,
        dims: tuple[int, int],
        unseen_weight: float,
        kernel: str,
        rng: np.random.Generator,
    ) -> Self:
        head, tail = dims
        parts = [_mixed(principal[:head], head, rng), _mixed(principal[head:][:tail], tail, rng)]
        exact = np.concatenate(parts)
        axes = np.empty_like(exact)
        coded = aligned_zeros(coded_axes_shape(*exact.shape))
        _native.encode_axes(kernel, exact, coded, axes)
        return cls(space, axes, coded, head, unseen_weight)

    @cached_property
    def _columns(self) -> Floats:
        return np.ascontiguousarray(self.axes.T)

    def heads(self, rows: Vectors) -> Floats:
        return self.space.centre(rows)[0] @ self._columns[:, : self.head_dim]

    def split(self, rows: Vectors) -> tuple[Floats, Floats, Floats, Floats]:
        """The heads, what a scan adds to their scores, the tails, and what refining adds."""
        centred, lifts = self.space.centre(rows)
        projected = centred @ self._columns
        heads, tails = projected[:, : self.head_dim], projected[:, self.head_dim :]
        lifts += self.unseen_weight * (squared_norms(centred) - squared_norms(heads))
        return heads, lifts, tails, (1 - self.unseen_weight) * squared_norms(tails)


def coded_axes_shape(axes: int, padded_dim: int) -> tuple[int, int]:
    return axes // BLOCK_ROWS, BLOCK_ROWS * (HEADER_BYTES + padded_dim)


def _mixed(axes: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` random blends of the axes. They share the variance evenly, so one step codes all."""
    rotation = np.linalg.qr(rng.standard_normal((count, len(axes))))[0]
    return rotation.astype(np.float32) @ axes
