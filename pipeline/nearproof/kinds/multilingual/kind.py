"""The multilingual kind, as the core sees it."""

import shutil
from pathlib import Path
from typing import Any, ClassVar

from nearproof.kinds.multilingual import driver, pages
from nearproof.kinds.multilingual.data import DEMO, NAMED, locate
from nearproof.kinds.multilingual.data.layout import Folder
from nearproof.kinds.multilingual.record import MultilingualRecord
from nearproof.kinds.multilingual.rules import MultilingualTask
from nearproof.progress import Progress
from nearproof.runs.driving import Slots
from nearproof.runs.export import drafted, refuse_if_taken
from nearproof.runs.folder import SUBMITTED
from nearproof.runs.job import Request, execute
from nearproof.runs.kind import Data, Exported, ExportOrder, Kind, Submitted
from nearproof.runs.ranking import COSTS, Rule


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
        record = driver.describe_data(dataset, folder, folder.pools("development"))
        top = folder.path if dataset in NAMED else Path(dataset).absolute()
        return Data(record, files=[top / name for name in folder.names()])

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

    def starter(self, task: MultilingualTask) -> tuple[Path, dict[str, str]]:
        return Path(__file__).with_name("starter"), {}

    def export(self, task: MultilingualTask, order: ExportOrder) -> Exported:
        """The run fits the folder if it is not frozen yet, so it cannot be left out."""
        refuse_if_taken(order.out)
        job = execute(order.request, order.runner, order.progress)
        if not job.record.is_judged:
            return Exported(None, job)
        fitted = job.out / driver.FITTED
        with drafted(order.out) as draft:
            shutil.copytree(fitted if fitted.exists() else job.out / SUBMITTED, draft)
        return Exported(order.out, job)


MULTILINGUAL = MultilingualKind()
