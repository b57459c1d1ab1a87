"""Takes rows out of the codes, and puts others in.

An edit leaves what it is given as it is. It returns new codes that share its arrays, and the steps
that make those arrays fit them. All that can fail or take long is done before the first step.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nearproof.errors import InputError
from nearproof.index import _native, regrouping
from nearproof.index.arrays import Bytes, Ids, Longs, Steps, Vectors, resized
from nearproof.index.codes import ENCODING, Codes
from nearproof.index.ids import Removal, RowIds, moving_rows, renamed
from nearproof.index.lists import BLOCK_ROWS, NOWHERE, Lists, counted
from nearproof.index.workers import Workers

_LEAST_WEIGHT = 512
"""Rows count as having so many dimensions, so that a few thousand make blocks for many threads."""


@dataclass(frozen=True)
class Staged:
    """Rows that are coded, and not in the lists yet."""

    rows: Ids
    homes: Ids
    """Shape (assignments, rows): the list of each entry."""
    entries: Lists
    """A single list, in the order of `homes`."""
    tails: Bytes
    outliers: Ids
    longest: float


def homes_of(codes: Codes) -> Ids:
    """Raises InputError unless the lists hold each row as often as an edit counts on."""
    if codes.homes is not None:
        return codes.homes
    homes, copies = np.full((codes.rows, codes.assignments), NOWHERE, np.uint32), codes.equal_rows
    fits = _native.find_homes(*codes.lists.arrays, homes)
    uncoded = np.flatnonzero(homes[:, -1] == NOWHERE)
    if not (fits and np.array_equal(uncoded, np.sort(copies.ids))):
        raise InputError("The index is damaged: its lists lack a row. Build it again.")
    return homes


def staged(codes: Codes, vectors: Vectors, rows: Ids, workers: Workers, held: bool) -> Staged:
    """Codes the `rows`. They are among the `vectors` if these are `held`, and else all of them."""
    count, kernel, assignments = len(rows), workers.kernel, codes.assignments
    homes = np.empty((assignments, count), np.uint32)
    slots = np.arange(homes.size, dtype=np.uint32).reshape(homes.shape)
    entries = Lists.single(homes.size, codes.lists.dim)
    tails, odd = np.empty((count, codes.tails.shape[1]), np.uint8), np.empty(count, np.bool_)
    lengths = [0.0]

    def code(block: slice) -> None:
        given = vectors[rows[block]] if held else vectors[block]
        places = slots[:, block].T, homes[:, block].T
        with codes.projection.reading(given, range(count)[block], kernel) as raw:
            scores, longest = codes.write(raw, rows[block], entries, tails[block], *places)
        odd[block] = scores > 1
        lengths.append(longest)

    workers.each_block((count, max(codes.dim, _LEAST_WEIGHT)), code, None if held else ENCODING)
    return Staged(rows, homes, entries, tails, rows[odd], max(lengths))


def with_entries(codes: Codes, more: Staged, rows: int) -> tuple[Codes, Steps]:
    """The staged rows must have no entries yet. With them, there are `rows` in all."""
    assert codes.homes is not None and codes.churn is not None
    arrivals = counted(more.homes, len(codes.churn))
    lists, steps = codes.lists.with_room_for(arrivals)
    append = lists.blocks, lists.starts, lists.sizes.copy(), more.entries.blocks, more.homes
    steps.append(partial(_native.append_entries, *append))
    homes, copying = resized(codes.homes, codes.rows, rows)
    steps += [*copying, partial(operator.setitem, homes, more.rows, more.homes.T)]
    tails, copying = resized(codes.tails, codes.rows, rows)
    steps += [*copying, partial(operator.setitem, tails, more.rows, more.tails)]
    return replace(
        codes,
        rows=rows,
        lists=Lists(lists.blocks, lists.starts, lists.sizes + arrivals),
        tails=tails,
        longest=max(codes.longest, more.longest),
        homes=homes,
        churn=codes.churn + arrivals,
    ), steps


def without(codes: Codes, removal: Removal, ids: RowIds) -> tuple[Codes, Steps]:
    """`ids` are those from before the removal."""
    assert codes.homes is not None
    (old, new), copies, steps = removal.renaming, codes.equal_rows, Steps()
    if len(copies.ids) and (np.isin(copies.firsts, old).any() or np.isin(copies.ids, old).any()):
        rows, labels = regrouping.members_of(copies)
        stays = ~np.isin(rows, removal.gone)
        rows, labels = regrouping.by_id(rows[stays], labels[stays], ids)
        # The next of a group inherits the entries of a first that goes.
        firsts, heirs = regrouping.successions(rows, labels)
        copies = regrouping.grouped(renamed(rows, old, new), labels)
        steps += moving_rows(codes.homes, firsts, heirs) + moving_rows(codes.tails, firsts, heirs)
        new = new.copy()
        new[np.searchsorted(old, firsts)] = renamed(heirs, *removal.renaming)
    steps += removal.moving(codes.homes) + removal.moving(codes.tails)
    left, renaming = with_rows_renamed(codes, old, new)
    exact_rows = np.unique(renamed(codes.exact_rows, old, new))
    exact_rows = exact_rows[exact_rows != NOWHERE]
    left = replace(left, rows=removal.rows, equal_rows=copies, exact_rows=exact_rows)
    return left, renaming + steps


def with_rows_renamed(codes: Codes, old: Ids, new: Ids) -> tuple[Codes, Steps]:
    """In the lists alone. `old` ascends, and a row loses its entries if it becomes NOWHERE."""
    assert codes.homes is not None and codes.churn is not None
    homes, lists = codes.homes[old], codes.lists
    departures = counted(homes[new == NOWHERE], len(lists.sizes))
    touched = np.flatnonzero(counted(homes, len(lists.sizes))).astype(np.uint32)
    rename = lists.blocks, lists.starts, lists.sizes.copy(), touched, old, new
    lists = Lists(lists.blocks, lists.starts, lists.sizes - departures)
    left = replace(codes, lists=lists, churn=codes.churn + departures)
    return left, [partial(_native.rename_entries, *rename)]


def with_ids(codes: Codes, own: Longs, next_id: int) -> Codes:
    """Gives codes that were just built their ids, in place."""
    if next_id == len(own) and (own == np.arange(len(own))).all():
        return codes
    ids = RowIds(own, next_id)
    rows, labels = regrouping.by_id(*regrouping.members_of(codes.equal_rows), ids)
    firsts, heirs = regrouping.successions(rows, labels)
    if len(firsts):
        every_list = np.arange(len(codes.lists.sizes), dtype=np.uint32)
        _native.rename_entries(*codes.lists.arrays, every_list, firsts, heirs)
        codes.tails[heirs] = codes.tails[firsts]
        codes = codes.with_exact_rows(renamed(codes.exact_rows, firsts, heirs))
    return replace(codes, ids=ids, equal_rows=regrouping.grouped(rows, labels))


def rows_in(lists: Lists, numbers: Longs) -> Ids:
    """Those with an entry in any of these lists, ascending."""
    return np.unique(lists.ids[np.divmod(lists.slots(numbers), BLOCK_ROWS)])
