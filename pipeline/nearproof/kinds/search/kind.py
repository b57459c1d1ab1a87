"""The search kind, as the core sees it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from nearproof.kinds.search.driver.class_entry import drive
from nearproof.kinds.search.export import frontier, sisap
from nearproof.kinds.search.rules import SearchTask
from nearproof.neighbours.charts import charts
from nearproof.neighbours.driver.inputs import describe_data
from nearproof.neighbours.judge.scores import score_point
from nearproof.neighbours.record import SearchProbe, SearchRecord
from nearproof.neighbours.scoring import RecallGated, ScoreFirstProbe
from nearproof.progress import Progress
from nearproof.runs.export import Exported, ExportOrder, drafted
from nearproof.runs.job import Request, execute
from nearproof.runs.kind import Data, Kind, Slots, Submitted
from nearproof.runs.ranking import COSTS, Rule, cell, phrases
from nearproof.spec.submission import Submission, load_entry
from nearproof.spec.units import format_duration

_NOT_JUDGED = "The folder was not built or judged: that takes Docker."


class SearchKind(Kind[SearchTask, SearchRecord]):
    rules, record = SearchTask, SearchRecord
    drive, charts = staticmethod(drive), staticmethod(charts)

    def load_data(
        self, task: SearchTask, request: Request, progress: Progress, **more: Any
    ) -> Data:
        data = task.load(request.dataset, request.queries, request.truth, progress=progress, **more)
        return Data(describe_data(data), data.base.path)

    def read_submission(self, path: Path) -> Submitted:
        entry, source = load_entry(path)
        if not isinstance(entry, Submission):
            return Submitted(source)
        return Submitted(source, entry.requirements, compiles=bool(entry.own_code(source)))

    def stages(self, task: SearchTask) -> dict[str, Slots]:
        dataset = {"dataset": False} if task.dataset_in_search else {}
        searching = {"submission": False, **dataset, "index": False}
        building = {"submission": False, "dataset": False, "index": True}
        return {"build": building, "search": searching, "recheck": searching}

    def ranking(self, task: SearchTask) -> Rule:
        scoring, rate = task.scoring, "queries_per_s"
        if isinstance(scoring, ScoreFirstProbe):
            summary = f"Ranked by the first probe's score on the {scoring.tier} tier."
            return Rule(summary, "score", rate, ("score", "recall", rate, *COSTS))
        gate = f"recall@{task.k} of {scoring.recall_gate:g}"
        summary = f"Ranked by the fastest probe with {gate} or more."
        return Rule(summary, rate, "recall", (rate, "querytime_s", "recall", *COSTS))

    def figures(self, record: SearchRecord) -> dict[str, float | None]:
        return {"score": record.score}

    def interval(self, task: SearchTask, record: SearchRecord) -> tuple[float, float] | None:
        probe = record.counted
        if not probe or not probe.querytime_interval:
            return None
        fastest, slowest = (probe.rate(seconds) for seconds in probe.querytime_interval)
        if not fastest or not slowest:
            return None
        if not isinstance(task.scoring, ScoreFirstProbe):
            return slowest, fastest
        if not isinstance(task.scoring.tiers[task.scoring.tier], RecallGated):
            return None  # within a latency gate, the time does not move the score
        low, high = (
            score_point(task.scoring, probe.recall or 0, 1000 / rate).score or 0
            for rate in (slowest, fastest)
        )
        return low, high

    def conditions(self, record: SearchRecord) -> dict[str, str]:
        return {"timing": "each entry's own claim"} if record.self_timed else {}

    def doubts(self, record: SearchRecord) -> list[str]:
        doubts = {
            "marginal": record.marginal,
            "busy machine": record.disturbed,
            "self-timed": record.self_timed,
            "impossible times": record.impossible_claims,
            "not rechecked": not record.options.recheck and not record.self_timed,
            "chosen probes": record.options.probes,
        }
        return [doubt for doubt, applies in doubts.items() if applies]

    def why_unranked(self, record: SearchRecord) -> str | None:
        claims = " ".join(record.impossible_claims)
        return f"No rank, for impossible times: {claims}" if claims else None

    def probe_cells(
        self, record: SearchRecord, probe: SearchProbe, on_page: bool
    ) -> dict[str, str]:
        cells = {"tie-aware": cell("recall", probe.recall_tie_aware)}
        if on_page:
            cells = {"95 % interval": " to ".join(f"{v:.4f}" for v in probe.recall_interval or ())}
        time = cell("querytime_s", probe.querytime)
        if not record.self_timed:
            cells |= {"time": time, "median": cell("querytime_s", probe.median_querytime)}
            return cells | ({"queries/s": "unconfirmed"} if record.is_unconfirmed(probe) else {})
        whole = cell("querytime_s", probe.host_querytime)
        return cells | {"claimed time": time, "whole command": whole}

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
            busy = ", on a busy machine" * record.disturbed
            yield f"For ranking, its time lies between {low} and {high}{busy}."
        if record.recheck and record.recheck.outcome == "confirmed":
            yield f"Rechecked: {record.recheck.reason}"

    def contradictions(self, task: SearchTask, record: SearchRecord) -> Iterator[str]:
        """A score may follow the clock, so it is held to its own record and not to the rerun's."""
        if not isinstance(task.scoring, ScoreFirstProbe) or not record.probes:
            return
        score, first = record.score, record.probes[0]
        if score is None or first.recall is None or first.latency_ms is None:
            yield "The score, or the recall or latency behind it, is not on record."
            return
        earned = score_point(task.scoring, first.recall, first.latency_ms).score or 0
        if not abs(score - earned) <= 1e-9:
            yield f"The score was {score:.4f}, but its recall and latency earn {earned:.4f}."

    def starter(self, task: SearchTask) -> tuple[Path, dict[str, str]]:
        codec = "Flat" if task.vectors == "float32" else "SQ8"
        return Path(__file__).with_name("starter"), {"codec": codec}

    def export(self, task: SearchTask, order: ExportOrder) -> Exported:
        """Writes the form that the task's rule calls for, and judges it as anyone's submission."""
        request, out, runner, progress = order.request, order.out, order.runner, order.progress
        task, notes = task.with_tier(request.tier), list[str]()
        if isinstance(task.scoring, ScoreFirstProbe):
            out = out if out.suffix == ".py" else out / frontier.SOLUTION
            with drafted(out) as draft:
                code, notes = frontier.solution(task, request, runner, progress)
                draft.write_bytes(code)
        else:
            with drafted(out) as draft:
                sisap.write_repository(task, request, runner, progress, draft)
            if order.check and runner.name == "local":
                return Exported(out, None, [_NOT_JUDGED])
        job = execute(replace(request, submission=out), runner, progress) if order.check else None
        return Exported(out, job, notes)


SEARCH = SearchKind()
