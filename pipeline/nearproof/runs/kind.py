"""A kind of task: all that the core has to ask of one, and the list of those that exist."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from nearproof.data.catalog import find_name
from nearproof.data.locate import EXACT
from nearproof.errors import InputError
from nearproof.runs.record import DataRecord, RunRecord
from nearproof.spec.document import read_mapping, validate
from nearproof.spec.task import Task, find_task

if TYPE_CHECKING:
    from rich.console import Console

    from nearproof.display.plot import Chart
    from nearproof.progress import Progress
    from nearproof.runs.export import Exported, ExportOrder
    from nearproof.runs.job import Job
    from nearproof.runs.ranking import Rule, Standing
    from nearproof.runs.request import Request

KINDS = {
    "search": "nearproof.kinds.search:SEARCH",
    "graph": "nearproof.kinds.graph:GRAPH",
    "multilingual": "nearproof.kinds.multilingual.kind:MULTILINGUAL",
}
"""By the `kind` of task.yaml. They are named and not imported, so only the one in use loads."""

T = TypeVar("T", bound=Task)
R = TypeVar("R", bound=RunRecord)
Slots = Mapping[str, bool]
"""The mounts of a stage, and whether it may write to each."""


@dataclass(frozen=True)
class Data:
    record: DataRecord
    vectors: Path | None = None
    """The file that stages get as their `dataset`, where that is not a folder of the run."""


@dataclass(frozen=True)
class Submitted:
    source: Path
    """The file or folder that holds all of a submission."""
    requirements: Sequence[str] = ()
    compiles: bool = False


class Kind(ABC, Generic[T, R]):
    """The abstract methods are enough to run, rank, report and reproduce."""

    rules: type[T]
    record: type[R]
    datasets: ClassVar[Mapping[str, tuple[str, Callable[[Progress], Path]]]] = {}
    """Named datasets beyond the catalog of vector files: a summary, and what fetches each."""

    # Running

    @abstractmethod
    def load_data(self, task: T, request: Request, progress: Progress, **more: Any) -> Data:
        """Fetch, check and hash the request's data. `more` holds options of `load_dataset`."""

    @abstractmethod
    def read_submission(self, path: Path) -> Submitted:
        """Raises `InputError` for a path that is no submission to this kind of task."""

    @abstractmethod
    def stages(self, task: T) -> Mapping[str, Slots]:
        """Every stage that `drive` may open. `Job.mounts` and Compose's services follow this."""

    @abstractmethod
    def drive(self, task: T, job: Job[R]) -> None:
        """Take the submission through its stages, and end with `job.conclude`."""

    def plain_submission(self, task: T) -> str | None:
        """A baseline for Compose's plain image, where the task's own entry has requirements."""
        return None

    def is_optional(self, task: T) -> bool:
        """Whether Compose runs it only in its profile."""
        return False

    def default_submission(self, task: T) -> Path | None:
        """Ours, for a task that has none beside its file."""
        return None

    def shell_files(self, task: T, job: Job[R], paths: Mapping[str, str]) -> Mapping[str, bytes]:
        """What `nearproof shell` puts in the scratch folder, to help with calling the entry."""
        return {}

    def is_dataset_name(self, word: str) -> bool:
        """Whether a value of --dataset, --queries or --truth is a name, and not a path."""
        return word in (*self.datasets, EXACT) or find_name(word) is not None

    # Ranking and showing

    @abstractmethod
    def ranking(self, task: T) -> Rule: ...

    def figures(self, record: R) -> Mapping[str, float | None]:
        """Its own columns of a leaderboard."""
        return {}

    def interval(self, task: T, record: R) -> tuple[float, float] | None:
        """Where the figure that ranks may truly lie. Runs whose intervals overlap share a rank."""
        return None

    def conditions(self, record: R) -> Mapping[str, str]:
        """What else two runs must have in common to share a leaderboard."""
        return {}

    def is_self_timed(self, record: R) -> bool:
        """Whether its times are the entry's own claim. Such runs have ranks of their own."""
        return False

    def doubts(self, record: R) -> Iterable[str]:
        """Words that qualify a pass."""
        return ()

    def why_unranked(self, record: R) -> str | None:
        """What keeps a run that passed from having a rank."""
        return None

    def probe_cells(self, record: R, probe: Any, on_page: bool) -> Mapping[str, str]:
        """A probe's row in the table on the terminal or on the page, by heading."""
        return {}

    def show(self, console: Console, record: R) -> None:
        """Print what belongs between a run's probes and its stages."""
        return None

    def summary(self, record: R) -> Iterable[str]:
        """The lines below a run's verdict."""
        return ()

    def charts(self, task: T, standings: Sequence[Standing]) -> Iterable[Chart]:
        return ()

    # Reproducing

    def repeatable(self, record: R) -> Mapping[str, float | None]:
        """The figures that a rerun has to give again, each by its name in a sentence."""
        return {f"Probe {probe.number}'s recall": probe.recall for probe in record.probes}

    def contradictions(self, task: T, record: R) -> Iterable[str]:
        """Where a record disagrees with itself."""
        return ()

    def recorded_audit(self, record: R, given: Path | None, scratch: Path) -> Path | None:
        """The --audit for a rerun."""
        return None

    def caveats(self, before: R, after: R) -> Iterable[str]:
        return ()

    # Handing in

    def starter(self, task: T) -> tuple[Path, Mapping[str, str]]:
        """The folder of the *.in files that `init` writes, and the values to fill in."""
        raise InputError(f"{task.name} has no starter")

    def export(self, task: T, order: ExportOrder) -> Exported:
        raise InputError(f"{task.name} has no form to export to")


def find_kind(name: object, where: object = "the task") -> Kind[Any, Any]:
    if str(name) not in KINDS:
        raise InputError(f"{where}: kind is {name!r}, expected {' or '.join(KINDS)}")
    kind: Kind[Any, Any] = pkgutil.resolve_name(KINDS[str(name)])
    return kind


def load_task(name_or_path: str) -> Task:
    path = find_task(name_or_path)
    document = read_mapping(path)
    rules: type[Task] = find_kind(document.setdefault("kind", "search"), path).rules
    return validate(rules, document, path)
