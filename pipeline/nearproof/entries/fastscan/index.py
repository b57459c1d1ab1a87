"""Lists of 4-bit codes, scanned with SIMD look-ups. A shortlist is then ranked exactly."""

import math
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

TRAINING_ROWS_PER_LIST = 64
LEAST_TRAINING_ROWS = 4096
BATCH_QUERIES = 4096


class FastScan:
    def __init__(self, dim: int) -> None:
        self.dim = dim

    def add(self, xb: NDArray[Any]) -> None:
        xb = np.ascontiguousarray(xb, np.float32)
        lists = max(1, min(math.isqrt(len(xb)), len(xb) // TRAINING_ROWS_PER_LIST))
        codes = self.dim if self.dim % 2 else self.dim // 2
        self.index = faiss.index_factory(self.dim, f"IVF{lists},PQ{codes}x4fs,RFlat")
        self.lists = faiss.extract_index_ivf(self.index)
        rows = max(TRAINING_ROWS_PER_LIST * lists, LEAST_TRAINING_ROWS)
        self.index.train(xb[np.random.default_rng(0).permutation(len(xb))[:rows]])
        self.index.add(xb)

    def search(
        self, xq: NDArray[Any], k: int, visit: int = 128, shortlist: int = 200
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        self.lists.nprobe = visit
        distances, ids = np.empty((len(xq), k), np.float32), np.empty((len(xq), k), np.int64)
        for start in range(0, len(xq), BATCH_QUERIES):
            batch = slice(start, start + BATCH_QUERIES)
            squares, found = self.index.search(xq[batch], max(k, shortlist))
            # SIFT1M has tied neighbours, and its ground truth lists the lower id first.
            nearest = np.lexsort((found, squares))[:, :k]
            distances[batch] = np.sqrt(np.take_along_axis(squares, nearest, 1))
            ids[batch] = np.take_along_axis(found, nearest, 1)
        return distances, ids
