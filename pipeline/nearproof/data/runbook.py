"""A runbook of big-ann's streaming track: its steps, and which rows are alive after each."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nearproof.data.prepare import MAX_ROWS
from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.spec.document import read_mapping

Operation = Literal["insert", "delete", "replace", "search"]
_RANGES: dict[Operation, tuple[str | None, str | None]] = {
    "insert": ("", ""),
    "delete": ("", None),
    "replace": ("tags_", "ids_"),
    "search": (None, None),
}
"""What precedes `start` and `end` in the keys of the ids, and in those of the rows."""


@dataclass(frozen=True)
class Step:
    number: int
    """From 1, counting steps of all kinds."""
    operation: Operation
    ids: range = range(0)
    rows: range = range(0)
    """Of the base file: the vectors that `ids` get."""


@dataclass(frozen=True)
class Life:
    """Ids that get their rows in one step, and lose them in one."""

    ids: range
    rows: range
    steps: range
    """The numbers of those after which they are alive."""
    searches: range
    """The same, as places in `Runbook.searches`."""


@dataclass(frozen=True)
class Runbook:
    path: Path
    key: str
    """The dataset's name in the file."""
    max_pts: int
    steps: tuple[Step, ...]
    alive: tuple[int, ...]
    """How many rows there are after each step."""
    lives: tuple[Life, ...]
    """In order of their ids. Each row that a step brings is in exactly one."""
    truth_url: str | None

    @property
    def searches(self) -> list[int]:
        return [step.number for step in self.steps if step.operation == "search"]

    def rows_at(self, number: int, ids: Array) -> Array:
        """The row that each id holds after a step, or -1 if the id is not alive."""
        first_ids, first_rows, lengths, born, died = self._columns
        now = np.flatnonzero((born <= number) & (number < died))
        ids = np.asarray(ids, np.int64)
        if not len(now):
            return np.full(ids.shape, -1)
        life = now[np.searchsorted(first_ids[now], ids, "right") - 1]
        is_alive = (ids >= first_ids[life]) & (ids < first_ids[life] + lengths[life])
        return np.where(is_alive, ids - first_ids[life] + first_rows[life], -1)

    def require_rows(self, rows: int, where: object) -> None:
        if step := next((step for step in self.steps if step.rows.stop > rows), None):
            raise InputError(
                f"{self.path}: step {step.number} of {self.key} takes the rows "
                f"{step.rows.start:,} to {step.rows.stop - 1:,}, and {where} has only {rows:,}."
            )

    @cached_property
    def _columns(self) -> Array:
        facts = [
            (life.ids.start, life.rows.start, len(life.ids), life.steps.start, life.steps.stop)
            for life in self.lives
        ]
        return np.array(facts, np.int64).reshape(-1, 5).T


def read_runbook(path: Path, key: str | None = None, likely: Sequence[str] = ()) -> Runbook:
    """Without `key`, takes the file's only dataset, or the first of the `likely` that it has."""
    books = {str(name): book for name, book in read_mapping(path).items()}
    if "max_pts" in books:
        raise InputError(f"{path}: max_pts and the steps must stand under a dataset's name.")
    spelled = {name.lower(): name for name in books}
    wanted = [key] if key else [*likely, *(books if len(books) == 1 else [])]
    name = next((spelled[each.lower()] for each in wanted if each.lower() in spelled), None)
    if name is None:
        raise InputError(
            f"{path} has steps for {', '.join(books) or 'nothing'}, and none for "
            f"{' or '.join(dict.fromkeys(wanted))}. Choose with --dataset DATA:{path.name}:KEY."
        )
    try:
        book = _mapping(books[name], "it")
        max_pts, steps = _whole_number(book, "max_pts", "it"), _steps(book)
        alive, lives = _simulate(steps, max_pts)
    except ValueError as fault:
        raise InputError(f"{path}, under {name}: {fault}.") from None
    url = book.get("gt_url")
    return Runbook(path, name, max_pts, steps, alive, lives, str(url) if url else None)


def _steps(book: Mapping[Any, Any]) -> tuple[Step, ...]:
    if quoted := [key for key in book if isinstance(key, str) and key.isdecimal()]:
        raise ValueError(
            f"the step {quoted[0]!r} is text: write its number with no quotes or zeros"
        )
    for key, value in book.items():
        if type(key) is not int and isinstance(value, dict) and "operation" in value:
            raise ValueError(f"a step is named {key!r:.60}, expected its number alone")
    numbers = sorted(key for key in book if isinstance(key, int))
    for expected, number in enumerate(numbers, 1):
        if number != expected:
            raise ValueError(f"step {number} stands where step {expected} is due")
    steps = tuple(_step(number, book[number]) for number in numbers)
    if not any(step.operation == "search" for step in steps):
        raise ValueError("no step is a search")
    return steps


def _step(number: int, given: object) -> Step:
    fields = _mapping(given, who := f"step {number}")
    operation = next((each for each in _RANGES if each == fields.get("operation")), None)
    if operation is None:
        found = f"{fields.get('operation')!r:.60}"
        raise ValueError(f"{who} has the operation {found}, expected one of {', '.join(_RANGES)}")

    def span(prefix: str | None) -> range:
        if prefix is None:
            return range(0)
        start, end = (_whole_number(fields, prefix + key, who) for key in ("start", "end"))
        if end < start:
            raise ValueError(f"{who} has {prefix}end {end:,} before {prefix}start {start:,}")
        return range(start, end)

    ids, rows = map(span, _RANGES[operation])
    if operation == "replace" and len(ids) != len(rows):
        raise ValueError(f"{who} replaces {len(ids):,} ids with {len(rows):,} rows")
    return Step(number, operation, ids, rows)


def _mapping(value: object, who: str) -> Mapping[Any, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{who} needs indented lines of `key: value`")
    return value


def _whole_number(fields: Mapping[Any, Any], key: str, who: str) -> int:
    if key not in fields:
        raise ValueError(f"{who} lacks the key {key}")
    if type(value := fields[key]) is not int or not 0 <= value <= MAX_ROWS:
        raise ValueError(f"{who} has {key} {value!r:.60}, expected an integer, 0 to {MAX_ROWS:,}")
    return value


def _simulate(steps: Sequence[Step], max_pts: int) -> tuple[tuple[int, ...], tuple[Life, ...]]:
    """Follows the stretches of ids that no step divides, and not each id."""
    cuts = np.unique([end for step in steps for end in (step.ids.start, step.ids.stop)])
    born = np.zeros(len(cuts) - 1, np.int64)  # The step that filled each stretch, or 0.
    searches = [step.number for step in steps if step.operation == "search"]
    lives, alive, count = [], [], 0

    def end_lives(first: int, last: int, died: int) -> None:
        edges = first + np.flatnonzero(np.diff(born[first:last], prepend=-1, append=-1))
        for start, stop in pairwise(edges):
            if born[start]:
                birth, ids = steps[born[start] - 1], range(cuts[start], cuts[stop])
                rows = birth.rows[ids.start - birth.ids.start :][: len(ids)]
                seen = range(bisect_left(searches, birth.number), bisect_left(searches, died))
                lives.append(Life(ids, rows, range(birth.number, died), seen))

    for step in steps:
        first, last = np.searchsorted(cuts, (step.ids.start, step.ids.stop))
        is_insert = step.operation == "insert"
        if len(wrong := np.flatnonzero((born[first:last] > 0) == is_insert)):
            state = "is already there" if is_insert else "is not there"
            raise ValueError(
                f"step {step.number} {step.operation}s the id {cuts[first + wrong[0]]:,}, "
                f"which {state}"
            )
        end_lives(first, last, step.number)
        born[first:last] = step.number if step.rows else 0
        count += len(step.rows) - len(step.ids) * (not is_insert)
        if count > max_pts:
            raise ValueError(
                f"step {step.number} leaves {count:,} rows, and max_pts is {max_pts:,}"
            )
        alive.append(count)
    end_lives(0, len(born), len(steps) + 1)
    return tuple(alive), tuple(sorted(lives, key=lambda life: life.ids.start))
