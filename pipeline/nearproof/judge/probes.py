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
        self._task = task.rpartition("-")[2]  # The evaluators know laion-task1 as task1.
        self._folder = (
            _RESULTS_FOLDER_2025 if flavour == "2025" else scoring.results_folder
        ).format(
            data=_folder_name(dataset.label),
            size=dataset.size,
            task=_folder_name(self._task),
            timestamp=f"{started or datetime.now(UTC):%Y%m%d-%H%M%S}",
        )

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
        file = Path(self._folder, f"probe-{number:02}.h5")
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


def _folder_name(text: str) -> str:
    """A name that a glob's `*` matches and that needs no quoting."""
    return re.sub(r"^\.|[^A-Za-z0-9_.=-]", "_", text)[:100] or "_"
