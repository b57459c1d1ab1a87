"""What all harnesses' formats share: an algorithm has builds, and each build has searches."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

from nearproof.errors import InputError
from nearproof.spec.submission import Params, Submission

MAX_COMBINATIONS = 10_000
ENTRY_FILE = "adapted_entry.py"
_ENTRY_CODE = """\
from pathlib import Path

from nearproof.entries.{module} import {name}


class Entry({name}):
    package = Path(__file__).parent
"""

Arguments = list[Any]
Build = tuple[Arguments, list[Arguments]]
"""The constructor's own arguments, and those of each search."""


@dataclass(frozen=True)
class Wanted:
    choice: str | None
    """NAME or NAME:N."""
    metric: str
    most_probes: int
    rules: Mapping[str, object]
    """The task, in the keys of task.yaml."""
    data_word: Callable[[], str | None] = lambda: None
    """Gives "normalized" or "cosine", if the data says which."""
    data_name: Callable[[], str | None] = lambda: None
    """Gives the dataset's official name, if it has one."""

    @property
    def name_and_number(self) -> tuple[str, str]:
        name, colon, number = (self.choice or "").rpartition(":")
        return (name, number) if colon and number.isdecimal() else (self.choice or "", "1")


@dataclass(frozen=True)
class Adapter:
    submission: Submission
    source: Path
    """The folder of the checkout that it runs in."""
    entry_code: str
    notes: list[str]
    is_ignored: Callable[[Path], bool] = lambda _: False
    """Chooses the files of `source` that are no part of it."""


@dataclass(frozen=True)
class Chosen:
    """One build of an algorithm."""

    name: str
    arguments: Arguments
    probes: list[Params]
    notes: list[str]


class Format(ABC):
    files: ClassVar[tuple[str, ...]]
    """An adapter's folder has these. The first holds its settings."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.config = folder, folder / self.files[0]

    @abstractmethod
    def load(self, wanted: Wanted) -> Adapter: ...

    @contextmanager
    def naming_the_config(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.config}: {error}") from None


def entry_code(module: str, name: str) -> str:
    """The text of `ENTRY_FILE`, for the class in entries/ that calls the adapter."""
    return _ENTRY_CODE.format(module=module, name=name)


def choose_name(is_disabled: Mapping[str, bool], wanted: Wanted, where: str) -> str:
    name = wanted.name_and_number[0]
    enabled = [key for key, disabled in is_disabled.items() if not disabled]
    if not name and len(candidates := enabled or [*is_disabled]) == 1:
        name = candidates[0]
    if name not in is_disabled:
        raise InputError(f"for {where}, --algorithm is one of {', '.join(is_disabled)}")
    return name


def choose_build(name: str, shared: Arguments, builds: Sequence[Build], wanted: Wanted) -> Chosen:
    number, most = wanted.name_and_number[1], wanted.most_probes
    if not 1 <= float(number) <= len(builds):
        raise InputError(f"{name} has the build settings 1 to {len(builds)}")
    # A submission.yaml holds only finite numbers, so ScaNN's .nan travels as "@NaN".
    chosen = json.dumps([shared, *builds[int(number) - 1]])
    shared, own, searches = json.loads(chosen, parse_constant="@{}".format)
    other = f"--algorithm {name}:N chooses another."
    notes = [f"This is build setting {number} of {len(builds)}, {own}. {other}"] * (len(builds) > 1)
    if len(searches) > most:
        notes.append(f"Of its {len(searches)} query settings, {most} were taken, evenly.")
        step = (len(searches) - 1) / max(most - 1, 1)
        searches = [searches[round(n * step)] for n in range(most)]
    probes: list[Params] = [{"arguments": arguments} for arguments in searches if arguments]
    name = f"{name:.90}" + f":{int(number)}" * (len(builds) > 1)
    return Chosen(name, [*shared, *own], probes, notes)


def points(grid: Mapping[str, Any]) -> list[Any]:
    return [dict(zip(grid, row, strict=True)) for row in combinations([*grid.values()])]


def grouped(groups: Sequence[Any]) -> list[Arguments]:
    """Each group gives one argument, and one that is a mapping is a grid itself."""
    return combinations([points(axis) if isinstance(axis, dict) else axis for axis in groups])


def combinations(axes: Sequence[Any]) -> list[Arguments]:
    lists = [axis if isinstance(axis, list) else [axis] for axis in axes]
    check_count(math.prod(map(len, lists)))
    return [[*row] for row in product(*lists)]


def check_count(count: int) -> None:
    if count > MAX_COMBINATIONS:
        raise InputError(f"it has over {MAX_COMBINATIONS:,} combinations of arguments")
