"""Keeps ground truth right for the user's numbers, where a submission gets them rounded.

That is so for types wider than float32, and for the cosine, whose vectors are scaled to unit
length. Rounding can matter only to a query whose k-th and next neighbours are about as near, so
only those queries are searched again, in the user's numbers.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearproof.data.cache import stamp
from nearproof.data.exact import exact_neighbours
from nearproof.data.formats import Matrix
from nearproof.data.prepare import unit_rows, unit_tolerance
from nearproof.data.sparse import is_sparse
from nearproof.data.truth import Truth
from nearproof.data.vectors import (
    Array,
    Metric,
    VectorFile,
    block_rows,
    distances_to,
    spread,
    tie_margins,
)
from nearproof.errors import InputError
from nearproof.progress import Progress

_MOST_LOST = 0.01
"""The share of the true neighbours that rounding may hide from a submission."""
_SAMPLE = 256
_FLOAT32_EPS = float(np.finfo(np.float32).eps)
_CHORD_ROUNDING = 1e-15
_LEAST_PRODUCT = 1e-9  # Under this, 1 - dot in float64 has fewer digits of it than a float32.


@dataclass(frozen=True)
class Rounding:
    """`base` and `queries` are what a submission gets of `given_base` and `given_queries`."""

    base: VectorFile
    queries: Array
    metric: Metric
    k: int
    given_base: Matrix
    given_queries: Matrix
    is_cosine: bool
    progress: Progress
    query_rows: Array | None = None
    """Where the queries are a sample of `given_queries`, their rows in it."""

    @property
    def sources(self) -> tuple[object, ...]:
        """What the truth depends on beside the rounded vectors. Nothing, if none were rounded."""
        given = self.given_base, self.given_queries
        if not self.is_cosine and all(np.can_cast(each.dtype, np.float32) for each in given):
            return ()
        return self.is_cosine, *((stamp(each.location.path), each.location.key) for each in given)

    @cached_property
    def errors(self) -> Array:
        """A column: how far rounding can move the difference of two of a query's distances."""
        if not self.sources:
            return np.zeros((len(self.queries), 1))
        if self.is_cosine:
            return np.full((len(self.queries), 1), 4 * unit_tolerance(self.base.dtype))
        errors = 4 * _FLOAT32_EPS * _lengths(self.queries)[:, None]
        if self.metric == "ip":
            errors *= _lengths(self.base.take(spread(self.base.rows, _SAMPLE))).max()
        return errors

    def check_sample(self) -> None:
        """Refuses as `mended` does, where the truth comes from a file."""
        if self.sources:
            sample, width = spread(len(self.queries), _SAMPLE), min(self.k + 1, self.base.rows)
            question = self.base, self.queries[sample], width, self.metric
            self._mend(Truth(*exact_neighbours(*question, progress=self.progress)), sample)

    def mended(self, truth: Truth) -> Truth:
        """The truth of the user's numbers, from the exact one of the rounded vectors.

        Raises `InputError` if they differ so much that no submission could be judged by it.
        """
        if self.sources:
            self._mend(truth, np.arange(len(self.queries)))
        return truth

    def require_digits(self, truth: Truth) -> None:
        """Refuses dot products so small that they vanish in the distance 1 - dot."""
        if self.metric == "l2":
            return
        kth = min(self.k, truth.ids.shape[1]) - 1
        near_zero = np.flatnonzero(np.abs(1 - truth.distances[:, kth]) < _LEAST_PRODUCT)
        if not len(near_zero):
            return
        kth_rows = self.base.take(truth.ids[near_zero, kth])
        products = _lengths(self.queries[near_zero]) * _lengths(kth_rows)
        if len(short := products[(products > 0) & (products < _LEAST_PRODUCT)]):
            raise InputError(
                f"The vectors of {self.given_base.location} or their queries are too short for the "
                f"distance 1 - dot: the lengths of a query and its neighbour multiply to "
                f"{short[0]:.1g}, and the least is {_LEAST_PRODUCT:g}. Multiply the vectors or the "
                "queries by a constant, which changes no neighbour."
            )

    def _mend(self, truth: Truth, numbers: Array) -> None:
        """In place. `numbers` are the queries that its rows belong to."""
        k, width = self.k, truth.ids.shape[1]
        gaps = np.diff(truth.distances[:, k - 1 : k + 1])
        doubtful = np.flatnonzero((gaps <= self.errors[numbers]).any(axis=1))
        if not len(doubtful):
            return
        rounded, rows = self.queries[numbers[doubtful]], numbers[doubtful]
        rows = rows if self.query_rows is None else self.query_rows[rows]
        base, queries = _Given(self.given_base, self.is_cosine), _Given(self.given_queries, False)
        asked, metric = queries.take(rows), self.metric
        if self.is_cosine:
            asked, metric = np.pad(unit_rows(asked), ((0, 0), (0, 1))), "l2"
        ids, distances = exact_neighbours(base, asked, width, metric, progress=self.progress)

        kth = distances[:, k - 1 : k]
        limits = kth + tie_margins(kth, self.base, rounded, metric)
        limits += _CHORD_ROUNDING * self.is_cosine
        listed = truth.ids[doubtful, :k]
        strangers = np.where([*map(np.isin, listed, ids[:, :k])], -1, listed)
        is_lost = (strangers >= 0) & (distances_to(base, asked, strangers, metric) > limits)
        if (share := is_lost.sum() / (len(numbers) * k)) > _MOST_LOST:
            raise InputError(self._refusal(share))
        wrong = is_lost.any(axis=1)
        truth.ids[doubtful[wrong]] = ids[wrong]
        measured = distances_to(self.base, rounded[wrong], ids[wrong], self.metric)
        truth.distances[doubtful[wrong]] = measured

    def _refusal(self, share: float) -> str:
        base, queries = self.given_base, self.given_queries
        loss = f"which changes {share:.0%} of the true neighbours"
        if self.is_cosine:
            remedy = "Subtract the mean of the unit vectors from each, and use a task with L2"
            if self.base.dtype == "float16":
                remedy = "Save them as float32"
            return (
                f"The angles between the vectors of {base.location} are too small for the cosine: "
                f"a submission gets unit vectors of {self.base.dtype}, {loss}. {remedy}."
            )
        wide = queries if np.can_cast(base.dtype, np.float32) else base
        both = " and queries" if self.metric == "l2" else ""
        return (
            f"{wide.location} holds {wide.dtype.name}, and a submission gets float32, {loss}. If "
            f"the vectors lie far from the origin, subtract their mean from all vectors{both}."
        )


@dataclass(frozen=True)
class _Given:
    """The user's numbers in float64, which holds every integer up to `MAX_VALUE`."""

    matrix: Matrix
    on_sphere: bool
    """L2 between unit vectors ranks as the cosine does, and keeps the digits of small angles.
    A row of zeros is put on an axis of its own, at a right angle to every query."""

    @property
    def rows(self) -> int:
        return self.matrix.rows

    @property
    def values_per_row(self) -> int:
        return self.matrix.dim + self.on_sphere

    def block(self, start: int, stop: int) -> Array:
        return self._widened(self.matrix.block(start, stop))

    def take(self, ids: Array) -> Array:
        wanted, places = np.unique(ids, return_inverse=True)
        runs = np.split(wanted, 1 + np.flatnonzero(np.diff(wanted // block_rows(self.matrix.dim))))
        found = [self.matrix.block(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs]
        return self._widened(np.concatenate(found)[places])

    def _widened(self, rows: Array) -> Array:
        rows = rows.astype(float)
        return np.column_stack([unit_rows(rows), ~rows.any(axis=1)]) if self.on_sphere else rows


def _lengths(rows: Array) -> Array:
    if is_sparse(rows):
        return np.asarray(np.sqrt((rows.astype(float) ** 2).sum(axis=1)))
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64)))
