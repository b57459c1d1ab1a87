"""Searches some of the rows of an index that has no originals, on a copy of their codes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nearproof.index.arrays import Ids, Longs, Vectors
from nearproof.index.codes import Codes
from nearproof.index.copies import NO_COPIES
from nearproof.index.ids import renamed
from nearproof.index.lazy import cached_property
from nearproof.index.lists import BLOCK_ROWS, Lists, entry_bytes, tally
from nearproof.index.runner import PlanRunner, SearchResult
from nearproof.index.tuning import exhaustive_plan

_LISTS_AT_ONCE = 256


class CodeSubsets:
    def __init__(self, codes: Codes, kernel: str, working_bytes: int, spare_bytes: float) -> None:
        self._codes, self._kernel, self._working_bytes = codes, kernel, working_bytes // 2
        self._has_room_for_slots = spare_bytes >= 4 * codes.rows

    def search(self, rows: Ids, queries: Vectors, k: int, threads: int) -> SearchResult:
        """Among all of these rows, which ascend."""
        size = max(self._working_bytes // (2 * entry_bytes(self._codes.lists.dim) + 64), 1)
        best = self._search_part(rows[:size], queries, k, threads)
        for at in range(size, len(rows), size):
            found = self._search_part(rows[at : at + size], queries, k, threads)
            distances = np.hstack([best.distances, found.distances])
            numbers = np.hstack([best.ids, found.ids])
            order = np.lexsort((self._codes.ids.of(numbers), distances))[:, :k]
            best.distances = np.take_along_axis(distances, order, 1)
            best.ids = np.take_along_axis(numbers, order, 1)
        return best

    def _search_part(self, rows: Ids, queries: Vectors, k: int, threads: int) -> SearchResult:
        codes, (groups, centroids) = self._codes, self._codes.search_levels
        lists = _holding(codes.lists, self._slots_of(self._coded_as(rows)), rows)
        held = np.flatnonzero(lists.sizes).astype(np.uint32)
        part = replace(codes, assignments=1, lists=lists, equal_rows=NO_COPIES)
        # Only the lists that hold any of the rows are ranked.
        levels = groups, _holding(centroids, self._centroid_slots[held], held)
        vars(part)["search_levels"] = levels
        runner = PlanRunner(part, None, self._kernel, threads, self._working_bytes)
        return runner.search(
            queries, k, replace(exhaustive_plan(runner.has_tails), nprobe=len(held))
        )

    def _coded_as(self, rows: Ids) -> Ids:
        """A copy has the code of the first of its group."""
        copies, firsts = self._copies
        return renamed(rows, copies, firsts) if len(copies) else rows

    def _slots_of(self, rows: Ids) -> Ids:
        if self._has_room_for_slots:
            return self._slots[rows]
        distinct, places = np.unique(rows, return_inverse=True)
        slots = np.empty(len(distinct), np.uint32)
        for own_slots, own_rows in _entries(self._codes.lists):
            at = np.searchsorted(distinct, own_rows).clip(max=len(distinct) - 1)
            is_wanted = distinct[at] == own_rows
            slots[at[is_wanted]] = own_slots[is_wanted]
        return slots[places]

    @cached_property
    def _slots(self) -> Ids:
        return _slots_by_id(self._codes.lists, self._codes.rows)

    @cached_property
    def _centroid_slots(self) -> Ids:
        return _slots_by_id(self._codes.search_levels[-1], len(self._codes.lists.sizes))

    @cached_property
    def _copies(self) -> tuple[Ids, Ids]:
        copies = self._codes.equal_rows
        order = np.argsort(copies.ids)
        return copies.ids[order], np.repeat(copies.firsts, np.diff(copies.starts))[order]


def _entries(lists: Lists) -> Iterator[tuple[Longs, Ids]]:
    """Their slots and ids, some at a time."""
    for first in range(0, len(lists.sizes), _LISTS_AT_ONCE):
        slots = lists.slots(np.arange(first, min(first + _LISTS_AT_ONCE, len(lists.sizes))))
        yield slots, lists.ids[np.divmod(slots, BLOCK_ROWS)]


def _slots_by_id(lists: Lists, count: int) -> Ids:
    by_id = np.zeros(count, np.uint32)
    for slots, ids in _entries(lists):
        by_id[ids] = slots
    return by_id


def _holding(lists: Lists, slots: Ids, ids: Ids) -> Lists:
    """The same lists with only these entries, under these ids."""
    source = np.divmod(slots, BLOCK_ROWS)
    places = lists.owners(source[0].astype(np.int64)).astype(np.uint32)
    part = Lists.with_room(tally(places, len(lists.sizes)), lists.dim)
    part.claim(places)
    target = np.divmod(places, BLOCK_ROWS)
    part.words[target] = lists.words[source]
    part.ids[target] = ids
    return part
