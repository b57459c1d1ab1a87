"""Range search: a search for ever more neighbours, until the last is out of range."""

import math
from collections.abc import Callable

import numpy as np

from nearproof.errors import InputError
from nearproof.index.arrays import Floats, Longs, runs

Search = Callable[[Longs, int], tuple[Floats, Longs]]
"""(the numbers of some queries, k) -> their distances and ids"""

_WIDER = 4
_BYTES_PER_ANSWER = 32


def within(
    radius: float, search: Search, queries: int, rows: int, k: int, working_bytes: int, dim: int
) -> tuple[Longs, Floats, Longs]:
    """Limits, distances and ids. A query takes a few times the work of its last search at most."""
    if math.isnan(radius):
        raise InputError("radius must be a number, not NaN.")
    counts, left = np.zeros(queries, np.int64), np.arange(queries)
    pieces: list[tuple[Longs, Floats, Longs]] = []
    while len(left):
        k = max(min(k, rows), 1)
        size, unfinished = max(working_bytes // (_BYTES_PER_ANSWER * k + 16 * dim), 1), []
        for at in range(0, len(left), size):
            numbers = left[at : at + size]
            distances, ids = search(numbers, k)
            is_near = distances < np.float64(radius)  # which float32 might round
            goes_on = is_near[:, -1] & (k < rows)
            is_near[goes_on] = False
            counts[numbers] = is_near.sum(1)
            pieces.append((numbers[~goes_on], distances[is_near], ids[is_near]))
            unfinished.append(numbers[goes_on])
        left, k = np.concatenate(unfinished), _WIDER * k

    limits = np.append(0, np.cumsum(counts))
    distances, ids = np.empty(limits[-1], np.float32), np.empty(limits[-1], np.int64)
    while pieces:
        numbers, own_distances, own_ids = pieces.pop()
        places = runs(limits[numbers], counts[numbers])
        distances[places], ids[places] = own_distances, own_ids
    return limits, distances, ids
