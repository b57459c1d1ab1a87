"""Holds a projection of a task's default entry against the task's limits."""

import math
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from nearproof.data import Dataset
from nearproof.errors import InputError
from nearproof.index.layout import MAX_ROWS
from nearproof.neighbours.rules import NeighbourTask
from nearproof.progress import Progress
from nearproof.runs.job import Request
from nearproof.sandbox.runner import Runner
from nearproof.spec.limits import Limits, resolve_limits
from nearproof.spec.units import format_size

_BYTES_PER_RESULT = 12


@dataclass(frozen=True)
class Planned:
    """A run at its full size, and the sample that stands in for its data."""

    request: Request
    task: NeighbourTask
    sample: Dataset
    rows: int
    queries: int
    runner: Runner
    progress: Progress

    @property
    def limits(self) -> Limits:
        """The task's memory limit stands even above this host's: a trial needs far less."""
        task, host, overrides = self.task, self.runner.host(), self.request.overrides
        allowed = overrides.memory_bytes or task.limits.memory_bytes or 0
        roomy = replace(host, memory_bytes=max(host.memory_bytes, allowed))
        return resolve_limits(task.limits, roomy, overrides, task.share_of_official(self.rows))

    def trial_rows(self, fewest: int, most: int) -> int:
        if (rows := min(self.sample.base.rows, self.rows, most)) < fewest:
            raise InputError(
                f"A trial needs {fewest:,} rows, and has {rows:,}. "
                "So few take seconds: just run them."
            )
        return rows


@dataclass(frozen=True)
class Estimate:
    trial: str
    """What it rests on, in words."""
    reaches_gate: bool
    probes: int
    build_memory_bytes: int
    search_memory_bytes: int
    index_bytes: int
    build_s: float
    search_s: float
    probe_at_gate_s: float
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Need:
    name: str
    """With its unit: it ends in _bytes or _s."""
    projected: float
    limit: float | None

    @property
    def fits(self) -> bool:
        return self.limit is None or self.projected <= self.limit


@dataclass(frozen=True)
class Outlook:
    task: str
    rows: int
    queries: int
    threads: int
    trial: str
    needs: tuple[Need, ...]
    reaches_gate: bool
    """In the trial, on held-out vectors, compressed enough to fit at the full size."""
    notes: tuple[str, ...]

    @property
    def fits(self) -> bool:
        return self.reaches_gate and all(need.fits for need in self.needs)


def parse_count(text: str) -> int:
    plain = text.strip().lower().replace("_", "")
    match = re.fullmatch(r"(\d{1,12}(?:\.\d{1,9})?) *([kmb]?)", plain)
    count = round(float(match[1]) * 1000 ** " kmb".index(match[2] or " ")) if match else 0
    if not 1 <= count <= MAX_ROWS:
        raise InputError(
            f"{text!r} is not a count from 1 to {MAX_ROWS:,}: write it like 300K, 10M or 102144212."
        )
    return count


def plan(run: Planned, project: Callable[[Planned], Estimate]) -> Outlook:
    limits, host, found = run.limits, run.runner.host(), project(run)
    results_bytes = found.probes * run.queries * run.task.k * _BYTES_PER_RESULT
    left_s = max(0, (limits.total_timeout_s or math.inf) - found.build_s)
    needs = (
        Need("build_memory_bytes", found.build_memory_bytes, limits.memory_bytes),
        Need("search_memory_bytes", found.search_memory_bytes, limits.memory_bytes),
        Need("index_bytes", found.index_bytes, limits.storage_bytes),
        Need("disk_bytes", found.index_bytes + results_bytes, shutil.disk_usage(Path.cwd()).free),
        Need("build_s", found.build_s, limits.build_timeout_s),
        Need("search_s", found.search_s, min(limits.search_timeout_s, left_s)),
        Need("probe_at_gate_s", found.probe_at_gate_s, None),
    )
    dataset_bytes = run.rows * run.sample.base.stride_bytes
    notes = [*limits.notes, f"The dataset itself takes {format_size(dataset_bytes)} of disk more."]
    if limits.memory_bytes > host.memory_bytes:
        notes.append(f"The run needs a larger host: this has {format_size(host.memory_bytes)}.")
    if run.sample.is_demo:
        notes.append("The trial ran on the demo. Give --dataset for times that suit your data.")
    sizes = run.rows, run.queries, limits.threads
    return Outlook(
        run.task.name, *sizes, found.trial, needs, found.reaches_gate, (*notes, *found.notes)
    )
