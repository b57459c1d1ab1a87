"""The user's ids. The engine knows only row numbers, which always run from 0 without a gap."""

import operator
from collections.abc import Collection, KeysView, ValuesView
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearproof.errors import InputError
from nearproof.index import _native
from nearproof.index.arrays import Ids, Longs, Steps, resized
from nearproof.index.lazy import cached_property
from nearproof.index.lists import NOWHERE

MAX_ID = 2**63 - 1
ID_BYTES = 8
TABLE_BYTES = 6
"""For each row, in the hash table that finds it by its id."""

GivenIds = ArrayLike | Collection[int]


def checked_ids(ids: GivenIds, what: str = "ids") -> Longs:
    """One id or a sequence of them, as contiguous int64 of shape (ids,)."""
    if isinstance(ids, set | frozenset):
        raise InputError(f"The {what} are a set, which has no order. Give them as a list.")
    if isinstance(ids, np.ma.MaskedArray) and np.ma.is_masked(ids):
        raise InputError(f"Some of the {what} are masked. Give only the others.")
    if isinstance(ids, KeysView | ValuesView):
        ids = list(ids)
    elif getattr(ids, "dtype", None) == np.object_:
        ids = np.asarray(ids).tolist()
    if isinstance(ids, list | tuple) and not {bool, np.bool_}.isdisjoint(map(type, ids)):
        raise InputError(f"The {what} must be integers from 0 to 2**63 - 1, not bool.")
    given = np.asarray(ids)
    if given.ndim > 1:
        raise InputError(f"The {what} have shape {given.shape}, expected a flat sequence.")
    if given.size and given.dtype.kind not in "iu":
        raise InputError(f"The {what} must be integers from 0 to 2**63 - 1, not {given.dtype}.")
    values = np.ascontiguousarray(given, np.int64)
    if values.size and values.min() < 0:
        bad = given.ravel()[values.argmin()]
        raise InputError(f"The {what} must be integers from 0 to 2**63 - 1, and one is {bad}.")
    return values


def checked_new_ids(ids: GivenIds, count: int) -> Longs:
    values = checked_ids(ids)
    if len(values) != count:
        raise InputError(f"There are {len(values):,} ids for {count:,} vectors.")
    if count > 1 and (twice := np.diff(in_order := np.sort(values)) == 0).any():
        raise InputError(f"The id {in_order[twice.argmax()]} is given to more than one vector.")
    return values


@dataclass(frozen=True)
class Removal:
    """The last rows move into the holes that the removed ones leave. All three arrays ascend."""

    rows: int
    """How many remain."""
    gone: Ids
    movers: Ids
    holes: Ids
    """The movers' new numbers."""

    @classmethod
    def of(cls, gone: NDArray[np.integer[Any]], rows: int) -> Self:
        numbers = np.unique(gone).astype(np.uint32)
        left = rows - len(numbers)
        holes = numbers[: np.searchsorted(numbers, left)]
        stays = np.ones(len(numbers), np.bool_)
        stays[numbers[len(holes) :] - np.uint32(left)] = False
        return cls(left, numbers, (left + np.flatnonzero(stays)).astype(np.uint32), holes)

    @cached_property
    def renaming(self) -> tuple[Ids, Ids]:
        """The rows that go or move, ascending, and their new numbers or NOWHERE."""
        last = np.arange(self.rows, self.rows + len(self.gone), dtype=np.uint32)
        numbers = np.full(len(self.holes) + len(last), NOWHERE, np.uint32)
        numbers[len(self.holes) :][self.movers - np.uint32(self.rows)] = self.holes
        return np.concatenate([self.holes, last]), numbers

    def moving(self, array: NDArray[Any]) -> Steps:
        """Applies it to an array that has an item for each row."""
        return moving_rows(array, self.movers, self.holes)


def moving_rows(array: NDArray[Any], rows: Ids, to: Ids) -> Steps:
    matrix = array[:, None] if array.ndim == 1 else array
    return [partial(_native.move_rows, matrix.view(np.uint8), rows, to)] if array.size else []


def renamed(rows: Ids, old: Ids, new: Ids) -> Ids:
    """`rows`, with `new[i]` for `old[i]`. `old` ascends and is not empty."""
    places = np.searchsorted(old, rows).clip(max=len(old) - 1)
    return np.where(old[places] == rows, new[places], rows)


@dataclass(eq=False)
class RowIds:
    """Its methods take the number of rows as `count`."""

    own: Longs | None = None
    """Each row's id, and spare room. None as long as each id is its row's number."""
    next_id: int = 0
    """If there are own ids: one more than the highest that there ever was."""
    _table: Ids | None = field(default=None, repr=False)
    """Made when an id is first looked up, so that an index which only searches has none."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.own, self._table) if array is not None)

    def of(self, rows: NDArray[np.integer[Any]]) -> Longs:
        """The ids of these rows. -1 stays -1."""
        if self.own is None or not len(self.own):
            return np.asarray(rows, np.int64)
        ids: Longs = self.own.take(rows, mode="clip")
        ids[rows < 0] = -1
        return ids

    def rows_of(self, ids: Longs, count: int) -> Longs:
        """-1 for an id that is not there."""
        if self.own is None:
            return np.where(ids < count, ids, -1)
        if self._table is None:
            table = np.full(len(self.own) * TABLE_BYTES // 4 + 2, NOWHERE, np.uint32)
            _native.insert_ids(table, self.own, np.arange(count, dtype=np.uint32))
            self._table = table
        rows = np.empty(len(ids), np.int64)
        _native.find_ids(self._table, self.own, ids, rows)
        return rows

    def following(self, count: int, more: int) -> Longs:
        """The ids of rows that are added without any."""
        first = count if self.own is None else self.next_id
        if first + more - 1 > MAX_ID:
            raise InputError(f"No {more:,} ids follow the id {first - 1}: give the ids yourself.")
        return first + np.arange(more, dtype=np.int64)

    def without(self, removal: Removal) -> tuple["RowIds", Steps]:
        ids = self._spelled_out(removal.rows + len(removal.gone))
        assert ids.own is not None
        steps = removal.moving(ids.own)
        if (table := ids._table) is not None:
            steps.insert(0, partial(_native.erase_ids, table, ids.own, removal.renaming[0]))
            steps.append(partial(_native.insert_ids, table, ids.own, removal.holes))
        # A search may give `self` a table before the steps are taken, and they would miss that.
        return RowIds(ids.own, ids.next_id, table), steps

    def extended(self, count: int, more: Longs) -> tuple["RowIds", Steps]:
        rows = np.arange(count, count + len(more), dtype=np.uint32)
        if self.own is None and (more == rows).all():
            return self, []
        ids = self._spelled_out(count)
        assert ids.own is not None
        own, steps = resized(ids.own, count, count + len(more))
        steps.append(partial(operator.setitem, own, slice(count, count + len(more)), more))
        table = ids._table if own is ids.own else None
        if table is not None:
            steps.append(partial(_native.insert_ids, table, own, rows))
        return RowIds(own, max(ids.next_id, int(more.max()) + 1), table), steps

    def copy(self, count: int) -> "RowIds":
        return self if self.own is None else RowIds(self.own[:count].copy(), self.next_id)

    def _spelled_out(self, count: int) -> "RowIds":
        return RowIds(np.arange(count, dtype=np.int64), count) if self.own is None else self
