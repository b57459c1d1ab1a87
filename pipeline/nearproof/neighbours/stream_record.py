"""What a streaming run adds to run.json, and what is read from that."""

import math
import statistics
from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, Field

from nearproof.neighbours.record import SearchProbe, SearchRecord
from nearproof.runs.ranking import cell
from nearproof.spec.units import format_duration

OFFICIAL = "official queries"


class StepFigures(BaseModel, frozen=True):
    """Of one search."""

    step: int
    recall: float
    search_s: float
    clock_s: float
    """How much of the time limit was spent when its answer had come."""


class Pass(BaseModel, frozen=True):
    """One container's way through the runbook."""

    recall: float
    recall_interval: tuple[float, float]
    judged: int
    """How many of each search's queries that rests on."""
    missing: int
    deleted: int
    """The ids in its answers that were not alive."""
    seconds: float
    lost_s: float
    steps: list[StepFigures]


class StreamProbe(SearchProbe):
    """Its `recall` is that of the pass that ranks, and None if it has had none."""

    official: Pass
    fresh: Pass | None = None
    """The recheck, on queries that are never asked twice."""

    @property
    def file_recall(self) -> float:
        return self.official.recall

    def count(self, ranking: Pass, queries: int) -> None:
        self.recall, self.recall_interval = ranking.recall, ranking.recall_interval
        self.querytime, self.lost_s = ranking.seconds, ranking.lost_s
        self.latency_ms = 1000 * ranking.seconds / (len(ranking.steps) * queries)
        self.missing = ranking.missing


class StreamRecord(SearchRecord):
    time_heading = "time"

    probes: list[StreamProbe] = Field(default_factory=list)  # type: ignore[assignment]

    @property
    def counted(self) -> StreamProbe | None:
        return next((probe for probe in self.probes if probe.number == self.winner), None)

    def carry_on(self, earlier: Self) -> None:
        super().carry_on(earlier)
        self.disturbed = earlier.disturbed and not self.options.recheck
        finished = {stage_of(probe.number) for probe in earlier.probes}
        self.stages = list({s.name: s for s in earlier.stages if s.name in finished}.values())

    def figures(self) -> dict[str, float | None]:
        return {"official_recall": self.counted.official.recall if self.counted else None}

    def interval(self, task: Any) -> tuple[float, float] | None:
        return self.counted.recall_interval if self.counted else None

    def why_unranked(self) -> str | None:
        return "No rank, because a busy machine slowed it: run it again." * self.disturbed or None

    def probe_cells(self, probe: SearchProbe, on_page: bool) -> dict[str, str]:
        assert isinstance(probe, StreamProbe)
        last = probe.fresh or probe.official
        return {
            "95 % interval": " to ".join(f"{v:.4f}" for v in probe.recall_interval or ()),
            "queries/s": "",
            OFFICIAL: cell("recall", probe.official.recall),
            "time": format_duration(last.seconds),
            "searching": format_duration(sum(step.search_s for step in last.steps)),
        }

    def summary(self) -> Iterator[str]:
        if self.recheck and self.recheck.outcome != "skipped":
            yield f"Rechecked: {self.recheck.reason}"

    def repeatable(self) -> dict[str, float | None]:
        name = f"Probe {{}}'s recall on the {OFFICIAL}"
        return {name.format(probe.number): probe.official.recall for probe in self.probes}

    def spends_its_time(self) -> bool:
        limits = self.stages[-1].limits if self.stages else {}
        limit_s = limits["timeout_s"].asked if "timeout_s" in limits else math.inf
        return bool(self.counted and self.counted.seconds > limit_s / 2)

    def contradictions(self, task: Any) -> Iterator[str]:
        if probe := self.counted:
            ranking = probe.fresh if self.options.recheck else probe.official
            recalls = [step.recall for step in ranking.steps] if ranking else []
            if not abs((probe.recall or 0) - statistics.fmean(recalls or [0])) <= 1e-6:
                yield f"Probe {probe.number}'s recall is not the mean of its searches."


def stage_of(probe: int) -> str:
    return f"probe-{probe}"
