"""Projects a task's default entry from two runs on the first rows of a dataset.

This serves where there is no model of the entry: for a graph, sparse rows and filters.
"""

import math
from collections.abc import Callable
from typing import Any

from nearproof.data.cache import cache_name, cache_path
from nearproof.neighbours.kind import kind_of
from nearproof.neighbours.record import SearchJob, SearchRecord
from nearproof.runs.helper_job import run_helper_job
from nearproof.runs.job import Request
from nearproof.spec.limits import Overrides
from nearproof.tools.plan.outlook import Estimate, Planned

TRIAL_ROWS = 200_000
_SHRINK, _FEWEST_ROWS = 4, 4_000
_STEEPEST = 1.5


def by_trials(run: Planned) -> Estimate:
    task, rows, large = run.task, run.rows, run.trial_rows(_FEWEST_ROWS, TRIAL_ROWS)
    sizes = large // _SHRINK, large
    trials = [_trial(run, size) for size in sizes]

    def in_line(figure: Callable[[SearchRecord], float]) -> int:
        """What does not grow with the rows is counted once."""
        small, big = map(figure, trials)
        return round(big + max(0, big - small) * (rows - large) / (large - sizes[0]))

    def by_power(figure: Callable[[SearchRecord], float], least: float, most: float) -> float:
        small, big = (max(figure(trial), 1e-6) for trial in trials)
        power = min(max(math.log(big / small, large / sizes[0]), least), most)
        return float(big * (rows / large) ** power)

    build_s = by_power(lambda trial: trial.buildtime or 0, 1, _STEEPEST)
    share = run.queries / len(run.sample.queries) if task.has_queries else 1
    growth = (0, 1.0) if task.has_queries else (1, _STEEPEST)

    def own_s(trial: SearchRecord) -> list[float]:
        """What each probe took, the one at the gate first."""
        probes = sorted(trial.probes, key=lambda probe: probe is not trial.counted)
        return [
            probe.seconds - (0 if task.has_queries else trial.buildtime or 0) for probe in probes
        ]

    at_gate_s = share * by_power(lambda trial: own_s(trial)[0], *growth)
    return Estimate(
        trial=f"runs on {sizes[0]:,} and {large:,} rows of {run.sample.label}",
        reaches_gate=trials[1].status == "ok",
        probes=len(trials[1].probes),
        build_memory_bytes=in_line(lambda trial: trial.stages[0].peak_anonymous_bytes),
        search_memory_bytes=in_line(lambda trial: trial.stages[-1].peak_anonymous_bytes),
        index_bytes=in_line(lambda trial: trial.stages[0].stored_bytes),
        build_s=build_s,
        search_s=share * by_power(lambda trial: sum(own_s(trial)), *growth),
        probe_at_gate_s=at_gate_s + (0 if task.has_queries else build_s),
        notes=("Memory is extended in a line and time by a power, from the two runs alone.",),
    )


def _trial(run: Planned, rows: int) -> SearchRecord:
    request, task, data = run.request, run.task, run.sample

    def drive(rules: Any, job: SearchJob) -> SearchRecord:
        kind_of(task).drive(rules, job)
        return job.record

    folder = cache_path("trials", cache_name(data.hashes, rows))
    dataset = task.workload.write_first_rows(data, rows, folder)
    limits = Overrides(cpus=request.overrides.cpus)
    trial = Request(request.task, dataset=str(dataset), overrides=limits, recheck=False)
    return run_helper_job(trial, run.runner, run.progress, drive)
