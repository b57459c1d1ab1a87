"""What a search run adds to run.json."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, JsonValue

from nearproof.runs.job import Job
from nearproof.runs.record import ProbeRecord, RunRecord
from nearproof.spec.document import later_key

_DRIFT = 1.07
"""How far the time of a run may lie from that of another run of the same entry, to each side."""


class SearchProbe(ProbeRecord):
    recall_tie_aware: float | None = None
    recall_interval: tuple[float, float] | None = None
    missing: int | None = None
    recall_2026: Annotated[float | None, later_key(None)] = None
    claimed_querytime: float | None = None
    """By the submission's own clock. It counts only for an entry that times itself."""
    host_querytime: float | None = None
    """By the host's clock."""
    dataset_cached_share: float | None = None
    """What the page cache still held of the dataset after it was evicted for this probe."""
    lost_s: float | None = None
    """The most of `querytime` that a busy machine can be to blame for."""
    lap_querytimes: list[float] | None = None
    median_querytime: float | None = None
    """Of the laps, where the task ranks by that."""
    querytime_interval: tuple[float, float] | None = None

    @property
    def seconds(self) -> float:
        return self.median_querytime or self.querytime or 0

    @staticmethod
    def interval_around(seconds: float) -> tuple[float, float]:
        """It is as wide for every entry, so that none shares a better rank by being erratic."""
        return seconds / _DRIFT, seconds * _DRIFT


class RecheckRecord(BaseModel, frozen=True):
    """The winning probe's laps."""

    outcome: Literal["confirmed", "replaced", "failed", "skipped"]
    """Only stored runs have failed."""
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
    log_end: list[str] = []
    """The last lines that a self-timed entry's command printed, if it crashed."""
    disturbed: bool = False
    """A busy machine slowed the winner, and it was not timed again. Such a run gets no rank."""

    @property
    def counted(self) -> SearchProbe | None:
        return next((probe for probe in self.probes if probe.number == self.winner), None)

    def scoring_key(self, key: str) -> JsonValue:
        scoring = self.rules.get("scoring")
        return scoring.get(key) if isinstance(scoring, dict) else None

    def is_unconfirmed(self, probe: ProbeRecord) -> bool:
        """Whether a probe seems to beat the winner, on one timing that nothing has checked."""
        winner, gate = self.counted, self.scoring_key("recall_gate")
        if not winner or probe is winner or not isinstance(gate, int | float):
            return False
        is_ahead = probe.seconds < winner.seconds or (winner.recall or 0) < gate
        return (probe.recall or 0) >= gate and is_ahead

    def withdraw_verdict(self) -> None:
        super().withdraw_verdict()
        self.score = self.region = self.recheck = None

    def carry_on(self, earlier: Self) -> None:
        super().carry_on(earlier)
        self.single_query_ms = earlier.single_query_ms
        for probe in earlier.probes:
            probe.lap_querytimes = probe.median_querytime = probe.querytime_interval = None


SearchJob = Job[SearchRecord]
