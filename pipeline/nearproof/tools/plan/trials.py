"""Projects a task's default entry from two runs on the first rows of a dataset.

This serves where there is no model of the entry: for a graph, and for sparse rows.
"""

import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from nearproof.data import Dataset
from nearproof.data.cache import cache_name, cache_path, make_once
from nearproof.data.sisap_file import write_matrices
from nearproof.data.vectors import Array, VectorFile
from nearproof.errors import InputError
from nearproof.neighbours.kind import kind_of
from nearproof.neighbours.record import SearchJob, SearchRecord
from nearproof.neighbours.rules import NeighbourTask
from nearproof.progress import Progress
from nearproof.runs.errand import run_errand
from nearproof.runs.job import Request
from nearproof.sandbox.runner import Runner
from nearproof.spec.limits import Overrides
from nearproof.tools.plan.projection import Need, Outlook, general_notes, planned_limits

TRIAL_ROWS = 200_000
_SHRINK, _FEWEST_ROWS = 4, 4_000
_STEEPEST = 1.5
_RESULT_BYTES = 8


def plan_by_trials(
    request: Request,
    task: NeighbourTask,
    data: Dataset,
    rows: int,
    queries: int,
    runner: Runner,
    progress: Progress,
) -> Outlook:
    large = min(data.base.rows, rows, TRIAL_ROWS)
    if large < _FEWEST_ROWS:
        raise InputError(
            f"A trial needs {_FEWEST_ROWS:,} rows, and has {large:,}. "
            "So few take seconds: just run them."
        )
    limits = planned_limits(task, rows, runner.host(), request.overrides)
    sizes = large // _SHRINK, large
    trials = [_trial(request, task, data, size, runner, progress) for size in sizes]

    def in_line(figure: Callable[[SearchRecord], float]) -> int:
        """What does not grow with the rows is counted once."""
        small, big = map(figure, trials)
        return round(big + max(0, big - small) * (rows - large) / (large - sizes[0]))

    def by_power(figure: Callable[[SearchRecord], float], least: float, most: float) -> float:
        small, big = (max(figure(trial), 1e-6) for trial in trials)
        power = min(max(math.log(big / small, large / sizes[0]), least), most)
        return float(big * (rows / large) ** power)

    build_s = by_power(lambda trial: trial.buildtime or 0, 1, _STEEPEST)
    if task.has_queries:
        share, growth = queries / len(data.queries), (0, 1.0)
    else:
        share, growth, queries = 1, (1, _STEEPEST), rows

    def own_s(trial: SearchRecord) -> list[float]:
        """What each probe took, the one at the gate first."""
        probes = sorted(trial.probes, key=lambda probe: probe is not trial.counted)
        return [
            probe.seconds - (0 if task.has_queries else trial.buildtime or 0) for probe in probes
        ]

    search_s = share * by_power(lambda trial: sum(own_s(trial)), *growth)
    at_gate_s = share * by_power(lambda trial: own_s(trial)[0], *growth)
    index_bytes = in_line(lambda trial: trial.stages[0].stored_bytes)
    results_bytes = len(trials[1].probes) * queries * (task.k + 1) * _RESULT_BYTES
    needs = (
        Need(
            "build_memory_bytes",
            in_line(lambda t: t.stages[0].peak_anonymous_bytes),
            limits.memory_bytes,
        ),
        Need(
            "search_memory_bytes",
            in_line(lambda t: t.stages[-1].peak_anonymous_bytes),
            limits.memory_bytes,
        ),
        Need("index_bytes", index_bytes, limits.storage_bytes),
        Need("disk_bytes", index_bytes + results_bytes, shutil.disk_usage(Path.cwd()).free),
        Need("build_s", build_s, limits.build_timeout_s),
        Need("search_s", search_s, limits.search_timeout_s),
        Need("probe_at_gate_s", at_gate_s + (0 if task.has_queries else build_s), None),
    )
    notes = general_notes(limits, runner.host(), data, rows)
    notes.append("Memory is extended in a line and time by a power, from the two runs alone.")
    trial = f"runs on {sizes[0]:,} and {large:,} rows of {data.label}"
    passes = trials[1].status == "ok"
    return Outlook(task.name, rows, queries, limits.threads, trial, needs, passes, (*notes,))


def _trial(
    request: Request,
    task: NeighbourTask,
    data: Dataset,
    rows: int,
    runner: Runner,
    progress: Progress,
) -> SearchRecord:
    path = cache_path("trials", f"{cache_name(data.hashes, rows)}.h5")

    def write() -> None:
        matrices: dict[str, VectorFile | Array] = {"train": data.base.block(0, rows)}
        if data.base.dtype != "float32":  # the entry should meet the type that it will have to read
            matrices["train"] = replace(data.base, rows=rows)
        write_matrices(path, matrices | ({"test": data.queries} if task.has_queries else {}))

    def run(rules: Any, job: SearchJob) -> SearchRecord:
        kind_of(task).drive(rules, job)
        return job.record

    make_once(path, write, progress)
    limits = Overrides(cpus=request.overrides.cpus)
    trial = Request(request.task, dataset=str(path), overrides=limits, recheck=False)
    return run_errand(trial, runner, progress, run)
