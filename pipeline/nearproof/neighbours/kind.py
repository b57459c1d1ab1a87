"""What the kinds that ask for nearest neighbours answer alike."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from nearproof.data import Dataset
from nearproof.data.vectors import Array
from nearproof.display.plot import Chart
from nearproof.neighbours.charts import charts
from nearproof.neighbours.driver.by_hand import shell_files
from nearproof.neighbours.driver.inputs import describe_data
from nearproof.neighbours.export.standalone import Standalone
from nearproof.neighbours.export.tira import write_for_tira
from nearproof.neighbours.guest.searcher import Searcher
from nearproof.neighbours.judge.scores import by_2026_evaluator
from nearproof.neighbours.judge.validation import Validation
from nearproof.neighbours.record import SearchJob, SearchProbe, SearchRecord
from nearproof.neighbours.rules import NeighbourTask, load_neighbour_task
from nearproof.neighbours.terminal import BY_2026
from nearproof.neighbours.tuning.errand import Tuned
from nearproof.progress import Progress
from nearproof.runs.export import Exported, ExportOrder, checked, drafted
from nearproof.runs.job import Request
from nearproof.runs.kind import Data, Kind, Submitted, find_kind
from nearproof.runs.ranking import COLUMNS, Column, Standing, cell, phrases
from nearproof.runs.results import Metadata
from nearproof.spec.submission import Params, Submission, load_entry
from nearproof.spec.units import format_duration

_NOT_JUDGED = "The folder was not built or judged: that takes Docker."
T = TypeVar("T", bound=NeighbourTask)


class NeighbourKind(Kind[T, SearchRecord]):
    record = SearchRecord
    shell_files = staticmethod(shell_files)
    guest: type[Searcher] = Searcher
    """What calls the entry in its own process."""
    time_heading, rate_heading = "querytime", "queries/s"

    @abstractmethod
    def validate(self, task: T, paths: Sequence[Path], data: Dataset, strict: bool) -> Validation:
        """Judges the result files of one entry."""

    @abstractmethod
    def tune(self, task: T, job: SearchJob, private_queries: int, /) -> Tuned:
        """Takes the place of `drive`."""

    @abstractmethod
    def write_probe(
        self,
        alone: Standalone,
        queries: Array | None,
        params: Params,
        path: Path,
        about: Callable[[float], Metadata],
        /,
    ) -> None:
        """Runs a probe of an exported entry. `about` takes the seconds that it took."""

    def load_data(self, task: T, request: Request, progress: Progress, **more: Any) -> Data:
        data = task.load(request.dataset, request.queries, request.truth, progress=progress, **more)
        return Data(describe_data(data), data.base.path)

    def read_submission(self, path: Path) -> Submitted:
        entry, source = load_entry(path)
        if not isinstance(entry, Submission):
            return Submitted(source)
        return Submitted(source, entry.requirements, compiles=bool(entry.own_code(source)))

    def is_optional(self, task: T) -> bool:
        return task.scoring.edition is not None

    def figures(self, record: SearchRecord) -> dict[str, float | None]:
        if record.scoring_key("edition") != 2026:
            return {}
        return {"recall_2026": record.counted.recall_2026 if record.counted else None}

    def columns_of_edition(self, task: T) -> dict[str, Column]:
        """Those that `figures` adds."""
        return (
            {"recall_2026": (BY_2026, COLUMNS["recall"][1])} if task.scoring.edition == 2026 else {}
        )

    def interval(self, task: T, record: SearchRecord) -> tuple[float, float] | None:
        probe = record.counted
        if not probe or not probe.querytime_interval:
            return None
        fastest, slowest = (probe.rate(seconds) for seconds in probe.querytime_interval)
        return (slowest, fastest) if fastest and slowest else None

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

    def conditions(self, record: SearchRecord) -> dict[str, str]:
        """A time that a cache may have helped does not compete with the others."""
        return {"recheck": "on" if record.options.recheck else "off"}

    def is_self_timed(self, record: SearchRecord) -> bool:
        return record.self_timed

    def doubts(self, record: SearchRecord) -> list[str]:
        is_skipped = record.recheck and record.recheck.outcome == "skipped"
        doubts = {
            "marginal": record.marginal,
            "busy machine": record.disturbed,
            "self-timed": record.self_timed,
            "impossible times": record.impossible_claims,
            "not rechecked": (is_skipped or not record.options.recheck) and not record.self_timed,
            "chosen probes": record.options.probes,
        }
        return [doubt for doubt, applies in doubts.items() if applies]

    def why_unranked(self, record: SearchRecord) -> str | None:
        if record.disturbed and record.counted and record.counted.querytime_interval:
            return "No rank, because a busy machine slowed it: run it again."
        claims = " ".join(record.impossible_claims)
        return f"No rank, for impossible times: {claims}" if claims else None

    def probe_cells(
        self, record: SearchRecord, probe: SearchProbe, on_page: bool
    ) -> dict[str, str]:
        cells = {"tie-aware": cell("recall", probe.recall_tie_aware)}
        if on_page:
            cells = {"95 % interval": " to ".join(f"{v:.4f}" for v in probe.recall_interval or ())}
        cells[BY_2026] = cell("recall", probe.recall_2026)
        rate = {"queries/s": "", self.rate_heading: cell("queries_per_s", probe.queries_per_s)}
        time = cell("querytime_s", probe.querytime)
        if not record.self_timed:
            cells |= {"time": time, "median": cell("querytime_s", probe.median_querytime)}
            cells |= rate
            return cells | (
                {self.rate_heading: "unconfirmed"} if record.is_unconfirmed(probe) else {}
            )
        whole = cell("querytime_s", probe.host_querytime)
        return cells | {"claimed time": time, "whole command": whole} | rate

    def summary(self, record: SearchRecord) -> Iterator[str]:
        scored = {"score {:.2f}": record.score, "tier {}": record.tier, "region: {}": record.region}
        built = cell("buildtime_s", record.buildtime) or None
        times = {"built in {}": built, "{:.3g} ms for a single query": record.single_query_ms}
        yield phrases({**scored, **times})
        if record.log_end:
            yield "The log ends:"
            yield from (f"| {line}" for line in record.log_end)
        if record.counted and (interval := record.counted.querytime_interval):
            low, high = map(format_duration, interval)
            yield f"For ranking, its time lies between {low} and {high}."
        if record.recheck and record.recheck.outcome != "skipped" and record.counted:
            yield f"Rechecked: {record.recheck.reason}"
        gate = record.scoring_key("recall_gate")
        if isinstance(gate, int | float) and record.status in ("ok", "below_gate"):
            # A probe that lost the laps, or took no part in them, only seems to beat the winner.
            winner_counts = record.counted and (record.counted.recall_2026 or 0) >= gate
            probes = [p for p in record.probes if not (winner_counts and record.is_unconfirmed(p))]
            figures = [(p.number, p.recall_2026, p.seconds) for p in probes]
            yield from by_2026_evaluator(gate, figures)


def load_with_kind(name_or_path: str) -> tuple[NeighbourTask, NeighbourKind[Any]]:
    task = load_neighbour_task(name_or_path)
    return task, kind_of(task)


def kind_of(task: NeighbourTask) -> NeighbourKind[Any]:
    kind = find_kind(task.kind)
    assert isinstance(kind, NeighbourKind)
    return kind
