"""A run's place on a leaderboard, and the rule that gives it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from nearproof.runs.folder import StoredRun
from nearproof.runs.record import ProbeRecord
from nearproof.spec.units import format_duration, format_size

Column = tuple[str, Callable[[float], str]]
"""A figure's heading, and how it is written for people."""

COLUMNS: dict[str, Column] = {
    "score": ("score", "{:.2f}".format),
    "reward": ("reward", "{:.4f}".format),
    "quality": ("nDCG", "{:.4f}".format),
    "recall": ("recall", "{:.4f}".format),
    "querytime_s": ("search", format_duration),
    "queries_per_s": ("queries/s", lambda rate: f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"),
    "buildtime_s": ("build", format_duration),
    "peak_memory_bytes": ("peak memory", format_size),
}
"""Those that report.csv and report.json have for a run of any kind."""
COSTS = ("buildtime_s", "peak_memory_bytes")


def cell(figure: str, value: float | None) -> str:
    return "" if value is None else COLUMNS[figure][1](value)


def phrases(figures: Mapping[str, object]) -> str:
    """Each figure that is known, filled into the template that is its key."""
    return ", ".join(key.format(value) for key, value in figures.items() if value is not None)


@dataclass(frozen=True)
class Rule:
    """How a task ranks: by the figure `by`, highest first. `then` orders a shared rank."""

    summary: str
    by: str
    then: str
    columns: tuple[str, ...]
    if_failed: str = "recall"
    """Orders the runs that have no rank."""
    own_columns: Mapping[str, Column] = field(default_factory=dict)

    def column(self, figure: str) -> Column:
        return self.own_columns.get(figure) or COLUMNS[figure]

    def cells(self, standing: "Standing") -> list[str]:
        values = ((name, standing.figures[name]) for name in self.columns)
        return ["" if value is None else self.column(name)[1](value) for name, value in values]

    def interval_cell(self, standing: "Standing") -> str:
        return " to ".join(map(self.column(self.by)[1], standing.interval or ()))


@dataclass(frozen=True)
class Standing:
    run: StoredRun
    label: str
    """The submission's name, with the folder's where two runs on a board share it."""
    rank: int | None
    """None for a run that did not pass, or whose figures cannot be believed."""

    @property
    def is_self_timed(self) -> bool:
        return self.run.record.self_timed

    @property
    def timing(self) -> str:
        return "each entry's own claim" if self.is_self_timed else "by the host"

    @property
    def place(self) -> str:
        """Its rank as people see it, or nothing."""
        return f"{'S' * self.is_self_timed}{self.rank}" if self.rank else ""

    @property
    def reason(self) -> str:
        record = self.run.record
        return (record.status == "ok" and record.why_unranked()) or record.reason

    @property
    def probe(self) -> ProbeRecord | None:
        """The one that counts or, where none reached the gate, the one that came nearest."""
        probes = self.run.record.probes if self.run.record.is_judged else []
        return self.run.winner or max(probes, key=lambda probe: probe.recall or 0, default=None)

    @property
    def outcome(self) -> str:
        status = "running" if self.run.is_running else self.run.record.status
        return "passed" if status == "ok" else status.replace("_", " ")

    @property
    def marks(self) -> list[str]:
        """Words that qualify a pass."""
        record = self.run.record
        marks = [*record.doubts(), *["reused index"] * bool(record.built_by)]
        return marks if record.status == "ok" else []

    @property
    def verdict(self) -> str:
        return ", ".join([self.outcome, *self.marks])

    @property
    def interval(self) -> tuple[float, float] | None:
        interval = self.run.record.interval(self.run.task) if self.rank else None
        return interval if interval and all(map(math.isfinite, interval)) else None

    @cached_property
    def figures(self) -> dict[str, float | None]:
        record, probe = self.run.record, self.probe
        figures = {
            "recall": probe.recall if probe else None,
            "querytime_s": probe.seconds if probe and probe.querytime is not None else None,
            "queries_per_s": probe.queries_per_s if probe else None,
            "buildtime_s": record.buildtime,
            "peak_memory_bytes": max((s.peak_memory_bytes for s in record.stages), default=None),
            **record.figures(),
        }
        finite = {name: v for name, v in figures.items() if v is not None and math.isfinite(v)}
        return dict.fromkeys([*COLUMNS, *figures]) | finite
