"""A search task: build an index, and then search it with each probe."""

from collections.abc import Sequence
from pathlib import Path

from nearproof.data import Dataset
from nearproof.errors import InputError
from nearproof.neighbours.driver.indexing import Indexer
from nearproof.neighbours.evaluators import evaluator_of
from nearproof.neighbours.export import frontier, sisap, standalone
from nearproof.neighbours.export.pull_request import export_pull_request
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.judge.validation import Validation
from nearproof.neighbours.kind import NeighbourKind
from nearproof.neighbours.rules import SearchTask
from nearproof.neighbours.timing.laps import RECHECK
from nearproof.paths import TASKS
from nearproof.runs.driving import Slots
from nearproof.runs.export import checked, drafted
from nearproof.runs.kind import Exported, ExportOrder


class SearchKind(NeighbourKind[SearchTask]):
    rules, entry = SearchTask, Indexer
    write_probe = staticmethod(standalone.write_search)

    def stages(self, task: SearchTask) -> dict[str, Slots]:
        files = dict.fromkeys(task.workload.mounts, False)
        beside = {key: False for key in files if key not in task.workload.build_only}
        dataset = {"dataset": False, **beside} if task.dataset_in_search else {}
        searching = {"submission": False, **dataset, "index": False}
        building = {"submission": False, "dataset": False, "index": True}
        # An index that cannot be saved is built again for each lap.
        lap = searching | (files if task.dataset_in_search else {})
        return {"build": building | files, "search": searching, RECHECK: lap}

    def validate(
        self, task: SearchTask, paths: Sequence[Path], data: Dataset, strict: bool
    ) -> Validation:
        return evaluator_of(task).validate(paths, Reference.from_dataset(data), strict)

    def default_submission(self, task: SearchTask) -> Path:
        """That of the task most like it."""
        lacks_originals = task.vectors == "mapped" and not task.dataset_in_search
        like = "laion-task3" if lacks_originals else "laion-task1"
        like = "sift1m" if task.scoring.scores_first_probe else like
        return TASKS / (task.workload.entry_of or like) / "submission"

    def plain_submission(self, task: SearchTask) -> str | None:
        return task.workload.plain_entry

    def starter_name(self, task: SearchTask) -> str | None:
        return task.workload.starter

    def export(self, task: SearchTask, order: ExportOrder) -> Exported:
        """Writes the form that the task's rule calls for, and judges it as anyone's submission."""
        task, out = task.with_tier(order.request.tier), order.out
        if task.scoring.evaluator == "bigann":
            return export_pull_request(task, order)
        if not task.scoring.scores_first_probe:
            return super().export(task, order)
        if order.request.probes:
            raise InputError(f"--probe does not apply: {task.name} takes the first probe alone")
        out = out if out.suffix == ".py" else out / frontier.SOLUTION
        with drafted(out) as draft:
            code, notes = frontier.solution(task, order.request, order.runner, order.progress)
            draft.write_bytes(code)
        return checked(order, out, notes)

    def write_repository(self, task: SearchTask, order: ExportOrder, folder: Path) -> list[str]:
        if task.scoring.edition or task.workload.is_sparse:
            return super().write_repository(task, order, folder)
        return sisap.write_repository(task, order.request, order.runner, order.progress, folder)


SEARCH = SearchKind()
