"""What the kinds that ask for nearest neighbours answer alike."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from nearproof.data import Dataset
from nearproof.data.vectors import Array
from nearproof.display.plot import Chart
from nearproof.neighbours.charts import charts
from nearproof.neighbours.driver.by_hand import shell_files
from nearproof.neighbours.driver.class_entry import ClassEntry
from nearproof.neighbours.driver.inputs import describe_data
from nearproof.neighbours.driver.program_entry import run_program
from nearproof.neighbours.export.standalone import About, Standalone
from nearproof.neighbours.export.tira import write_for_tira
from nearproof.neighbours.guest.searcher import Searcher
from nearproof.neighbours.judge.validation import Validation
from nearproof.neighbours.record import SearchJob, SearchProbe, SearchRecord
from nearproof.neighbours.rules import NeighbourTask, load_neighbour_task
from nearproof.neighbours.scoring.fastest import by_2026_evaluator
from nearproof.neighbours.terminal import BY_2026
from nearproof.progress import Progress
from nearproof.runs.export import Exported, ExportOrder, checked, drafted
from nearproof.runs.job import Request
from nearproof.runs.kind import Data, Kind, Submitted, find_kind
from nearproof.runs.ranking import COLUMNS, COSTS, Rule, Standing, cell, phrases
from nearproof.spec.submission import Params, Submission, load_entry
from nearproof.spec.units import format_duration

_NOT_JUDGED = "The folder was not built or judged: that takes Docker."
T = TypeVar("T", bound=NeighbourTask)


class NeighbourKind(Kind[T, SearchRecord]):
    record = SearchRecord
    shell_files = staticmethod(shell_files)
    guest: type[Searcher] = Searcher
    """What calls the entry in its own process."""
    entry: type[ClassEntry]
    """What drives a class from the host."""
    time_heading, rate_heading = "querytime", "queries/s"

    @abstractmethod
    def validate(self, task: T, paths: Sequence[Path], data: Dataset, strict: bool) -> Validation:
        """Judges the result files of one entry."""

    @abstractmethod
    def write_probe(
        self, alone: Standalone, queries: Array | None, params: Params, path: Path, about: About, /
    ) -> None:
        """Runs a probe of an exported entry."""

    @abstractmethod
    def starter_name(self, task: T) -> str | None:
        """A folder in starters/."""

    def drive(self, task: T, job: SearchJob) -> None:
        submission, source = job.load_entry(task.metric, task.scoring.max_probes)
        if isinstance(submission, Submission):
            self.entry(task, job, submission, source).run()
        else:
            run_program(task, job, submission, source, self.validate)

    def starter(self, task: T) -> tuple[Path, Mapping[str, str]]:
        if not (name := self.starter_name(task)):
            return super().starter(task)
        codec = "Flat" if task.vectors == "float32" else "SQ8"
        values = {"codec": codec, "max_probes": str(task.scoring.max_probes)}
        return Path(__file__).with_name("starters") / name, values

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

    def ranking(self, task: T) -> Rule:
        summary, rate = f"Ranked by {task.scoring.ranked_by(task.k)}.", "queries_per_s"
        if task.scoring.scores_first_probe:
            return Rule(summary, "score", rate, ("score", "recall", rate, *COSTS))
        own = (
            {"recall_2026": (BY_2026, COLUMNS["recall"][1])} if task.scoring.edition == 2026 else {}
        )
        columns = rate, "querytime_s", "recall", *own, *COSTS
        return Rule(summary, rate, "recall", columns, own_columns=own)

    def figures(self, record: SearchRecord) -> dict[str, float | None]:
        figures = {"score": record.score}
        if record.scoring_key("edition") == 2026:
            figures["recall_2026"] = record.counted.recall_2026 if record.counted else None
        return figures

    def interval(self, task: T, record: SearchRecord) -> tuple[float, float] | None:
        probe = record.counted
        if not (probe and probe.querytime_interval and task.scoring.ranks_by_time):
            return None

        def figure(rate: float) -> float:
            scored = task.scoring.score(probe.recall or 0, 1000 / rate)
            return scored.score or 0 if scored else rate

        fastest, slowest = (probe.rate(seconds) for seconds in probe.querytime_interval)
        return (figure(slowest), figure(fastest)) if fastest and slowest else None

    def contradictions(self, task: T, record: SearchRecord) -> Iterator[str]:
        """A score may follow the clock, so it is held to its own record and not to the rerun's."""
        if not task.scoring.scores_first_probe or not record.probes:
            return
        score, first = record.score, record.probes[0]
        if score is None or first.recall is None or first.latency_ms is None:
            yield "The score, or the recall or latency behind it, is not on record."
            return
        scored = task.scoring.score(first.recall, first.latency_ms)
        if scored and not abs(score - (earned := scored.score or 0)) <= 1e-9:
            yield f"The score was {score:.4f}, but its recall and latency earn {earned:.4f}."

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
        ranks_by_time = record.self_timed or (record.counted and record.counted.querytime_interval)
        if record.disturbed and ranks_by_time:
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
