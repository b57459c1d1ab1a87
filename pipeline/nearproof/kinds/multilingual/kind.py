"""The multilingual kind, as the core sees it."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from nearproof.kinds.multilingual import driver, pages
from nearproof.kinds.multilingual.data import DEMO, NAMED, locate
from nearproof.kinds.multilingual.data.layout import Folder
from nearproof.kinds.multilingual.record import MultilingualProbe, MultilingualRecord
from nearproof.kinds.multilingual.rules import MultilingualTask
from nearproof.progress import Progress
from nearproof.runs.export import Exported, ExportOrder, drafted, refuse_if_taken
from nearproof.runs.folder import SUBMITTED
from nearproof.runs.job import Request, execute
from nearproof.runs.kind import Data, Kind, Slots, Submitted
from nearproof.runs.ranking import COSTS, Rule, cell, phrases


class MultilingualKind(Kind[MultilingualTask, MultilingualRecord]):
    rules, record = MultilingualTask, MultilingualRecord
    drive = staticmethod(driver.drive)
    show, charts = staticmethod(pages.show_transform), staticmethod(pages.charts)
    datasets: ClassVar = {
        name: (f"{'generated' if name == DEMO else 'the official'} vectors in ten languages", fetch)
        for name, fetch in NAMED.items()
    }

    def load_data(
        self, task: MultilingualTask, request: Request, progress: Progress, **more: Any
    ) -> Data:
        driver.refuse_search_options(task, request)
        dataset = request.dataset or task.demo
        folder = Folder(locate(dataset, progress), task.k)
        return Data(driver.describe_data(dataset, folder, folder.pools("development")))

    def read_submission(self, path: Path) -> Submitted:
        folder = driver.submission_folder(path)
        return Submitted(folder, driver.requirements(folder))

    def stages(self, task: MultilingualTask) -> dict[str, Slots]:
        one_round = {
            "fit": {"submission": False, "dataset": False, "fitted": True},
            "verify": {"submission": False},
            "audit": {"submission": False},
        }
        rounds = ["", *(f"-{fold}" for fold in range(1, task.folds + 1))]
        return {name + suffix: slots for suffix in rounds for name, slots in one_round.items()}

    def ranking(self, task: MultilingualTask) -> Rule:
        columns = "reward", "quality", *COSTS
        return Rule("Ranked by reward.", "reward", "quality", columns, if_failed="quality")

    def figures(self, record: MultilingualRecord) -> dict[str, float | None]:
        return {"reward": record.reward, "quality": record.quality}

    def conditions(self, record: MultilingualRecord) -> dict[str, str]:
        basis = (record.details or {}).get("basis")
        return {"queries": str(basis).replace("_", " ")} if basis else {}

    def doubts(self, record: MultilingualRecord) -> list[str]:
        return ["provisional"] if record.audit and record.audit.get("provisional") else []

    def probe_cells(
        self, record: MultilingualRecord, probe: MultilingualProbe, on_page: bool
    ) -> dict[str, str]:
        time = cell("querytime_s", probe.querytime)
        return {"quality": cell("quality", probe.quality), "time": time}

    def summary(self, record: MultilingualRecord) -> Iterator[str]:
        built = cell("buildtime_s", record.buildtime)
        figures = {"quality {:.4f}": record.quality, "reward {:.4f}": record.reward}
        yield phrases({**figures, "built in {}": built or None})

    def repeatable(self, record: MultilingualRecord) -> dict[str, float | None]:
        totals = {"The quality": record.quality, "The reward": record.reward}
        probes = {f"Probe {probe.number}'s quality": probe.quality for probe in record.probes}
        return {**totals, **super().repeatable(record), **probes}

    def recorded_audit(
        self, record: MultilingualRecord, given: Path | None, scratch: Path
    ) -> Path | None:
        """A rejection is replayed. An acceptance is only the record's claim."""
        heard = (record.audit or {}).get("organiser")
        if given or heard not in ("failed", "broken"):
            return given
        rejection = "verdict: reject\nreason: so the record of the original run says"
        path = scratch / "recorded-audit.yaml"
        path.write_text(rejection if heard == "failed" else "verdict: broken", encoding="utf-8")
        return path

    def caveats(self, before: MultilingualRecord, after: MultilingualRecord) -> Iterator[str]:
        if [(run.audit or {}).get("organiser") for run in (before, after)] == ["passed", "not_run"]:
            yield (
                "The record says that an organiser accepted it. The rerun's reward is provisional, "
                "unless you give that verdict with --audit."
            )

    def starter(self, task: MultilingualTask) -> tuple[Path, dict[str, str]]:
        return Path(__file__).with_name("starter"), {}

    def export(self, task: MultilingualTask, order: ExportOrder) -> Exported:
        """The run fits the folder if it is not frozen yet, so it cannot be left out."""
        refuse_if_taken(order.out)
        job = execute(order.request, order.runner, order.progress)
        if job.record.status not in ("ok", "below_gate"):
            return Exported(None, job)
        fitted = job.out / driver.FITTED
        with drafted(order.out) as draft:
            shutil.copytree(fitted if fitted.exists() else job.out / SUBMITTED, draft)
        return Exported(order.out, job)


MULTILINGUAL = MultilingualKind()
