"""Runs and probes as flat records. `pandas.DataFrame` takes a list of either as it is."""

from dataclasses import dataclass, fields
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from nearproof.runs.ranking import Standing
from nearproof.runs.record import RUN_FILE, RunRecord
from nearproof.runs.stored import load_run
from nearproof.sandbox.outcome import Status


@dataclass(frozen=True)
class ProbeRow:
    submission: str | None
    number: int
    params: dict[str, Any]
    recall: float | None
    querytime_s: float | None
    queries_per_s: float | None
    is_winner: bool
    file: Path | None


@dataclass(frozen=True)
class Run:
    """The figures are those of the winning probe, or else of the one nearest the gate."""

    task: str
    dataset: str | None
    submission: str | None
    status: Status
    passed: bool
    verdict: str
    """As on a leaderboard, with marks such as "busy machine"."""
    board: str | None
    rank: int | None
    """Among the runs that were loaded with it. Self-timed runs have ranks of their own."""
    interval: tuple[float, float] | None
    """Of the figure that ranks."""
    self_timed: bool
    score: float | None
    reward: float | None
    quality: float | None
    recall: float | None
    querytime_s: float | None
    queries_per_s: float | None
    buildtime_s: float | None
    peak_memory_bytes: float | None
    params: dict[str, Any] | None
    reason: str
    started: datetime
    folder: Path

    @classmethod
    def of(cls, standing: Standing, board: str | None) -> Self:
        record, probe = standing.run.record, standing.probe
        names = {field.name for field in fields(cls)}
        figures: dict[str, Any] = {k: v for k, v in standing.figures.items() if k in names}
        run = cls(
            task=record.task,
            dataset=record.data.label if record.data else None,
            submission=record.submission.name if record.submission else None,
            status=record.status,
            passed=record.status == "ok",
            verdict=standing.verdict,
            board=board,
            interval=standing.interval,
            rank=standing.rank,
            self_timed=standing.is_self_timed,
            params=probe.params if probe else None,
            reason=standing.reason,
            started=record.started,
            folder=standing.run.folder,
            **figures,
        )
        vars(run)["record"] = record
        return run

    @cached_property
    def record(self) -> RunRecord:
        """All of its run.json."""
        return load_run(self.folder / RUN_FILE).record

    @property
    def probes(self) -> list[ProbeRow]:
        return [
            ProbeRow(
                submission=self.submission,
                number=probe.number,
                params=probe.params,
                recall=probe.recall,
                querytime_s=probe.seconds or None,
                queries_per_s=probe.queries_per_s,
                is_winner=probe.number == self.record.winner,
                file=self.folder / probe.file if probe.file else None,
            )
            for probe in self.record.probes
        ]
