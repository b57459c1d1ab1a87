"""What a search run adds to run.json."""

from typing import Literal, Self

from pydantic import BaseModel

from nearproof.runs.job import Job
from nearproof.runs.record import ProbeRecord, RunRecord


class SearchProbe(ProbeRecord):
    recall_tie_aware: float | None = None
    recall_interval: tuple[float, float] | None = None
    missing: int | None = None
    claimed_querytime: float | None = None
    """By the submission's own clock."""
    host_querytime: float | None = None
    """The host's own clock around the same search, hand-over included."""
    dataset_cached_share: float | None = None
    """What the page cache still held of the dataset after it was evicted for this probe."""


class RecheckRecord(BaseModel, frozen=True):
    """The winning probe, run again on queries that the submission had not seen."""

    outcome: Literal["confirmed", "replaced", "failed", "skipped"]
    reason: str
    probe: int | None = None
    fresh_stage: bool | None = None
    rounds: int = 0
    recall: float | None = None
    querytime: float | None = None


class SearchRecord(RunRecord):
    probes: list[SearchProbe] = []
    score: float | None = None
    tier: str | None = None
    region: str | None = None
    marginal: bool = False
    single_query_ms: float | None = None
    recheck: RecheckRecord | None = None
    self_timed: bool = False
    """The entry wrote its own result files, so the times in them are its claims."""
    impossible_claims: list[str] = []
    """Why some of those times cannot be true. Such a run gets no rank."""

    def carry_on(self, earlier: Self) -> None:
        super().carry_on(earlier)
        self.single_query_ms = earlier.single_query_ms


SearchJob = Job[SearchRecord]
