"""Recall among rows that come and go."""

import numpy as np

from nearproof.data.vectors import Array

_ROUNDING = 1e-5


def recall_of(found: Array, queries: Array, base: Array, kth: Array, alive: Array) -> float:
    """`kth` are the true k-th squared distances, so that a tie is no miss."""
    ids = np.sort(found.astype(np.int64), axis=1)
    is_new = (np.diff(ids, axis=1, prepend=-1) > 0) & (ids >= 0) & (ids < len(base))
    ids = ids.clip(0, len(base) - 1)
    squares = np.square(base[ids] - queries[:, None]).sum(2)
    return float((is_new & alive[ids] & (squares <= kth[:, None] * (1 + _ROUNDING))).mean())
