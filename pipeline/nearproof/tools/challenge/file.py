"""challenge.yaml, and the rounds that it stands for."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import permutations, product
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from nearproof.errors import InputError
from nearproof.runs.kind import map_paths
from nearproof.runs.request import Request
from nearproof.spec.document import Model
from nearproof.spec.task import Task
from nearproof.tools.challenge.folder import (
    CHALLENGE_FILE,
    PRIVATE,
    Label,
    Line,
    Moment,
    Versioned,
    listed,
    read,
    short_for,
)
from nearproof.tools.matrix.file import Column, request_for

_NEVER = datetime.max.replace(tzinfo=UTC)
_DATA_OPTIONS = ("dataset", "queries", "truth")


class _Column(Column):
    name: Label | None = None
    """What teams and the site call it, if not by the task's own name."""

    @model_validator(mode="after")
    def _is_one_board(self) -> Self:
        if "submissions" in self.model_fields_set:
            raise ValueError("a task takes no submissions here: give each a folder in teams/")
        if len(self.tier) > 1:
            raise ValueError("list the task once for each tier, each time with its own `name`")
        return self


class Phase(Model):
    name: Label
    deadline: Moment | None = None
    private: bool = False
    revealed: bool = False
    tasks: Annotated[list[Annotated[_Column, short_for("task")]], Field(min_length=1), listed]

    @model_validator(mode="after")
    def _can_end(self) -> Self:
        if self.private and not self.deadline:
            raise ValueError("a private phase needs a deadline, since it is judged after that")
        if self.revealed and not self.private:
            raise ValueError("only a phase with `private: true` can be revealed")
        return self

    @property
    def closes(self) -> datetime:
        return self.deadline or _NEVER

    @property
    def is_secret(self) -> bool:
        return self.private and not self.revealed


class _File(Versioned):
    title: Line
    publish_code: bool = False
    phases: Annotated[list[Phase], Field(min_length=1, max_length=100)]


@dataclass(frozen=True)
class Round:
    """One task in one phase."""

    phase: Phase
    name: str
    task: Task
    request: Request
    """All but the submission and the folder."""
    opens: datetime | None
    """The deadline of the phase before it."""

    def __str__(self) -> str:
        return f"{self.phase.name}/{self.name}"

    @property
    def words(self) -> dict[str, str]:
        words = {option: getattr(self.request, option) for option in _DATA_OPTIONS}
        return {option: word for option, word in words.items() if word}

    def paths(self) -> list[tuple[str, Path]]:
        """The data that is given as a path, by its option. It need not exist yet."""
        found = []

        def note(option: str, text: str) -> str:
            path = text.rpartition(":")[0]  # without its key
            has_key = not os.path.lexists(text) and os.path.lexists(path)
            if Path(text).is_absolute():
                found.append((option, Path(os.path.normpath(path if has_key else text))))
            return text

        for option, word in self.words.items():
            map_paths(self.task, word, partial(note, option))
        return found


@dataclass(frozen=True)
class Challenge:
    home: Path
    title: str
    publish_code: bool
    phases: list[Phase]
    rounds: list[Round]

    @property
    def task_names(self) -> list[str]:
        return list(dict.fromkeys(each.name for each in self.rounds))

    def deadlines_between(self, start: datetime | None, end: datetime) -> list[Phase]:
        """The phases for which the one time is soon enough, and the other too late."""
        return [p for p in self.phases if (not start or start <= p.closes) and p.closes < end]


def load_challenge(folder: Path) -> Challenge:
    if not (path := folder / CHALLENGE_FILE).is_file():
        raise InputError(f"{folder} has no {CHALLENGE_FILE}: `nearproof challenge init` writes one")
    file, home = read(_File, path), folder.resolve()
    try:
        _require_distinct([phase.name for phase in file.phases], "phases")
        rounds = list(_rounds(file.phases, home))
        _require_secrecy(rounds, home)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Challenge(home, file.title, file.publish_code, file.phases, rounds)


def _rounds(phases: list[Phase], home: Path) -> Iterator[Round]:
    for number, phase in enumerate(phases):
        before = (other.closes for other in phases[:number] if other.closes < phase.closes)
        opens, names = max(before, default=None), []
        for column in phase.tasks:
            request, task = request_for(column, column.tier[0], home)
            names.append(column.name or task.name)
            yield Round(phase, names[-1], task, request, opens)
        _require_distinct(names, f"tasks of the phase {phase.name}")


def _require_distinct(names: list[str], what: str) -> None:
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        raise InputError(f"two {what} are called {name}: give each its own `name`")


def _require_secrecy(rounds: list[Round], home: Path) -> None:
    """All that is secret lies in private/, and belongs to one phase. The rest gets published."""
    secrets = [(each, list(_secrets(each, home))) for each in rounds]
    for one, (other, paths) in product(rounds, secrets):
        for (_, path), secret in product(one.paths(), paths):
            pairs = permutations([path.resolve(), secret])
            if one.phase is not other.phase and any(a.is_relative_to(b) for a, b in pairs):
                raise InputError(
                    f"{one} would publish {secret}, which {other} keeps secret: "
                    "give each phase files of its own"
                )


def _secrets(each: Round, home: Path) -> Iterator[Path]:
    private, paths = home / PRIVATE, each.paths()
    inside = [path for _, path in paths if path.is_relative_to(private)]
    if not each.phase.private:
        if inside or any(path.resolve().is_relative_to(private.resolve()) for _, path in paths):
            raise InputError(f"{each} is public, so its data cannot lie in {PRIVATE}/")
        return
    firsts = dict(reversed(paths))  # a dataset's second path is its runbook
    for option in ("queries" if each.request.queries else "dataset", *firsts.keys() & {"truth"}):
        if firsts.get(option) not in inside:
            raise InputError(
                f"{each} is private, so it needs `queries` or a `dataset` of its own in "
                f"{PRIVATE}/, and its `truth` there too. Its {option} is not there"
            )
    for path in inside:
        end = path.resolve()
        if end.is_relative_to(home) and not end.is_relative_to(private):
            raise InputError(f"{path} leads to {end}, where git could commit it: move the file")
        yield end
