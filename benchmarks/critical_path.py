"""A projection of our index's speed-up on more cores than this machine has.

It runs so many threads, and adds the serial CPU time to each parallel phase's longest thread. That
leaves out memory bandwidth, traffic between caches and the time to wake, so it is an upper bound.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.ours import base_as_in_a_task, cross, index_for
from benchmarks.phases import Timeline, timeline_of
from benchmarks.results import Goal
from benchmarks.suite import exit_status, say
from benchmarks.workload import choose_metric, load_workload
from nearproof.errors import InputError
from nearproof.index import Index, knn_graph

JOBS = ("search", "build", "graph")
TURNS_OF_A_SEARCH = 9
GRAPH_K = 15


def project(
    name: str, job: Callable[[int], object], threads: Sequence[int], turns: int, details: bool
) -> None:
    """Each turn times the job on one thread and on each number, and the median turn counts."""
    say(f"timing {name}")
    timed = [[timeline_of(partial(job, count)) for count in (1, *threads)] for _ in range(turns)]
    print(f"{name}: {median(turn[0].work_s for turn in timed):.4g} s on one thread")
    for at, count in enumerate(threads, 1):
        ranked = sorted(timed, key=lambda turn: turn[0].work_s / turn[at].critical_s)
        alone, many = ranked[(turns - 1) // 2][0], ranked[(turns - 1) // 2][at]
        print(
            f"  {count} threads: projected {alone.work_s / many.critical_s:.2f}x"
            f" (work {many.work_s / alone.work_s:.1%} of one thread's,"
            f" serial {many.serial_s / alone.work_s:.2%},"
            f" under the GIL {many.gil_s / alone.work_s:.2%})"
        )
        if details:
            _print_phases(many)


def _print_phases(timeline: Timeline) -> None:
    for phase in timeline.phases:
        print(
            f"    {len(phase.pieces_s):6,} pieces on {phase.threads} threads:"
            f" {sum(phase.pieces_s) * 1e3:9.3f} ms, longest {phase.longest_s() * 1e3:8.3f} ms"
        )


def report(
    dataset: str, goal: Goal, jobs: Sequence[str], threads: Sequence[int], turns: int, details: bool
) -> None:
    workload = load_workload(dataset, choose_metric(dataset), goal.k)
    base, built = base_as_in_a_task(workload), list[Index]()
    base.view(np.uint8).max()  # or the first turn would pay for reading it in
    print(f"{workload.name} at recall {goal.recall}: a projection from CPU times")

    def build(count: int | None) -> None:
        built[:] = [index_for(workload, goal, count)]
        built[0].add(base)

    def graph(count: int) -> None:
        knn_graph(base, GRAPH_K, workload.metric, recall=goal.recall, threads=count)

    def search(effort: float, count: int) -> None:
        built[0].threads = count
        built[0].search(workload.queries, goal.k, effort)

    if "build" in jobs:
        project("a build", build, threads, turns, details)
    if "search" in jobs:
        if not built:
            build(None)
        built[0].threads = 1
        curve, crossing = cross(built[0], workload, goal)
        if not crossing:
            raise InputError(f"{workload.name}: recall {goal.recall} was not reached.")
        job = partial(search, curve.ladder[crossing.upper])
        name = f"a search of {len(workload.queries):,} queries at k = {goal.k}"
        project(name, job, threads, turns * TURNS_OF_A_SEARCH, details)
    if "graph" in jobs:
        project(f"a graph at k = {GRAPH_K}", graph, threads, turns, details)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.critical_path", description=__doc__)
    add = parser.add_argument
    add("dataset", metavar="DATASET", help="as in nearproof run")
    add("--jobs", nargs="+", choices=JOBS, default=JOBS, help="default: all")
    add("--threads", nargs="+", type=int, default=[8, 54], help="default: 8 54")
    add("--k", type=int, default=30, help="of the search; default: %(default)s")
    add("--recall", type=float, default=0.8, help="default: %(default)s")
    add("--turns", type=int, default=1, help=f"default: 1; a search gets {TURNS_OF_A_SEARCH} each")
    add("--phases", action="store_true", help="list the parallel phases")
    options = parser.parse_args(arguments)
    if min(options.threads) < 2 or options.turns < 1:
        parser.error("--threads takes numbers from 2, and --turns one from 1")
    goal = Goal(options.k, options.recall)
    chosen = options.dataset, goal, options.jobs, options.threads, options.turns, options.phases
    with threadpool_limits(1):  # BLAS's own threads would work unseen
        return exit_status(lambda: report(*chosen))


if __name__ == "__main__":
    sys.exit(main())
