"""A kind of task: all that the core has to ask of one, and the list of those that exist."""

import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from rich.console import Console

from nearproof.data.catalog import find_name
from nearproof.data.locate import EXACT
from nearproof.data.stream import split_dataset
from nearproof.display.plot import Chart
from nearproof.errors import InputError
from nearproof.progress import Progress
from nearproof.runs.checkout import checkout
from nearproof.runs.driving import Job, R, Slots
from nearproof.runs.ranking import Rule, Standing
from nearproof.runs.record import DataRecord
from nearproof.runs.request import DEFAULT, Request
from nearproof.sandbox.runner import Runner
from nearproof.spec.document import read_mapping, validate
from nearproof.spec.git import GitSource
from nearproof.spec.task import Task, find_task

KINDS = {
    "search": "nearproof.kinds.search:SEARCH",
    "graph": "nearproof.kinds.graph:GRAPH",
    "streaming": "nearproof.kinds.streaming:STREAMING",
    "multilingual": "nearproof.kinds.multilingual.kind:MULTILINGUAL",
}
"""By the `kind` of task.yaml. They are named and not imported, so only the one in use loads."""

T = TypeVar("T", bound=Task)


@dataclass(frozen=True)
class Data:
    record: DataRecord
    vectors: Path | None = None
    """The file that stages get as their `dataset`, where that is not a folder of the run."""
    files: Sequence[Path] = ()
    """All the files that it was read from."""


@dataclass(frozen=True)
class Submitted:
    source: Path
    """The file or folder that holds all of a submission."""
    requirements: Sequence[str] = ()
    compiles: bool = False


@dataclass(frozen=True)
class ExportOrder:
    request: Request
    out: Path
    runner: Runner
    progress: Progress
    check: bool
    """Whether to run and judge what was written."""


@dataclass(frozen=True)
class Exported:
    path: Path | None
    """What to hand in. None if making it took a run, and that run failed."""
    check: Job[Any] | None
    notes: list[str] = field(default_factory=list)


class Kind(ABC, Generic[T, R]):
    """The abstract methods are enough to run, rank, report and reproduce.

    What only reads a finished run belongs to its `record`.
    """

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

    def profile(self, task: T) -> str | None:
        """The one profile in which Compose runs it, unless it always does."""
        return None

    def default_submission(self, task: T) -> Path | None:
        """Ours, for a task that has none beside its file."""
        return None

    def shell_files(self, task: T, job: Job[R], paths: Mapping[str, str]) -> Mapping[str, bytes]:
        """What `nearproof shell` puts in the scratch folder, to help with calling the entry."""
        return {}

    # Ranking and showing

    @abstractmethod
    def ranking(self, task: T) -> Rule: ...

    def show(self, console: Console, record: R) -> None:
        """Print what belongs between a run's probes and its stages."""
        return None

    def charts(self, task: T, standings: Sequence[Standing]) -> Iterable[Chart]:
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


def submission_path(request: Request) -> Path:
    """The user's, or else the one that lies beside the task's file, or else ours."""
    if isinstance(request.submission, GitSource):
        return checkout(request.submission)
    if request.submission and (str(request.submission) != DEFAULT or request.submission.exists()):
        return request.submission
    if (beside := find_task(request.task).parent / "submission").exists():
        return beside
    task = load_task(request.task)
    if ours := find_kind(task.kind).default_submission(task):
        return ours
    raise InputError(f"{request.task} has no submission of its own: give --submission")


def map_paths(task: Task, word: str, change: Callable[[str], str]) -> str:
    """A value of --dataset, --queries or --truth, with its paths changed and its names kept."""
    data, runbook, key = split_dataset(word)
    if data not in (*find_kind(task.kind).datasets, EXACT) and find_name(data) is None:
        data = change(data)
    # A runbook's bare name may also be a published one's, or that of one beside the vectors.
    if runbook and ("/" in runbook or os.path.isfile(change(runbook))):  # noqa: PTH113
        runbook = change(runbook)
    return ":".join(filter(None, (data, runbook, key)))
