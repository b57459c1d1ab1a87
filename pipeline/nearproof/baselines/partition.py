"""The lists of an inverted file, and the coarse quantizer that finds the nearest of them."""

import math
from typing import Any

import faiss

from nearproof.data.vectors import Array

TRAINING_ROWS_PER_LIST = 40
FLAT_VALUES = 1 << 19
"""Centroids with up to this many values in all are quickest to compare in one matrix product."""


def list_count(rows: int, per_root: float) -> int:
    """The power of two nearest to `per_root` times the root of the rows, if they can train it."""
    wanted = min(per_root * math.sqrt(rows), rows / TRAINING_ROWS_PER_LIST)
    return 1 << max(round(math.log2(wanted)), 0)


def train_quantizer(points: Array, lists: int, metric: int, seed: int) -> Any:
    """An index of the centroids. Many are themselves kept in lists of fast-scan codes."""
    width = points.shape[1]
    layout = f"IVF{math.isqrt(lists)},PQ{width // 2}x4fs,RFlat"
    is_flat = lists * width <= FLAT_VALUES or lists < 2048 or width % 2
    quantizer = faiss.index_factory(width, "Flat" if is_flat else layout, metric)
    aim_quantizer(quantizer, 1)
    clustering = faiss.Clustering(width, lists)
    clustering.niter, clustering.seed, clustering.min_points_per_centroid = 10, seed, 1
    clustering.spherical = metric == faiss.METRIC_INNER_PRODUCT
    clustering.train(points, quantizer)
    return quantizer


def aim_quantizer(quantizer: Any, lists: int) -> None:
    """Has a two-level quantizer look just widely enough to find that many lists."""
    quantizer = faiss.downcast_index(quantizer)
    if isinstance(quantizer, faiss.IndexRefine):
        faiss.extract_index_ivf(quantizer).nprobe = 12 + lists // 4
        quantizer.k_factor = 1 + 8 / lists
