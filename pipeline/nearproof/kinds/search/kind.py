"""The search kind, as the core sees it."""

from collections.abc import Callable, Iterator
from pathlib import Path

from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.kinds.search.driver.class_entry import drive
from nearproof.kinds.search.export import frontier, sisap
from nearproof.kinds.search.rules import SearchTask
from nearproof.kinds.search.tuning.driver import tune_search
from nearproof.neighbours.export.standalone import Standalone
from nearproof.neighbours.judge.scores import score_point
from nearproof.neighbours.judge.validation import validate_searches
from nearproof.neighbours.kind import NeighbourKind
from nearproof.neighbours.record import SearchRecord
from nearproof.neighbours.scoring import ScoreFirstProbe
from nearproof.neighbours.timing.laps import RECHECK
from nearproof.neighbours.warm_up import warm_up_queries
from nearproof.paths import TASKS
from nearproof.runs.export import Exported, ExportOrder, checked, drafted
from nearproof.runs.kind import Slots
from nearproof.runs.ranking import COSTS, Rule
from nearproof.runs.results import Metadata, write_result
from nearproof.spec.submission import Params


class SearchKind(NeighbourKind[SearchTask]):
    rules = SearchTask
    drive, tune = staticmethod(drive), staticmethod(tune_search)
    validate = staticmethod(validate_searches)

    def default_submission(self, task: SearchTask) -> Path:
        """That of the task most like it."""
        if task.is_sparse:
            return TASKS / "sisap26-task3" / "submission"
        if isinstance(task.scoring, ScoreFirstProbe):
            return TASKS / "sift1m" / "submission"
        lacks_originals = task.vectors == "mapped" and not task.dataset_in_search
        return TASKS / ("laion-task3" if lacks_originals else "laion-task1") / "submission"

    def plain_submission(self, task: SearchTask) -> str | None:
        return "sparse-exact" if task.is_sparse else None

    def stages(self, task: SearchTask) -> dict[str, Slots]:
        dataset = {"dataset": False} if task.dataset_in_search else {}
        searching = {"submission": False, **dataset, "index": False}
        building = {"submission": False, "dataset": False, "index": True}
        return {"build": building, "search": searching, RECHECK: searching}

    def ranking(self, task: SearchTask) -> Rule:
        scoring, rate = task.scoring, "queries_per_s"
        if isinstance(scoring, ScoreFirstProbe):
            summary = f"Ranked by the first probe's score on the {scoring.tier} tier."
            return Rule(summary, "score", rate, ("score", "recall", rate, *COSTS))
        gate = f"recall@{task.k} of {scoring.recall_gate:g}"
        summary = f"Ranked by the fastest probe with {gate} or more."
        own = self.columns_of_edition(task)
        columns = rate, "querytime_s", "recall", *own, *COSTS
        return Rule(summary, rate, "recall", columns, own_columns=own)

    def figures(self, record: SearchRecord) -> dict[str, float | None]:
        return {"score": record.score, **super().figures(record)}

    def interval(self, task: SearchTask, record: SearchRecord) -> tuple[float, float] | None:
        rates, probe = super().interval(task, record), record.counted
        if not (rates and probe and isinstance(task.scoring, ScoreFirstProbe)):
            return rates
        if not task.scoring.ranks_by_time:
            return None
        low, high = (
            score_point(task.scoring, probe.recall or 0, 1000 / rate).score or 0 for rate in rates
        )
        return low, high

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
        return Path(__file__).with_name("sparse_starter" if task.is_sparse else "starter"), {
            "codec": codec,
            "max_probes": str(task.scoring.max_probes),
        }

    def export(self, task: SearchTask, order: ExportOrder) -> Exported:
        """Writes the form that the task's rule calls for, and judges it as anyone's submission."""
        task, out = task.with_tier(order.request.tier), order.out
        if not isinstance(task.scoring, ScoreFirstProbe):
            return super().export(task, order)
        if order.request.probes:
            raise InputError(f"--probe does not apply: {task.name} takes the first probe alone")
        out = out if out.suffix == ".py" else out / frontier.SOLUTION
        with drafted(out) as draft:
            code, notes = frontier.solution(task, order.request, order.runner, order.progress)
            draft.write_bytes(code)
        return checked(order, out, notes)

    def write_repository(self, task: SearchTask, order: ExportOrder, folder: Path) -> list[str]:
        if task.scoring.edition or task.is_sparse:
            return super().write_repository(task, order, folder)
        return sisap.write_repository(task, order.request, order.runner, order.progress, folder)

    def write_probe(
        self,
        alone: Standalone,
        queries: Array | None,
        params: Params,
        path: Path,
        about: Callable[[float], Metadata],
    ) -> None:
        assert alone.base and queries is not None
        warm_up = warm_up_queries(alone.base, queries, seed=0)
        distances, ids, seconds = alone.search(warm_up, queries, params)
        write_result(path, ids, distances, about(seconds), "2025")


SEARCH = SearchKind()
