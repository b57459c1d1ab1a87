"""The baseline for sparse rows: an exact search over inverted lists, on SciPy."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearproof.neighbours.guest.context import Context

_SCORES_AT_ONCE = 1 << 22
_FILE = "lists-v1.npz"


class InvertedIndex:
    def __init__(self, dim: int, context: Context) -> None:
        self.threads = context.threads

    def add(self, xb: Any) -> None:
        if not sparse.issparse(xb):
            raise TypeError("sparse-exact is for sparse rows. For dense ones there is faiss-flat")
        self.lists = xb.T.tocsr()

    def search(self, xq: Any, k: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        count, rows = xq.shape[0], self.lists.shape[1]
        distances, ids = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
        step = max(1, _SCORES_AT_ONCE // rows)

        def answer(start: int) -> None:
            for query, scores in enumerate(
                (xq[start : start + step] @ self.lists).toarray(), start
            ):
                ids[query] = _best(scores, k)
                distances[query] = 1 - scores[ids[query]]

        with ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(answer, range(0, count, step)))
        return distances, ids

    def save(self, folder: Path) -> None:
        sparse.save_npz(folder / _FILE, self.lists, compressed=False)

    @classmethod
    def load(cls, folder: Path, xb: Any, context: Context) -> Self:
        loaded = cls(0, context)
        loaded.lists = sparse.load_npz(folder / _FILE)
        return loaded


def _best(scores: NDArray[np.float32], k: int) -> NDArray[np.intp]:
    """Highest first, with ties to the lower id."""
    rows = np.flatnonzero(scores > 0)
    rows = rows if len(rows) >= k else np.arange(len(scores))
    rows = rows[scores[rows] >= np.partition(scores[rows], -k)[-k]]
    return np.asarray(rows[np.argsort(-scores[rows], kind="stable")[:k]])
