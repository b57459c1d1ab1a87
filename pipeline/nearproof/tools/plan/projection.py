"""What our entry would need for a task at a given size, projected from a trial on this machine."""

import math
import re
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nearproof.data import Dataset
from nearproof.data.vectors import VectorFile
from nearproof.entries import ours
from nearproof.errors import InputError
from nearproof.index.forecast import SHRINK, forecast
from nearproof.index.kernels import choose_kernel
from nearproof.index.layout import MAX_ROWS, OriginalsWish, Purpose
from nearproof.index.workers import start_workers
from nearproof.neighbours.rules import NeighbourTask
from nearproof.progress import Progress
from nearproof.sandbox.files import evict
from nearproof.spec.limits import Host, Limits, Overrides, resolve_limits
from nearproof.spec.units import format_size

TRIAL_ROWS = 1_000_000
_FEWEST_TRIAL_ROWS = 1000 * SHRINK
_TIMED_READ_BYTES = 256 << 20
_CLOSE_PROBE_COST = 2
_WIDE_PROBES_COST = 1000
"""Our few widest probes together cost about this many times the one at the gate."""
_MOST_EXACT_SEARCHES = 2
"""Or as much as so many exact searches, since a probe that would cost more becomes one."""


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


def plan_run(
    task: NeighbourTask,
    dataset: Dataset,
    rows: int,
    queries: int,
    host: Host,
    overrides: Overrides,
    progress: Progress,
) -> Outlook:
    base = dataset.base
    trial_rows = min(base.rows, rows, TRIAL_ROWS)
    if trial_rows < _FEWEST_TRIAL_ROWS:
        raise InputError(
            f"A trial needs {_FEWEST_TRIAL_ROWS:,} rows, and has {trial_rows:,}. "
            "So few take seconds: just run them."
        )
    limits = planned_limits(task, rows, host, overrides)
    memory = ours.index_memory_bytes(limits.memory_bytes, limits.storage_bytes, base.dim, task.k)
    gate = task.scoring.recall_gate
    originals: OriginalsWish = "auto" if task.dataset_in_search else False
    purpose = Purpose(
        base.dim, task.searched_metric, task.k, ours.aim(gate), memory, originals, seed=0
    )
    read_bytes_per_s = _read_speed(base)
    mapped = task.vectors == "mapped"
    sample = base.mapped()[:trial_rows] if mapped else base.block(0, trial_rows).astype(np.float32)
    with start_workers(choose_kernel(), limits.threads, progress) as workers:
        found = forecast(sample, dataset.queries, rows, purpose, workers)

    layout, dataset_bytes = found.layout, rows * base.stride_bytes
    held = ours.INTERPRETER_BYTES + (0 if mapped else 4 * rows * base.dim)
    searching = layout.index_bytes + purpose.working_bytes
    searching += ours.batch_bytes(queries, base.dim, task.k)
    building = layout.build_bytes(purpose, limits.threads)
    # The sample, the assignment and the encoding each read a dataset that the cache cannot hold.
    passes = 1 if dataset_bytes + building < limits.memory_bytes else 3
    index_s = layout.index_bytes / read_bytes_per_s
    build_s = found.build_s + passes * dataset_bytes / read_bytes_per_s + index_s
    probe_s = found.query_s * queries
    wide_s = min(_WIDE_PROBES_COST * probe_s, _MOST_EXACT_SEARCHES * found.exact_query_s * queries)
    search_s = index_s + task.scoring.max_probes * _CLOSE_PROBE_COST * probe_s + wide_s
    results_bytes = task.scoring.max_probes * queries * task.k * 12
    free_bytes = shutil.disk_usage(Path.cwd()).free
    needs = (
        Need("build_memory_bytes", round(held + building), limits.memory_bytes),
        Need("search_memory_bytes", held + searching, limits.memory_bytes),
        Need("index_bytes", layout.index_bytes, limits.storage_bytes),
        Need("disk_bytes", layout.index_bytes + results_bytes, free_bytes),
        Need("build_s", build_s, limits.build_timeout_s),
        Need("search_s", search_s, limits.search_timeout_s),
        Need("probe_at_gate_s", probe_s, None),
    )
    notes = general_notes(limits, host, dataset, rows)
    trial = f"{trial_rows:,} rows of {dataset.label}"
    reaches_gate = found.trial_recall >= purpose.recall
    return Outlook(task.name, rows, queries, limits.threads, trial, needs, reaches_gate, (*notes,))


def general_notes(limits: Limits, host: Host, dataset: Dataset, rows: int) -> list[str]:
    dataset_bytes = rows * dataset.base.stride_bytes
    notes = [*limits.notes, f"The dataset itself takes {format_size(dataset_bytes)} of disk more."]
    if limits.memory_bytes > host.memory_bytes:
        notes.append(f"The run needs a larger host: this has {format_size(host.memory_bytes)}.")
    if dataset.is_demo:
        notes.append("The trial ran on the demo. Give --dataset for times that suit your data.")
    return notes


def planned_limits(task: NeighbourTask, rows: int, host: Host, overrides: Overrides) -> Limits:
    """The task's memory limit stands even above this host's: a trial needs far less."""
    allowed = overrides.memory_bytes or task.limits.memory_bytes or 0
    roomy = replace(host, memory_bytes=max(host.memory_bytes, allowed))
    return resolve_limits(task.limits, roomy, overrides, task.share_of_official(rows))


def _read_speed(base: VectorFile) -> float:
    evict(base.path.resolve())
    rows = min(base.rows, math.ceil(_TIMED_READ_BYTES / base.stride_bytes))
    started = time.perf_counter()
    base.mapped()[:rows, 0].sum(dtype=np.float64)
    return rows * base.stride_bytes / (time.perf_counter() - started)
