"""Judges a run's probes one by one, as each is answered."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, ConfigDict, JsonValue

from nearproof.data import Dataset
from nearproof.data.vectors import Array
from nearproof.judge.answers import PADDING, accept
from nearproof.judge.recall import strict_recall, tie_aware_recall
from nearproof.judge.results import Metadata, write_result
from nearproof.spec.scoring import Flavour, Scoring

_RESULTS_FOLDER_2025 = "results/{data}/{task}"


class Probe(BaseModel):
    """One search of all the queries. `querytime` is in seconds, `latency_ms` is per query."""

    model_config = ConfigDict(frozen=True)

    file: str
    params: dict[str, JsonValue]
    recall: float
    recall_tie_aware: float | None
    recall_interval: tuple[float, float]
    querytime: float
    latency_ms: float
    missing: int


class Judge:
    """Writes one run's result files under `out`, where the official evaluators look for them."""

    def __init__(
        self,
        dataset: Dataset,
        scoring: Scoring,
        out: Path,
        *,
        algo: str,
        task: str,
        flavour: Flavour = "2024",
        started: datetime | None = None,
    ) -> None:
        self._dataset, self._scoring, self._out = dataset, scoring, out
        self._algo, self._flavour = algo, flavour
        self._task = official_task(task)
        self._folder = result_folder(scoring, flavour, dataset.label, dataset.size, task, started)

    def file(self, number: int) -> Path:
        """Where a probe's result lies, relative to `out`."""
        return Path(self._folder, f"probe-{number:02}.h5")

    def probe(
        self,
        number: int,
        params: Mapping[str, JsonValue],
        distances: Array | None,
        ids: Array,
        *,
        buildtime_s: float,
        querytime_s: float,
    ) -> Probe:
        """Takes what `search` returned for probe `number`, from 1. Raises `InvalidOutput`."""
        dataset = self._dataset
        recompute = self._scoring.recompute_distances
        distances, ids = accept(distances, ids, dataset, recompute_distances=recompute)
        file = self.file(number)
        metadata = Metadata(
            algo=self._algo,
            data=dataset.label,
            size=dataset.size,
            task=self._task,
            params=json.dumps(dict(params)),
            buildtime_s=buildtime_s,
            querytime_s=querytime_s,
        )
        write_result(self._out / file, ids, distances, metadata, self._flavour)
        recall, interval = strict_recall(ids, dataset.truth.ids, dataset.k)
        return Probe(
            file=str(file),
            params=dict(params),
            recall=recall,
            recall_tie_aware=tie_aware_recall(ids, dataset),
            recall_interval=interval,
            querytime=querytime_s,
            latency_ms=1000 * querytime_s / len(ids),
            missing=int((ids == PADDING).sum()),
        )


def official_task(task: str) -> str:
    """The evaluators know laion-task1 as task1."""
    return task.rpartition("-")[2]


def result_folder(
    scoring: Scoring, flavour: Flavour, data: str, size: str, task: str, started: datetime | None
) -> str:
    return (_RESULTS_FOLDER_2025 if flavour == "2025" else scoring.results_folder).format(
        data=_folder_name(data),
        size=size,
        task=_folder_name(official_task(task)),
        timestamp=f"{started or datetime.now(UTC):%Y%m%d-%H%M%S}",
    )


def _folder_name(text: str) -> str:
    """A name that a glob's `*` matches and that needs no quoting."""
    return re.sub(r"^\.|[^A-Za-z0-9_.=-]", "_", text)[:100] or "_"
