"""How hard each query is, by a measure that depends on the data and on no entry."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from nearproof.data import Dataset, Truth
from nearproof.data.sparse import is_sparse
from nearproof.data.vectors import Array, spread
from nearproof.neighbours.explanation import Measure
from nearproof.neighbours.rules import NeighbourTask

_RANDOM_ROWS = 256
_QUERIES_AT_ONCE = 4096


def hardness(task: NeighbourTask, data: Dataset) -> tuple[Measure, Callable[[Truth], Array]]:
    """Under a filter, the neighbours' distance says little but how few rows match."""
    if (shares := task.workload.matching_shares(data)) is not None:
        return "matching share", lambda _: shares
    return "contrast", Contrast(data).of


class Contrast:
    """A query's mean distance to random rows, over that to its k-th true neighbour.

    A dot product is no distance. But if each row gets one more coordinate that makes all rows
    equally long, the order by L2 is the order by dot product, so the contrast is taken there.
    For unit vectors that changes nothing.
    """

    def __init__(self, data: Dataset) -> None:
        count = min(_RANDOM_ROWS, data.base.rows)
        chosen = np.sort(np.random.default_rng(0).choice(data.base.rows, count, replace=False))
        self._data, self._rows = data, data.base.take(chosen).astype(float)

    def of(self, truth: Truth) -> Array:
        """A query with fewer than k true neighbours, as early in a runbook, has its last."""
        listed = truth.distances[:, : self._data.k]
        last = np.where(np.isfinite(listed), listed, -np.inf).max(axis=1)
        parts = (slice(n, n + _QUERIES_AT_ONCE) for n in range(0, len(last), _QUERIES_AT_ONCE))
        measure = self._by_l2 if self._data.metric == "l2" else self._by_dot
        with np.errstate(all="ignore"):
            found = [measure(self._data.queries[p].astype(float), last[p]) for p in parts]
        # With no neighbour or no direction, a query tells no rows apart.
        contrast = np.where(np.isfinite(last), np.concatenate(found), 1)
        return np.nan_to_num(contrast, nan=1, posinf=1e6)

    @cached_property
    def _longest_square(self) -> float:
        """Long rows win dot products, so the longest is likely to be some query's nearest."""
        nearest = np.unique(self._data.truth.ids[:, 0].clip(0))
        rows = self._data.base.take(nearest[spread(len(nearest), _QUERIES_AT_ONCE)]).astype(float)
        return float(max(_squares(rows).max(), _squares(self._rows).max()))

    def _by_l2(self, queries: Array, last: Array) -> Array:
        centre = self._rows.mean(axis=0)  # far from 0, the squares would cancel
        queries, rows = queries - centre, self._rows - centre
        squares = _squares(queries)[:, None] - 2 * queries @ rows.T + _squares(rows)
        return np.asarray(np.sqrt(squares.clip(0)).mean(axis=1) / last)

    def _by_dot(self, queries: Array, last: Array) -> Array:
        dots = queries @ self._rows.T
        dots = dots.toarray() if is_sparse(dots) else dots
        most = np.sqrt(_squares(queries) * self._longest_square)[:, None]
        squares = (most - dots).clip(0) / (most - (1 - last[:, None])).clip(0)
        return np.asarray(np.sqrt(squares).mean(axis=1))


def _squares(rows: Array) -> Array:
    return np.asarray((rows * rows).sum(axis=1))
