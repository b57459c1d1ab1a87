"""What a search run adds to run.json, and what is read from that."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, JsonValue

from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring.fastest import by_2026_evaluator
from nearproof.neighbours.scoring.rule import Verdict
from nearproof.runs.job import Job
from nearproof.runs.ranking import cell, phrases
from nearproof.runs.record import ProbeRecord, RunRecord
from nearproof.spec.document import later_key
from nearproof.spec.units import format_duration

BY_2026 = "2026 evaluator"
_DRIFT = 1.1
"""How far the time of a run may lie from that of another run of the same entry, to each side."""


class SearchProbe(ProbeRecord):
    recall_tie_aware: float | None = None
    recall_interval: tuple[float, float] | None = None
    missing: int | None = None
    recall_2026: Annotated[float | None, later_key(None)] = None
    off_filter: Annotated[int | None, later_key(None)] = None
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
    """Of the laps. It ranks only the runs of earlier releases."""
    best_querytime: float | None = None
    querytime_interval: tuple[float, float] | None = None

    @property
    def seconds(self) -> float:
        return self.best_querytime or self.median_querytime or self.querytime or 0

    @property
    def file_recall(self) -> float:
        """Of the answers in its file."""
        return self.recall or 0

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


class Latencies(BaseModel, frozen=True):
    """Of queries that were sent one at a time."""

    probe: int
    queries: int
    disturbed: bool
    percentiles: list[int]
    host_ms: list[float]
    """At each percentile. It includes the way to the stage and back."""
    claimed_ms: list[float]


class SearchRecord(RunRecord):
    time_heading: ClassVar[str] = "querytime"
    rate_heading: ClassVar[str] = "queries/s"

    probes: list[SearchProbe] = []
    score: float | None = None
    tier: str | None = None
    region: str | None = None
    marginal: bool = False
    single_query_ms: float | None = None
    latencies: Latencies | None = None
    recheck: RecheckRecord | None = None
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
        for probe in earlier.probes:
            probe.lap_querytimes = probe.querytime_interval = None
            probe.median_querytime = probe.best_querytime = None

    def figures(self) -> dict[str, float | None]:
        figures = {"score": self.score}
        if self.scoring_key("edition") == 2026:
            figures["recall_2026"] = self.counted.recall_2026 if self.counted else None
        return figures

    def interval(self, task: NeighbourTask) -> tuple[float, float] | None:
        probe = self.counted
        if not (probe and probe.querytime_interval and task.scoring.ranks_by_time):
            return None

        def figure(rate: float) -> float:
            scored = task.scoring.score(probe.recall or 0, 1000 / rate)
            return scored.score or 0 if scored else rate

        fastest, slowest = (probe.rate(seconds) for seconds in probe.querytime_interval)
        return (figure(slowest), figure(fastest)) if fastest and slowest else None

    def contradictions(self, task: NeighbourTask) -> Iterator[str]:
        """A score may follow the clock, so it is held to its own record and not to the rerun's."""
        if not task.scoring.scores_first_probe or not self.probes:
            recall = self.counted.recall if self.counted else -1
            if self.status == "ok" and recall is not None and recall < task.scoring.recall_gate:
                yield "It passed, but has no winner that reaches the gate."
            return
        score, first = self.score, self.probes[0]
        if self.counted is not first:
            yield "Its winner is not its first probe."
        if score is None or first.recall is None or first.latency_ms is None:
            yield "The score, or the recall or latency behind it, is not on record."
            return
        scored = task.scoring.score(first.recall, first.latency_ms)
        if scored and not abs(score - (earned := scored.score or 0)) <= 1e-9:
            yield f"The score was {score:.4f}, but its recall and latency earn {earned:.4f}."
        elif scored and scored.passed != (self.status == "ok"):
            yield f"The status was {self.status}, which its score does not earn."

    def timings(self, task: NeighbourTask) -> dict[str, float]:
        """A board reads each of these, so each is held to the rerun's."""
        is_scored = task.scoring.scores_first_probe
        if not (probe := self.counted) or not (is_scored or task.scoring.ranks_by_time):
            return {}
        queries, rate = self.data.queries if self.data else 0, probe.queries_per_s
        ends = probe.querytime_interval or probe.interval_around(probe.seconds)
        timings = {
            "The time": probe.seconds,
            "The time that its speed implies": queries / rate if rate else 0,
            "The low end of its interval": ends[0],
            "The high end of its interval": ends[1],
        }
        if is_scored:
            timings["The time behind its score"] = queries * (probe.latency_ms or 0) / 1000
        return timings

    def ranks_alike(self, task: NeighbourTask, rerun: Self, factor: float) -> bool:
        own, other = self._scored(task, self), self._scored(task, rerun)
        if own and other and not task.scoring.ranks_by_time:
            return own.score == other.score
        return factor <= _DRIFT**2 or bool(own and other and not own.passed and not other.passed)

    def turns_on_time(self, task: NeighbourTask, rerun: Self) -> bool:
        scored = self._scored(task, rerun) if rerun.is_judged else None
        return bool(scored and scored.passed == (rerun.status == "ok"))

    def _scored(self, task: NeighbourTask, timed: Self) -> Verdict | None:
        """Its own recall, at the latency of a run."""
        if not (self.counted and timed.counted):
            return None
        return task.scoring.score(self.counted.recall or 0, timed.counted.latency_ms or 0)

    def why_slower(self, task: NeighbourTask, other: Self) -> str | None:
        probe, gate = self.counted, task.scoring.recall_gate
        is_single = probe and not probe.best_querytime  # disturbed laps are dropped
        if self.disturbed or (probe and is_single and (probe.lost_s or 0) > probe.seconds / 2):
            return "A busy machine slowed it."
        if any(
            p.number == other.winner != self.winner and (p.recall or 0) < gate for p in self.probes
        ):
            return f"Probe {other.winner} reached the gate in only one of the runs."
        return None

    def conditions(self) -> dict[str, str]:
        """A time that a cache may have helped does not compete with the others."""
        is_earlier = self.machine.versions.get("nearproof") == "0.1.0"
        recheck = "of an earlier release" if is_earlier else "on"
        return {"recheck": recheck if self.options.recheck else "off"}

    def doubts(self) -> list[str]:
        is_skipped = self.recheck and self.recheck.outcome == "skipped"
        doubts = {
            "marginal": self.marginal,
            "busy machine": self.disturbed,
            "self-timed": self.self_timed,
            "impossible times": self.impossible_claims,
            "not rechecked": (is_skipped or not self.options.recheck) and not self.self_timed,
            "chosen probes": self.options.probes,
        }
        return [doubt for doubt, applies in doubts.items() if applies]

    def why_unranked(self) -> str | None:
        if borrowed := super().why_unranked():
            return borrowed
        ranks_by_time = self.self_timed or (self.counted and self.counted.querytime_interval)
        if self.disturbed and ranks_by_time:
            return "No rank, because a busy machine slowed it: run it again."
        claims = " ".join(self.impossible_claims)
        return f"No rank, for impossible times: {claims}" if claims else None

    def probe_cells(self, probe: SearchProbe, on_page: bool) -> dict[str, str]:
        cells = {"tie-aware": cell("recall", probe.recall_tie_aware)}
        if on_page:
            cells = {"95 % interval": " to ".join(f"{v:.4f}" for v in probe.recall_interval or ())}
        cells[BY_2026] = cell("recall", probe.recall_2026)
        rate = {"queries/s": "", self.rate_heading: cell("queries_per_s", probe.queries_per_s)}
        time = cell("querytime_s", probe.querytime)
        if not self.self_timed:
            lap = "best lap" if probe.best_querytime else "median"
            cells |= {"time": time, "best lap": "", "median": ""}
            cells[lap] = cell("querytime_s", probe.best_querytime or probe.median_querytime)
            cells |= rate
            return cells | (
                {self.rate_heading: "unconfirmed"} if self.is_unconfirmed(probe) else {}
            )
        whole = cell("querytime_s", probe.host_querytime)
        return cells | {"claimed time": time, "whole command": whole} | rate

    def summary(self) -> Iterator[str]:
        scored = {"score {:.2f}": self.score, "tier {}": self.tier, "region: {}": self.region}
        built = cell("buildtime_s", self.buildtime) or None
        times = {"built in {}": built, "{:.3g} ms for a single query": self.single_query_ms}
        yield phrases({**scored, **times})
        if self.log_end:
            yield "The log ends:"
            yield from (f"| {line}" for line in self.log_end)
        if self.counted and (interval := self.counted.querytime_interval):
            low, high = map(format_duration, interval)
            yield f"For ranking, its time lies between {low} and {high}."
        if self.recheck and self.recheck.outcome != "skipped" and self.counted:
            yield f"Rechecked: {self.recheck.reason}"
        gate = self.scoring_key("recall_gate")
        if isinstance(gate, int | float) and self.is_judged:
            # A probe that lost the laps, or took no part in them, only seems to beat the winner.
            winner_counts = self.counted and (self.counted.recall_2026 or 0) >= gate
            probes = [p for p in self.probes if not (winner_counts and self.is_unconfirmed(p))]
            figures = [(p.number, p.recall_2026, p.seconds) for p in probes]
            yield from by_2026_evaluator(gate, figures)


SearchJob = Job[SearchRecord]
