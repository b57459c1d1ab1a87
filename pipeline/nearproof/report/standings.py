"""Sorts runs into leaderboards. Only runs that had the same conditions share one."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nearproof.report.terminal import LIMITS
from nearproof.run.record import ProbeRecord, RunRecord
from nearproof.run.stored import StoredRun
from nearproof.spec.search import SearchTask
from nearproof.spec.task import Task
from nearproof.spec.units import format_duration, format_size


@dataclass(frozen=True)
class Entry:
    run: StoredRun
    label: str
    """The submission's name, with the folder's where two runs on a board share it."""
    rank: int | None
    """None for a run that did not pass."""

    @property
    def probe(self) -> ProbeRecord | None:
        """The one that counts or, where none reached the gate, the one that came nearest."""
        probes = self.run.record.probes if self.run.is_judged else []
        return self.run.winner or max(probes, key=lambda probe: probe.recall or 0, default=None)

    @property
    def verdict(self) -> str:
        record = self.run.record
        if record.status != "ok":
            return record.status.replace("_", " ")
        doubts = {
            "marginal": record.marginal,
            "self-timed": record.self_timed,
            "not rechecked": not record.options.recheck and not record.self_timed,
            "chosen probes": record.options.probes,
            "provisional": record.audit and record.audit.get("provisional"),
        }
        return ", ".join(doubt for doubt, applies in doubts.items() if applies) or "passed"

    @property
    def figures(self) -> dict[str, float | None]:
        record, probe = self.run.record, self.probe
        figures = {
            "score": record.score,
            "reward": record.reward,
            "quality": record.quality,
            "recall": probe.recall if probe else None,
            "querytime_s": probe.querytime if probe else None,
            "queries_per_s": queries_per_s(probe) if probe else None,
            "buildtime_s": record.buildtime,
            "peak_memory_bytes": max((s.peak_memory_bytes for s in record.stages), default=None),
        }
        return {
            name: v if v is not None and math.isfinite(v) else None for name, v in figures.items()
        }


@dataclass(frozen=True)
class Rule:
    """How a task ranks: by the figure `by`, highest first. `then` orders a shared rank."""

    summary: str
    by: str
    then: str
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Board:
    task: Task
    rule: Rule
    conditions: dict[str, str]
    entries: list[Entry]

    @property
    def title(self) -> str:
        data = next((e.run.record.data for e in self.entries if e.run.record.data), None)
        return self.task.name + (f" on {data.label}" if data else "")


COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "score": ("score", "{:.2f}".format),
    "reward": ("reward", "{:.4f}".format),
    "quality": ("nDCG", "{:.4f}".format),
    "recall": ("recall", "{:.4f}".format),
    "querytime_s": ("search", format_duration),
    "queries_per_s": ("queries/s", lambda rate: f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"),
    "buildtime_s": ("build", format_duration),
    "peak_memory_bytes": ("peak memory", format_size),
}
"""Each figure's heading, and how it is written for people."""


def cell(figure: str, value: float | None) -> str:
    return "" if value is None else COLUMNS[figure][1](value)


def queries_per_s(probe: ProbeRecord) -> float | None:
    return 1000 / probe.latency_ms if probe.latency_ms and 1e-9 < probe.latency_ms < 1e12 else None


def leaderboards(runs: Sequence[StoredRun]) -> list[Board]:
    groups: list[tuple[dict[str, str], list[StoredRun]]] = []
    # A run that failed early has fewer conditions on record, and joins a board that fits those.
    for run in sorted(runs, key=lambda run: -len(_conditions(run))):
        known = _conditions(run)
        for conditions, members in groups:
            if known == conditions or (not run.is_judged and known.items() <= conditions.items()):
                members.append(run)
                break
        else:
            groups.append((known, [run]))
    boards = [_rank(conditions, members) for conditions, members in groups]
    return sorted(boards, key=lambda board: (-len(board.entries), board.title))


def _rule(task: Task) -> Rule:
    costs = ("buildtime_s", "peak_memory_bytes")
    if not isinstance(task, SearchTask):
        return Rule("Ranked by reward.", "reward", "quality", ("reward", "quality", *costs))
    if task.scoring.rule == "score_first_probe":
        summary = f"Ranked by the first probe's score on the {task.scoring.tier} tier."
        return Rule(summary, "score", "queries_per_s", ("score", "recall", "queries_per_s", *costs))
    summary = (
        f"Ranked by the fastest probe with recall@{task.k} of {task.scoring.recall_gate:g} or more."
    )
    return Rule(
        summary, "queries_per_s", "recall", ("queries_per_s", "querytime_s", "recall", *costs)
    )


def _rank(conditions: dict[str, str], runs: list[StoredRun]) -> Board:
    rule = _rule(runs[0].task)
    names = Counter(_name(run) for run in runs)

    def merit(run: StoredRun) -> tuple[bool, float, float]:
        figures = Entry(run, "", None).figures
        passed = run.record.status == "ok"
        if not passed:
            return passed, run.is_judged, figures["quality"] or figures["recall"] or 0
        return passed, figures[rule.by] or 0, figures[rule.then] or 0

    merits = [merit(run)[:2] for run in runs]
    entries = []
    for run in sorted(runs, key=merit, reverse=True):
        label = _name(run)
        if names[label] > 1:
            label += f" ({run.folder.resolve().name})"
        own = merit(run)[:2]
        rank = 1 + sum(other > own for other in merits) if run.record.status == "ok" else None
        entries.append(Entry(run, label, rank))
    return Board(runs[0].task, rule, conditions, entries)


def _name(run: StoredRun) -> str:
    return run.record.submission.name if run.record.submission else run.folder.resolve().name


def _conditions(run: StoredRun) -> dict[str, str]:
    """All that has to be equal for a fair ranking, in words. What is not on record is left out."""
    record, machine = run.record, run.record.machine
    memory = f"{machine.memory_bytes / (1 << 30):.0f} GiB"  # it varies a little from boot to boot
    conditions = {
        "machine": f"{machine.cpu}, {machine.cpus} CPU{'s' * (machine.cpus != 1)}, {memory}",
        "runner": record.runner,
        "timing": "each entry's own claim" if record.self_timed else "by the host",
        "rules": _digest(run.task.model_dump(mode="json", exclude={"title", "demo"})),
    }
    if data := record.data:
        shape = f"{data.rows:,} \N{MULTIPLICATION SIGN} {data.dim:,}, {data.queries:,} queries"
        conditions["data"] = f"{'generated demo, ' * data.is_demo}{shape}, {_digest(data.hashes)}"
    if record.details and "basis" in record.details:
        conditions["queries"] = str(record.details["basis"]).replace("_", " ")
    if record.stages:
        conditions["limits"] = _limits(record)
    return conditions


def _limits(record: RunRecord) -> str:
    limits, words = record.stages[0].limits, []
    if cpus := limits.get("cpus"):
        words.append(f"{cpus.asked:g} CPU{'s' * (cpus.asked != 1)}")
    if memory := limits.get("memory_bytes"):
        whole = memory.asked >= record.machine.memory_bytes
        words.append("all memory" if whole else format_size(memory.asked))
    if record.options.timeout_s:
        words.append(f"{format_duration(record.options.timeout_s)} a stage")
    if record.rehearsal:
        words.append("rehearsal")
    missed = [label for n, (label, _) in LIMITS.items() if n in limits and not limits[n].enforced]
    return ", ".join(words) + (f" (not enforced: {', '.join(missed)})" if missed else "")


def _digest(value: object) -> str:
    return "#" + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]
