"""Checks all that the engine relies on, so that no loaded file makes it read outside its arrays."""

import math

import numpy as np

from nearproof.index._native import MAX_DIM
from nearproof.index.arrays import Ids
from nearproof.index.built import Built, Wear
from nearproof.index.config import IndexConfig
from nearproof.index.ids import MAX_ID
from nearproof.index.inputs import LARGEST_NORM
from nearproof.index.layout import MAX_HEAD_DIM, MAX_ROWS, TAIL_FOOTER_BYTES
from nearproof.index.lists import BLOCK_ROWS, Lists, entry_bytes
from nearproof.index.projection import coded_axes_shape
from nearproof.index.stored_tags import are_sound


def require_sound(config: IndexConfig, built: Built, file: tuple[int, Ids | None] | None) -> None:
    """Raises ValueError if it is not. `file` has its number of rows, and the index's among them."""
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
        and len(codes.tails) == codes.rows <= MAX_ROWS
        and projection.mean.shape == (padded,)
        and codes.lists.sizes.sum() == (codes.rows - codes.equal_rows.ids.size) * codes.assignments
        and 0 <= projection.radius <= 2 * LARGEST_NORM
        and (projection.radius > 0) == (config.metric != "l2")
        and projection.coded_axes.shape == coded_axes_shape(axes, padded)
        and codes.routing.centroids.shape == (len(codes.lists.sizes), head)
        and built.trained_rows > 0
        and (codes.churn is None or codes.churn.shape == codes.lists.sizes.shape)
        and geometry.suits(codes.routing)
        and projection.outlier_length > 0
        and 0 < frame.scale < math.inf
        and (frame.origin is None or frame.origin.shape == (codes.dim,))
        and (sample is None or (sample.shape[1:] == (codes.dim,) and len(sample) > 0))
        and (not built.originals or built.originals.rows.shape == (codes.rows, codes.dim)),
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
    require(
        all(map(_has_each_id_once, codes.routing.levels, counts[1:])),
        "it has a centroid twice, or lacks one",
    )
    copies = codes.equal_rows
    require(
        all(_are_rows(ids, codes.rows) for ids in (codes.exact_rows, copies.firsts, copies.ids))
        and copies.starts.shape == (len(copies.firsts) + 1,)
        and copies.starts[0] == 0
        and copies.starts[-1] == len(copies.ids)
        and (copies.starts[1:] > copies.starts[:-1]).all()
        and (copies.firsts[1:] > copies.firsts[:-1]).all()
        and not np.isin(copies.firsts, copies.ids).any(),
        "its copies or exact rows point outside the index",
    )
    own, next_id = codes.ids.own, codes.ids.next_id
    require(type(next_id) is int and 0 <= next_id <= MAX_ID + 1, "its next id is impossible")
    if own is not None:
        are_known = own.min(initial=0) >= 0 and int(own.max(initial=-1)) < next_id
        require(own.shape == (codes.rows,) and are_known, "its ids do not fit its rows")
    if file:
        length, rows = file
        fit = length == codes.rows if rows is None else len(rows) == codes.rows
        require(
            fit and length > 0 and (rows is None or _are_rows(rows, length)), "its file is short"
        )
    require(not built.tags or are_sound(built.tags, codes.rows), "its tags do not fit its rows")
    require(not built.wear or _is_possible(built.wear), "its counts of changes are impossible")
    require(curve.is_sound(has_tails=tail_bytes > 0), "its search settings are impossible")


def _is_possible(wear: Wear) -> bool:
    marks = wear.tidied_at, wear.measured_at, wear.renewing_from or 0
    counts: tuple[int, ...] = *marks, wear.changes, wear.tuned_rows, wear.list_factor, wear.added
    counts += wear.strangers, wear.strangers_tried_at
    ids = *wear.untried, *wear.latest_strangers
    return (
        all(type(count) is int and 0 <= count < 2**62 for count in counts)
        and max(marks) <= wear.changes
        and 0 < wear.list_factor < 1 << 16
        and math.isfinite(wear.unseen_share)
        and wear.unseen_limit >= 0
        and 1 <= wear.caution < math.inf
        and all(type(each) is int and 0 <= each <= MAX_ID for each in ids)
    )


def _are_rows(ids: Ids, rows: int) -> bool:
    return ids.ndim == 1 and bool((ids < rows).all())


def _has_each_id_once(lists: Lists, count: int) -> bool:
    ids = lists.ids.ravel()[lists.slots(np.arange(len(lists.sizes)))]
    return len(np.unique(ids)) == len(ids) == count


def _ids_are_below(lists: Lists, limit: int) -> bool:
    """Free slots do not count: an earlier release's `add` that failed may have left ids in them."""
    if lists.ids.max(initial=0) < limit:
        return True
    blocks, places = np.nonzero(lists.ids >= limit)
    owners = lists.owners(blocks)
    return bool(
        (BLOCK_ROWS * (blocks - lists.starts[owners]) + places >= lists.sizes[owners]).all()
    )


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)
