"""The lists of an inverted file, and the coarse quantizer that finds the nearest of them."""

import math
from typing import Any

import faiss

from nearproof.data.vectors import Array

TRAINING_ROWS_PER_LIST = 32
FLAT_VALUES = 1 << 20
"""Centroids with up to this many values in all are quickest to compare in one matrix product."""


def list_count(rows: int, per_root: float) -> int:
    """The power of two nearest to `per_root` times the root of the rows, if they can train it."""
    wanted = min(per_root * math.sqrt(rows), rows / TRAINING_ROWS_PER_LIST)
    return 1 << max(round(math.log2(wanted)), 0)


def train_quantizer(points: Array, lists: int, metric: int, seed: int) -> Any:
    """An index of the centroids, made for quickly finding the one nearest to each base vector."""
    width = points.shape[1]
    quantizer = _new_quantizer(width, lists, metric, values_per_code=4)
    aim_quantizer(quantizer, 1)
    clustering = faiss.Clustering(width, lists)
    clustering.niter, clustering.seed, clustering.min_points_per_centroid = 6, seed, 1
    clustering.spherical = metric == faiss.METRIC_INNER_PRODUCT
    clustering.train(points, quantizer)
    return quantizer


def sharpen_quantizer(quantizer: Any) -> Any:
    """The same centroids under finer codes, for a search, which wants many lists in order."""
    centroids = quantizer.reconstruct_n(0, quantizer.ntotal)
    finer = _new_quantizer(quantizer.d, len(centroids), quantizer.metric_type, values_per_code=2)
    finer.train(centroids)
    finer.add(centroids)
    return finer


def aim_quantizer(quantizer: Any, lists: int) -> None:
    """Has a two-level quantizer look just widely enough to find that many lists."""
    quantizer = faiss.downcast_index(quantizer)
    if isinstance(quantizer, faiss.IndexRefine):
        faiss.extract_index_ivf(quantizer).nprobe = 12 + lists // 3
        quantizer.k_factor = 1.4 + 12 / lists


def _new_quantizer(width: int, lists: int, metric: int, values_per_code: int) -> Any:
    if lists * width <= FLAT_VALUES or width % values_per_code:
        return faiss.IndexFlat(width, metric)
    layout = f"IVF{math.isqrt(lists)},PQ{width // values_per_code}x4fs,RFlat"
    return faiss.index_factory(width, layout, metric)
