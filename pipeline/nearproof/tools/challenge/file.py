"""challenge.yaml, and the rounds that it stands for."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from nearproof.errors import InputError
from nearproof.runs.kind import map_paths
from nearproof.runs.request import Request
from nearproof.spec.document import Model, listed, short_for
from nearproof.spec.task import Task
from nearproof.tools.challenge.folder import (
    CHALLENGE_FILE,
    PRIVATE,
    Label,
    Line,
    Moment,
    Versioned,
    read,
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

    @cached_property
    def _secrets(self) -> list[tuple[Round, Path]]:
        return [(each, path) for each in self.rounds for path in _secrets(each, self.home)]

    def require_no_secret(self, each: Round, paths: Iterable[Path]) -> None:
        """What a round reads gets published with it. So a secret belongs to one phase."""
        private = (self.home / PRIVATE).resolve()
        others = [(other, path) for other, path in self._secrets if other.phase is not each.phase]
        for path in paths:
            end = path.resolve()
            if not each.phase.private and (
                end.is_relative_to(private) or path.is_relative_to(self.home / PRIVATE)
            ):
                raise InputError(
                    f"{each} is public, so its data cannot lie in {PRIVATE}/, as {path} does"
                )
            for other, secret in others:
                if end.is_relative_to(secret) or secret.is_relative_to(end):
                    raise InputError(
                        f"{each} would publish {secret}, which {other} keeps secret: "
                        "give each phase files of its own"
                    )

    @property
    def task_names(self) -> list[str]:
        return list(dict.fromkeys(each.name for each in self.rounds))

    def last_deadline(self, task: str) -> datetime:
        return max(each.phase.closes for each in self.rounds if each.name == task)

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
        challenge = Challenge(home, file.title, file.publish_code, file.phases, rounds)
        for each in rounds:
            challenge.require_no_secret(each, (path for _, path in each.paths()))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return challenge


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


def _secrets(each: Round, home: Path) -> Iterator[Path]:
    """Where a private round's files in private/ truly lie."""
    if not each.phase.private:
        return
    private, paths = home / PRIVATE, each.paths()
    inside = [path for _, path in paths if path.is_relative_to(private)]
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
