"""How our time per query grows with the rows, at one recall. No peer takes part."""

import argparse
import sys
from statistics import median

from benchmarks.ours import prepare
from benchmarks.results import Goal
from benchmarks.suite import exit_status, say

TURNS = 9


def report(datasets: list[str], goal: Goal) -> None:
    prepared = []
    for dataset in datasets:
        say(f"{dataset}: building nearproof")
        prepared.append(prepare(dataset, goal))
    say("timing")
    # The datasets take turns, so that a drift in the machine's speed falls on all alike.
    turns = [
        [
            each.crossing.interpolate(each.curve.time_s) / len(each.curve.queries)
            for each in prepared
        ]
        for _ in range(TURNS)
    ]
    for number, each in enumerate(prepared):
        query_s = median(turn[number] for turn in turns)
        growth = median(turn[number] / turn[0] for turn in turns)
        print(f"{len(each.built):,} rows: {query_s * 1e6:.1f} us a query, {growth:.2f}x the first")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.growth", description=__doc__)
    parser.add_argument("datasets", nargs="+", metavar="DATASET", help="as in nearproof run")
    parser.add_argument("--k", type=int, default=30, help="default: %(default)s")
    parser.add_argument("--recall", type=float, default=0.8, help="default: %(default)s")
    options = parser.parse_args(arguments)
    return exit_status(lambda: report(options.datasets, Goal(options.k, options.recall)))


if __name__ == "__main__":
    sys.exit(main())
