"""Checks all that the engine relies on, so that no loaded file makes it read outside its arrays."""

import math

import numpy as np

from nearproof.index._native import MAX_DIM
from nearproof.index.arrays import Ids, Vectors
from nearproof.index.built import Built
from nearproof.index.config import IndexConfig
from nearproof.index.inputs import LARGEST_NORM
from nearproof.index.layout import MAX_HEAD_DIM, TAIL_FOOTER_BYTES
from nearproof.index.lists import BLOCK_ROWS, Lists, entry_bytes
from nearproof.index.projection import coded_axes_shape


def require_sound(config: IndexConfig, built: Built, vectors: Vectors | None) -> None:
    """Raises ValueError if it is not."""
    config.check()
    codes, curve, sample = built.codes, built.curve, built.sample_queries
    projection, head, frame = codes.projection, codes.lists.dim, built.frame
    geometry = projection.geometry
    padded = geometry.padded_dim(config.dim, config.metric)
    _, tail_bytes = codes.tails.shape
    tail_dim = max(2 * (tail_bytes - TAIL_FOOTER_BYTES), 0)
    axes = head if codes.has_corrections else head + tail_dim
    require(
        0 < head <= MAX_HEAD_DIM
        and head % 16 == tail_bytes % 16 == 0
        and head + tail_dim <= MAX_DIM + 64
        and codes.assignments in (1, 2)
        and (not codes.has_corrections or (geometry.takes_corrections and codes.assignments == 1))
        and len(codes.tails) == codes.rows > 0
        and projection.mean.shape == (padded,)
        and codes.lists.sizes.sum() == (codes.rows - codes.equal_rows.ids.size) * codes.assignments
        and 0 <= projection.radius <= 2 * LARGEST_NORM
        and (projection.radius > 0) == (config.metric != "l2")
        and projection.coded_axes.shape == coded_axes_shape(axes, padded)
        and codes.routing.centroids.shape == (len(codes.lists.sizes), head)
        and 0 < built.checked_rows <= codes.rows
        and geometry.suits(codes.routing)
        and projection.outlier_length > 0
        and 0 < frame.scale < math.inf
        and (frame.origin is None or frame.origin.shape == (codes.dim,))
        and (sample is None or (sample.shape[1:] == (codes.dim,) and len(sample) > 0))
        and (vectors is None or vectors.shape == (codes.rows, codes.dim)),
        "its arrays do not fit together",
    )
    # A later add inverts the axes, and LAPACK takes only finite ones.
    scales = projection.coded_axes.view(np.float32)[:, BLOCK_ROWS : 2 * BLOCK_ROWS]
    require(np.isfinite(scales).all(), "its axes are not finite")
    levels = (*codes.routing.levels, codes.lists)
    counts = [1, *(len(level.sizes) for level in levels[1:]), codes.rows]
    for level, count, id_count in zip(levels, counts, counts[1:], strict=False):
        require(
            level.blocks.shape[1:] == (BLOCK_ROWS * entry_bytes(head),)
            and level.starts.shape == level.sizes.shape == (count,)
            and level.starts[0] == level.starts.min() == 0
            and level.starts.max() <= len(level.blocks)
            and (level.sizes <= level.room).all()
            and _ids_are_below(level, id_count),
            "its lists point outside the index",
        )
    require(all(map(_has_distinct_ids, codes.routing.levels)), "it has a centroid twice")
    copies = codes.equal_rows
    require(
        all(_are_rows(ids, codes.rows) for ids in (codes.exact_rows, copies.firsts, copies.ids))
        and copies.starts.shape == (len(copies.firsts) + 1,)
        and copies.starts[0] == copies.starts.min() == 0
        and copies.starts.max() <= len(copies.ids),
        "its copies or exact rows point outside the index",
    )
    require(curve.is_sound(has_tails=tail_bytes > 0), "its search settings are impossible")


def _are_rows(ids: Ids, rows: int) -> bool:
    return ids.ndim == 1 and bool((ids < rows).all())


def _has_distinct_ids(lists: Lists) -> bool:
    sizes = lists.sizes.astype(np.int64)
    firsts = BLOCK_ROWS * lists.starts - (np.cumsum(sizes) - sizes)
    ids = lists.ids.ravel()[np.repeat(firsts, sizes) + np.arange(sizes.sum())]
    return len(np.unique(ids)) == len(ids)


def _ids_are_below(lists: Lists, limit: int) -> bool:
    """Free slots do not count: an `add` that failed may have left its ids in them."""
    if lists.ids.max() < limit:
        return True
    blocks, places = np.nonzero(lists.ids >= limit)
    owners = lists.owners(blocks)
    return bool(
        (BLOCK_ROWS * (blocks - lists.starts[owners]) + places >= lists.sizes[owners]).all()
    )


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)
