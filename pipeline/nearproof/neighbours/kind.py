"""What the kinds that ask for nearest neighbours answer alike."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from nearproof.data import Dataset
from nearproof.data.vectors import Array
from nearproof.display.plot import Chart
from nearproof.errors import InputError
from nearproof.neighbours.charts import charts
from nearproof.neighbours.driver.by_hand import shell_files
from nearproof.neighbours.driver.class_entry import DrivenEntry
from nearproof.neighbours.driver.inputs import describe_data
from nearproof.neighbours.driver.program_entry import run_program
from nearproof.neighbours.evaluators import evaluator_of
from nearproof.neighbours.export.standalone import About, Standalone
from nearproof.neighbours.export.tira import write_for_tira
from nearproof.neighbours.guest.searcher import Searcher
from nearproof.neighbours.judge.validation import Validation
from nearproof.neighbours.record import BY_2026, SearchJob, SearchRecord
from nearproof.neighbours.rules import NeighbourTask, load_neighbour_task
from nearproof.progress import Progress
from nearproof.runs.export import checked, drafted
from nearproof.runs.job import Request
from nearproof.runs.kind import Data, Exported, ExportOrder, Kind, Submitted, find_kind
from nearproof.runs.ranking import COLUMNS, COSTS, Rule, Standing
from nearproof.spec.submission import Params, Submission, load_entry

_NOT_JUDGED = "The folder was not built or judged: that takes Docker."
T = TypeVar("T", bound=NeighbourTask)


class NeighbourKind(Kind[T, SearchRecord]):
    record: type[SearchRecord] = SearchRecord
    guest: type[Searcher] = Searcher
    """What calls the entry in its own process."""
    entry: type[DrivenEntry]
    """What drives a class from the host."""

    @abstractmethod
    def validate(self, task: T, paths: Sequence[Path], data: Dataset, strict: bool) -> Validation:
        """Judges the result files of one entry."""

    def write_probe(
        self, alone: Standalone, queries: Array | None, params: Params, path: Path, about: About, /
    ) -> None:
        """Runs a probe of an exported entry."""
        raise InputError(f"{alone.task.name} has no form for TIRA")

    @abstractmethod
    def starter_name(self, task: T) -> str | None:
        """A folder in starters/."""

    def drive(self, task: T, job: SearchJob) -> None:
        submission, source = job.submission.load_entry(task.metric, task.scoring.max_probes)
        if isinstance(submission, Submission):
            self.entry(task, job, submission, source).run()
        else:
            run_program(task, job, submission, source, self.validate)

    def shell_files(self, task: T, job: SearchJob, paths: Mapping[str, str]) -> Mapping[str, bytes]:
        return shell_files(task, job, paths)

    def starter(self, task: T) -> tuple[Path, Mapping[str, str]]:
        if not (name := self.starter_name(task)):
            return super().starter(task)
        codec = "Flat" if task.vectors == "float32" else "SQ8"
        values = {"codec": codec, "max_probes": str(task.scoring.max_probes)}
        return Path(__file__).with_name("starters") / name, values

    def load_data(self, task: T, request: Request, progress: Progress, **more: Any) -> Data:
        data = task.load(request.dataset, request.queries, request.truth, progress=progress, **more)
        return Data(describe_data(data), data.base.path, data.files)

    def read_submission(self, path: Path) -> Submitted:
        entry, source = load_entry(path)
        if not isinstance(entry, Submission):
            return Submitted(source)
        return Submitted(source, entry.requirements, compiles=bool(entry.own_code(source)))

    def profile(self, task: T) -> str | None:
        return evaluator_of(task).profile

    def ranking(self, task: T) -> Rule:
        summary, rate = f"Ranked by {task.scoring.ranked_by(task.k)}.", "queries_per_s"
        if task.scoring.scores_first_probe:
            return Rule(summary, "score", rate, ("score", "recall", rate, *COSTS))
        own = (
            {"recall_2026": (BY_2026, COLUMNS["recall"][1])} if task.scoring.edition == 2026 else {}
        )
        columns = rate, "querytime_s", "recall", *own, *COSTS
        return Rule(summary, rate, "recall", columns, own_columns=own)

    def charts(self, task: T, standings: Sequence[Standing]) -> Iterator[Chart]:
        return charts(task, standings)

    def export(self, task: T, order: ExportOrder) -> Exported:
        with drafted(order.out) as draft:
            notes = self.write_repository(task, order, draft)
        if order.check and order.runner.name == "local":
            return Exported(order.out, None, [*notes, _NOT_JUDGED])
        return checked(order, order.out, notes)

    def write_repository(self, task: T, order: ExportOrder, folder: Path) -> list[str]:
        """Returns notes for the user."""
        return write_for_tira(task, order, folder)


def load_with_kind(name_or_path: str) -> tuple[NeighbourTask, NeighbourKind[Any]]:
    task = load_neighbour_task(name_or_path)
    return task, kind_of(task)


def kind_of(task: NeighbourTask) -> NeighbourKind[Any]:
    kind = find_kind(task.kind)
    assert isinstance(kind, NeighbourKind)
    return kind
