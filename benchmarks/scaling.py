"""What more threads gain our index, beside the most that this machine would give them.

That is the joint speed of as many copies of the index, which search at once on one thread each.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.ours import Prepared, base_as_in_a_task, prepare
from benchmarks.results import Goal
from benchmarks.suite import exit_status, say
from benchmarks.timing import Stopwatch
from nearproof.index import Index

TURNS = 15


def batches_per_s(prepared: Prepared, index: Index) -> float:
    watch, effort = Stopwatch(), prepared.curve.ladder[prepared.crossing.upper]
    watch.lap(partial(index.search, prepared.workload.queries, prepared.goal.k, effort))
    return 1 / watch.best_s


def report(dataset: str, goal: Goal, threads: int) -> None:
    say(f"{dataset}: building nearproof")
    prepared = prepare(dataset, goal)
    with TemporaryDirectory() as folder:
        prepared.built.save(folder)
        base = base_as_in_a_task(prepared.workload)
        copies = [Index.load(folder, base, threads=1) for _ in range(threads)]
    speed, first = partial(batches_per_s, prepared), copies[0]
    turns = []
    say("timing")
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(TURNS):
            first.threads = threads
            together = speed(first)
            first.threads = 1
            turns.append((together, sum(pool.map(speed, copies)), speed(first)))
    gain = median(together / alone for together, _, alone in turns)
    most = median(apart / alone for _, apart, alone in turns)
    share = median(together / apart for together, apart, _ in turns)
    print(f"{threads} threads: {gain:.2f}x one, {threads} copies: {most:.2f}x, share: {share:.0%}")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("dataset", metavar="DATASET", help="as in nearproof run")
    parser.add_argument("--k", type=int, default=30, help="default: %(default)s")
    parser.add_argument("--recall", type=float, default=0.8, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.threads < 2:
        parser.error("--threads takes a number from 2")
    goal = Goal(options.k, options.recall)
    return exit_status(lambda: report(options.dataset, goal, options.threads))


if __name__ == "__main__":
    sys.exit(main())
