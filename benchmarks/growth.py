"""How our time per query grows with the rows, at one recall. No peer takes part."""

import argparse
import sys
from statistics import median

from benchmarks.curve import Crossing, Curve
from benchmarks.ours import base_as_in_a_task, cross, index_for
from benchmarks.results import Goal
from benchmarks.suite import say
from benchmarks.workload import choose_metric, load_workload
from nearproof.errors import InputError, NearproofError

TURNS = 9


def _prepare(dataset: str, goal: Goal) -> tuple[int, Curve, Crossing]:
    workload = load_workload(dataset, choose_metric(dataset), goal.k)
    say(f"{workload.name}: building nearproof")
    index = index_for(workload, goal, threads=None)
    index.add(base_as_in_a_task(workload))
    index.threads = 1
    curve, crossing = cross(index, workload, goal)
    if not crossing:
        raise InputError(f"{workload.name}: recall {goal.recall} was not reached.")
    return len(index), curve, crossing


def report(datasets: list[str], goal: Goal) -> None:
    prepared = [_prepare(dataset, goal) for dataset in datasets]
    say("timing")
    # The datasets take turns, so that a drift in the machine's speed falls on all alike.
    turns = [
        [crossing.interpolate(curve.time_s) / len(curve.queries) for _, curve, crossing in prepared]
        for _ in range(TURNS)
    ]
    for number, (rows, _, _) in enumerate(prepared):
        query_s = median(turn[number] for turn in turns)
        growth = median(turn[number] / turn[0] for turn in turns)
        print(f"{rows:,} rows: {query_s * 1e6:.1f} us a query, {growth:.2f}x the first")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.growth", description=__doc__)
    parser.add_argument("datasets", nargs="+", metavar="DATASET", help="as in nearproof run")
    parser.add_argument("--k", type=int, default=30, help="default: %(default)s")
    parser.add_argument("--recall", type=float, default=0.8, help="default: %(default)s")
    options = parser.parse_args(arguments)
    try:
        report(options.datasets, Goal(options.k, options.recall))
    except NearproofError as error:
        say(f"Error: {error}")
        return error.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main())
