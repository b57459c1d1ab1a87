"""Measures our index, built afresh for a goal as a task would build it."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.builds import measure_build
from benchmarks.clock import is_cpu_time
from benchmarks.curve import Crossing, Curve, geometric_ladder
from benchmarks.process import resident_bytes
from benchmarks.results import OURS, Entry, Goal, Scan
from benchmarks.timing import time_crossing
from benchmarks.workload import Workload, choose_metric, load_workload
from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.index import Index, RecallWarning, clock_hz

PRODUCTS_PER_CYCLE = {"avx2": 64, "avx512": 64, "avx512-vnni": 128, "amx": 128, "neon": 64}
"""The 8-bit multiplies that one core is assumed to manage at best. Lists never use AMX's tiles."""

EFFORT_RANGE = 64


def measure_ours(workload: Workload, goal: Goal, thread_counts: Sequence[int]) -> Entry:
    threadpool_limits(1)
    idle_bytes = resident_bytes()
    index, base = index_for(workload, goal, threads=1), base_as_in_a_task(workload)
    base.view(np.uint8).max()  # every page is read in before the build is measured
    _, cost = measure_build(partial(index.add, base))
    del base
    entry = Entry(library=OURS, goal=goal, build=cost)
    curve, crossing = cross(index, workload, goal)
    if crossing:
        use_threads = partial(setattr, index, "threads")
        time_crossing(entry, curve, crossing, curve.search, use_threads, thread_counts)
        effort = curve.ladder[crossing.upper]
        entry.setting = f"effort {effort:.3g}"
        entry.scan = _profile_scan(index, workload.queries, goal.k, effort)
    entry.resident_bytes = resident_bytes() - idle_bytes
    return entry


class Prepared(NamedTuple):
    workload: Workload
    goal: Goal
    built: Index
    curve: Curve
    crossing: Crossing


def prepare(dataset: str, goal: Goal) -> Prepared:
    """Our index alone, built on all the CPUs and left on one thread."""
    workload = load_workload(dataset, choose_metric(dataset), goal.k)
    index = index_for(workload, goal, threads=None)
    index.add(base_as_in_a_task(workload))
    index.threads = 1
    curve, crossing = cross(index, workload, goal)
    if not crossing:
        raise InputError(f"{workload.name}: recall {goal.recall} was not reached.")
    return Prepared(workload, goal, index, curve, crossing)


def index_for(workload: Workload, goal: Goal, threads: int | None) -> Index:
    dim, metric = workload.base.dim, workload.metric
    return Index(dim, metric, threads=threads, k=goal.k, recall=goal.recall, originals="auto")


def base_as_in_a_task(workload: Workload) -> Array:
    """SIFT1M hands over float32 in memory, and the LAION tasks a map of the file."""
    return workload.read_base() if workload.metric == "l2" else workload.base.mapped()


def cross(index: Index, workload: Workload, goal: Goal) -> tuple[Curve, Crossing | None]:
    def search(queries: Array, effort: float) -> Array:
        return index.search(queries, goal.k, effort=effort)[1]

    # Each recall is measured here, and the peers get no sample queries either.
    warnings.simplefilter("ignore", RecallWarning)
    expected = min(index.effort_for(goal.recall), len(index))
    ladder = geometric_ladder(expected / EFFORT_RANGE, expected * EFFORT_RANGE)
    curve = Curve(search, ladder, workload.queries, partial(workload.recall, k=goal.k))
    return curve, curve.cross(goal.recall, start=len(ladder) // 2)


def _profile_scan(index: Index, queries: Array, k: int, effort: float) -> Scan:
    profile, clock = index.profile(queries, k, effort), clock_hz()
    # The engine times its scan by the wall clock.
    peak = None if is_cpu_time() else PRODUCTS_PER_CYCLE.get(index.kernel)
    return Scan(
        kernel=index.kernel,
        clock_hz=clock,
        candidates_per_query=profile.scanned / len(queries),
        share_of_peak=profile.scan_products / (profile.scan_s * clock * peak) if peak else None,
    )
