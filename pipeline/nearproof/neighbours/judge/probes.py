"""Where a run's result files go, and what a probe scores by SISAP's rule."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from pydantic import JsonValue

from nearproof.data.truth import has_repeats
from nearproof.data.vectors import Array
from nearproof.neighbours.judge.answers import PADDING
from nearproof.neighbours.judge.recall import recall_2026, strict_recall, tie_aware_recall
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.scoring import Scoring
from nearproof.neighbours.scoring.rule import Probe
from nearproof.runs.results import Metadata, write_result
from nearproof.spec.task import Flavour

_RESULTS_FOLDER_2025 = "results/{data}/{task}"


@dataclass(frozen=True)
class ResultFiles:
    """One run's result files under `out`, where the official evaluators look for them."""

    out: Path
    scoring: Scoring
    flavour: Flavour
    algo: str
    task: str
    data: str
    size: str
    started: datetime
    settings: dict[str, JsonValue] = field(default_factory=dict)
    below: tuple[str, ...] = ()
    """The names of the folders that follow the task's own."""

    @property
    def form(self) -> Flavour:
        return "2025" if self.scoring.edition else self.flavour

    def folder(self, template: str) -> Path:
        """Relative to `out`."""
        data, task = folder_name(self.data), folder_name(official_task(self.task))
        timestamp = f"{self.started:%Y%m%d-%H%M%S}"
        own = template.format(data=data, size=self.size, task=task, timestamp=timestamp)
        return Path(own, *map(folder_name, self.below))

    def file(self, number: int) -> Path:
        """Where SISAP's evaluators look for a probe's result."""
        template = _RESULTS_FOLDER_2025 if self.form == "2025" else self.scoring.results_folder
        return self.folder(template) / f"probe-{number:02}.h5"

    def write(self, number: int, params: str, distances: Array, ids: Array, *times: float) -> None:
        """`times` are the seconds of the build and of the search."""
        metadata = self.metadata(params, *times)
        write_result(self.out / self.file(number), ids, distances, metadata, self.form)

    def metadata(self, params: str, *times: float) -> Metadata:
        return Metadata(self.algo, self.data, self.size, official_task(self.task), params, *times)


def measure(
    file: str,
    params: dict[str, JsonValue],
    ids: Array,
    querytime_s: float,
    reference: Reference,
    edition: int | None = None,
) -> Probe:
    """Of more than k columns the first k count, but the evaluator of 2026 takes the last."""
    k = reference.k
    ids, last = ids[:, :k], ids[:, -k:]
    recall, interval = strict_recall(ids, reference.ids, k)
    dataset = None if has_repeats(ids).any() else reference.dataset
    return Probe(
        file=file,
        params=params,
        recall=recall,
        recall_tie_aware=tie_aware_recall(ids, dataset) if dataset else None,
        recall_interval=interval,
        querytime=querytime_s,
        latency_ms=1000 * querytime_s / len(ids),
        missing=int((ids == PADDING).sum()),
        recall_2026=recall_2026(last, reference.ids, k) if edition == 2026 else None,
    )


def official_task(task: str) -> str:
    """The evaluators know laion-task1 as task1."""
    return task.rpartition("-")[2]


def folder_name(text: str) -> str:
    """A name that a glob's `*` matches and that needs no quoting."""
    return re.sub(r"^\.|[^A-Za-z0-9_.=-]", "_", text)[:100] or "_"
