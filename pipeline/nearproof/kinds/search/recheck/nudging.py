"""Queries with new bytes and the same neighbours, and whether their answers are as good."""

import numpy as np

from nearproof.data import Dataset
from nearproof.data.vectors import Array
from nearproof.neighbours.judge.recall import allowed_loss, columns_in, tie_aware_recall

_NUDGE = 0.002
"""How far a query is moved, as a share of its distance to its k-th neighbour."""


def nudged(data: Dataset, random: np.random.Generator) -> Array:
    """New bytes in every query, and all but the same neighbours."""
    queries, reach = data.queries, data.truth.distances[:, data.k - 1 : data.k]
    if data.metric == "ip":
        lengths = np.linalg.norm(queries, axis=1, keepdims=True)
        reach = lengths * np.sqrt(np.minimum(1, 2 * np.abs(reach)))
    steps = random.random(queries.shape, np.float32)
    steps *= _NUDGE * reach * np.sqrt(3 / queries.shape[1])
    # Away from zero, so that an index which truncates whole-numbered queries loses nothing.
    steps += np.nextafter(np.abs(queries), np.float32(np.inf))
    return np.asarray(np.copysign(steps, queries, out=steps))


def holds_recall(ids: Array, first_ids: Array, data: Dataset) -> bool:
    wanted = data.truth.ids[:, : data.k]
    before, now = ((columns_in(wanted, each) >= 0).mean(axis=1) for each in (first_ids, ids))
    # A search that draws random numbers gives other answers each time, and a nudge breaks ties.
    allowed = allowed_loss(np.std(before - now) / np.sqrt(len(now)))
    return bool(
        before.mean() - now.mean() <= allowed
        or tie_aware_recall(first_ids, data) - tie_aware_recall(ids, data) <= allowed
    )
