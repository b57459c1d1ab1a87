"""Queries with new bytes and the same neighbours, and whether their answers are as good."""

import numpy as np

from nearproof.data import Dataset
from nearproof.data.vectors import Array
from nearproof.neighbours.judge.recall import allowed_loss, columns_in, tie_aware_recall
from nearproof.neighbours.spaces import space_of


def nudged(data: Dataset, random: np.random.Generator) -> Array:
    """New bytes in every query, and all but the same neighbours."""
    return space_of(data.base).nudged(data, random)


def holds_recall(ids: Array, first_ids: Array, data: Dataset) -> bool:
    wanted = data.truth.ids[:, : data.k]
    before, now = ((columns_in(wanted, each) >= 0).mean(axis=1) for each in (first_ids, ids))
    # A search that draws random numbers gives other answers each time, and a nudge breaks ties.
    allowed = allowed_loss(np.std(before - now) / np.sqrt(len(now)))
    return bool(
        before.mean() - now.mean() <= allowed
        or tie_aware_recall(first_ids, data) - tie_aware_recall(ids, data) <= allowed
    )
