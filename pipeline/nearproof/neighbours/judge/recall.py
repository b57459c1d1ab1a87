"""Recall as the challenges count it, recall that forgives ties, and how sure either is."""

from math import sqrt

import numpy as np

from nearproof.data import Dataset
from nearproof.data.vectors import Array, distances_to, tie_margins

_Z_95 = 1.959964


def columns_in(ids: Array, truth_ids: Array) -> Array:
    """Where each id stands in its query's row of `truth_ids`, or -1 if it is not there."""
    span = int(max(ids.max(), truth_ids.max())) + 2
    row_starts = np.arange(len(ids))[:, None] * span + 1
    order = np.argsort(truth_ids, axis=1)
    known = (np.take_along_axis(truth_ids, order, 1) + row_starts).ravel()
    wanted = ids + row_starts
    places = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
    return np.where(known[places] == wanted, order.ravel()[places], -1)


def strict_recall(ids: Array, truth_ids: Array, k: int) -> tuple[float, tuple[float, float]]:
    """The share of the truth's first k that `ids` holds, and its interval. -1 is a miss."""
    hits = columns_in(truth_ids[:, :k], ids) >= 0
    # One division of whole numbers, so that a recall exactly at the gate is not rounded under it.
    return int(hits.sum()) / hits.size, interval(hits.mean(axis=1))


def recall_2026(ids: Array, truth_ids: Array, k: int) -> float | None:
    """The final evaluator of SISAP 2026 takes the first true neighbour for the query itself, in
    every task. It refuses a truth that has only k columns."""
    return strict_recall(ids, truth_ids[:, 1:], k)[0] if truth_ids.shape[1] > k else None


def tie_aware_recall(ids: Array, dataset: Dataset) -> float:
    """Also counts a row that is as near as the truth's k-th.

    The truth's spare columns settle that. Vectors are read only for a query whose tie outruns them.
    """
    truth, k = dataset.truth, dataset.k
    columns = columns_in(ids, truth.ids)
    counts = truth.distances <= tie_limits(truth.distances[:, k - 1 : k], dataset.queries, dataset)
    counts[:, :k] = True
    hits = (columns >= 0) & np.take_along_axis(counts, columns, 1)

    unlisted = np.where(columns < 0, ids, -1)
    open_ended = np.flatnonzero(counts[:, -1] & (unlisted >= 0).any(axis=1))
    rows = np.hstack([truth.ids[open_ended, k - 1 : k], unlisted[open_ended]])
    queries = dataset.queries[open_ended]
    measured = distances_to(dataset.base, queries, rows, dataset.metric)
    hits[open_ended] |= measured[:, 1:] <= tie_limits(measured[:, :1], queries, dataset)
    return float(hits.sum() / hits.size)


def interval(recalls: Array) -> tuple[float, float]:
    """The 95 % interval for the mean recall on other queries of the same kind.

    It is Wilson's, for the number of yes-or-no trials that would vary as much as these queries do.
    One query's k hits are not independent, so queries are the unit. For k = 1 it is Wilson's own.
    """
    mean, variance = float(recalls.mean()), float(recalls.var())
    trials = len(recalls) * (mean * (1 - mean) / variance if variance > 1e-12 else 1)
    pull = _Z_95**2 / trials
    centre = (mean + pull / 2) / (1 + pull)
    radius = sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return max(0.0, min(mean, centre - radius)), min(1.0, max(mean, centre + radius))


def tie_limits(kth_distances: Array, queries: Array, dataset: Dataset) -> Array:
    margins = tie_margins(kth_distances, dataset.base, queries, dataset.metric)
    return np.asarray(kth_distances + margins)
