"""What a site shows. All that is put in here gets published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from nearproof.runs.folder import StoredRun
from nearproof.spec.limits import Overrides
from nearproof.spec.task import Task


@dataclass(frozen=True)
class ShownEntry:
    """One commit of a team, on one task in one phase."""

    team: str
    authors: Sequence[str]
    source: str
    """The repository's URL, or a baseline's name."""
    commit: str | None
    number: int = 1
    """Counts the team's entries to this task."""
    options: Mapping[str, str] = field(default_factory=dict)
    entered: datetime | None = None
    glue: Mapping[str, str] = field(default_factory=dict)
    """The text of each file that the organiser added, by its name."""
    run: StoredRun | None = None
    """Its record and its memory samples are published."""
    with_code: bool = False
    """Whether its submitted/ is published too. No other file of a run ever is."""
    verdict: str = ""
    reason: str = ""
    """Without a run, these two say in a word or two, and in a sentence, why there is none."""
    history: Sequence["ShownEntry"] = ()
    """The team's other entries, which do not count, the oldest first."""


@dataclass(frozen=True)
class DataFile:
    name: str
    """Its path within the visitor's folder."""
    sha256: str
    path: Path | None = None
    """The file to put into the site. Without it, only the name and the hash are shown."""


@dataclass(frozen=True)
class ShownRound:
    """One task in one phase."""

    name: str
    task: Task
    entries: Sequence[ShownEntry]
    """The one that counts, of each team."""
    files: Sequence[DataFile] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
    """What leads from a run's folder to those files, in place of the record's own paths."""
    dataset: str = ""
    """Its name, which is no path."""
    overrides: Overrides = field(default_factory=Overrides)
    seal: str = ""
    """The SHA-256 that fixed the rules and the data at the time `sealed`."""
    sealed: datetime | None = None
    seal_text: str | None = None
    """What was hashed, once it may be known."""


@dataclass(frozen=True)
class ShownPhase:
    name: str
    deadline: datetime | None
    rounds: Sequence[ShownRound]
    is_private: bool = False
    is_revealed: bool = False
    note: str = ""

    @property
    def is_sealed(self) -> bool:
        return self.is_private and not self.is_revealed


@dataclass(frozen=True)
class Site:
    title: str
    rules: str
    """In Markdown."""
    phases: Sequence[ShownPhase]
