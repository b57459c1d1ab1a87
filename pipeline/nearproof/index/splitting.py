"""Splits lists that have grown, and merges those that have emptied.

Such lists are dissolved together. A short k-means on their rows gives them as many successors as
their entries call for, and those rows are assigned and coded again.
"""

from dataclasses import replace

import numpy as np

from nearproof.index import edits, regrouping
from nearproof.index.arrays import Doubles, Floats, Ids, Longs, Mask, Steps, Vectors
from nearproof.index.codes import Codes
from nearproof.index.ids import RowIds
from nearproof.index.layout import Layout
from nearproof.index.lists import BLOCK_ROWS, NOWHERE, Lists, counted
from nearproof.index.rerouting import drawn, new_numbers, refined, rerouted
from nearproof.index.routing import Routing
from nearproof.index.workers import BLOCK_VALUES, Workers

# As shares of the usual size. They lie far apart, so that a successor is not due again soon.
_LONG, _SHORT = 1.6, 0.3
_LEAST_CHURN = 1 / 8
"""A list is left alone until this share of it has changed, which bounds the work for each row."""
_STALE_CHURN = 3
"""After this many times its size have come and gone, a list's centroid may be out of place."""
_LISTS_FOR_BIAS = 64


def due_lists(codes: Codes, layout: Layout, merges: bool) -> Longs:
    """The next few to dissolve. `layout` is what a new index of these rows would have."""
    assert codes.churn is not None
    sizes, usual = codes.lists.sizes, _usual_size(layout)
    turnover = codes.churn / np.maximum(sizes, usual)
    odd = (sizes > _LONG * usual) | merges & ((sizes < _SHORT * usual) | (turnover > _STALE_CHURN))
    due = np.flatnonzero(odd & (turnover >= _LEAST_CHURN) | merges & (sizes == 0))
    before = np.cumsum(sizes[due]) - sizes[due]
    return due[before < 8 * BLOCK_VALUES // max(codes.dim, 128)]


def dissolving(
    codes: Codes,
    due: Longs,
    vectors: Vectors,
    ids: RowIds,
    layout: Layout,
    workers: Workers,
    rng: np.random.Generator,
) -> tuple[Codes, Steps]:
    """The codes with successors in place of the `due` lists. `vectors` are the originals."""
    assert codes.homes is not None and codes.churn is not None
    homes, count, usual = codes.homes, len(codes.churn), _usual_size(layout)
    is_gone = np.zeros(count, np.bool_)
    is_gone[due] = True
    members = edits.rows_in(codes.lists, due)
    folded, distinct = regrouping.folding(codes, members, vectors, ids, workers)
    kept_homes = homes[members[distinct != NOWHERE]]

    nearest = kept_homes[:, 0]
    sample = np.flatnonzero(is_gone[nearest])
    loads = counted(kept_homes, count) * is_gone
    sample, seeds = drawn(sample, nearest[sample], loads / usual, bool(is_gone.all()), rng)
    numbers = members[distinct != NOWHERE][sample].astype(np.int64)
    heads = codes.projection.heads_of(vectors, numbers, workers)
    centroids, parents = refined(heads, seeds, nearest[sample], codes.routing.centroids, workers)
    usual_group = layout.lists / layout.groups
    routing, parents, is_gone = rerouted(
        codes.routing, is_gone, centroids, parents, usual_group, workers, rng
    )

    # The lists of a group that was dissolved have new centroids too.
    others = np.setdiff1d(edits.rows_in(codes.lists, np.flatnonzero(is_gone)), members, True)
    leaving = np.union1d(members, others)
    arriving = np.union1d(distinct[distinct != NOWHERE], others)
    emptied, steps = edits.with_rows_renamed(codes, leaving, np.full_like(leaving, NOWHERE))
    emptied = _renumbered(replace(folded, lists=emptied.lists), routing, parents, is_gone)
    assert emptied.homes is not None
    emptied.homes[leaving] = NOWHERE
    again = edits.staged(emptied, vectors, arriving, workers, held=True)
    filled, filling = edits.with_entries(emptied, again, codes.rows)
    routing = _with_own_widths(codes, routing, np.isin(parents, due), heads, again, workers)
    return replace(filled, routing=routing, churn=emptied.churn), steps + filling


def _usual_size(layout: Layout) -> float:
    return max(layout.entries / layout.lists, 64)


def _renumbered(codes: Codes, routing: Routing, former: Longs, is_gone: Mask) -> Codes:
    """The lists that are gone must be empty. Their successors start where they did."""
    assert codes.homes is not None and codes.churn is not None
    lists = Lists(codes.lists.blocks, codes.lists.starts[former], codes.lists.sizes[former])
    homes = new_numbers(former, is_gone).take(codes.homes, mode="clip")
    churn = codes.churn[former] * ~is_gone[former]
    return replace(codes, routing=routing, lists=lists, homes=homes, churn=churn)


def _with_own_widths(
    old: Codes,
    routing: Routing,
    is_fresh: Mask,
    heads: Floats,
    again: edits.Staged,
    workers: Workers,
) -> Routing:
    """A successor has its parent's spread and bias so far. `heads` are of some of its rows."""
    geometry = old.projection.geometry
    if len(routing.spreads):
        spreads = np.where(is_fresh, geometry.spreads(routing, heads, workers), routing.spreads)
        return geometry.biased(replace(routing, spreads=spreads), old.projection.radius)
    if not len(routing.list_bias):
        return routing

    def widths(lists: Lists, slots: Longs, homes: Ids | Longs, count: int) -> Doubles:
        squares = np.square(lists.scales[np.divmod(slots, BLOCK_ROWS)], dtype=np.float64)
        return np.asarray(np.bincount(homes, squares, count) / counted(homes, count).clip(1))

    count = len(old.lists.sizes)
    slots = old.lists.slots(np.arange(0, count, 1 + count // _LISTS_FOR_BIAS))
    usual = widths(old.lists, slots, old.lists.owners(slots // BLOCK_ROWS), count)
    share = np.median(old.routing.list_bias[usual > 0] / usual[usual > 0]) if usual.any() else 0
    own = widths(again.entries, np.arange(again.homes.size), again.homes.ravel(), len(is_fresh))
    list_bias = np.where(is_fresh, share * own, routing.list_bias).astype(np.float32)
    return replace(routing, list_bias=list_bias)
