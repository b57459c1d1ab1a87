"""How our time per query grows with the rows, at one recall. No peer takes part."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.releases import KEEP_HELP, TURNS, Release
from benchmarks.suite import exit_status, say
from benchmarks.workload import choose_metric, load_workload


def report(options: argparse.Namespace) -> None:
    workloads = [load_workload(name, choose_metric(name), options.k) for name in options.datasets]
    settings = {"k": options.k, "recall": options.recall}
    with ExitStack() as stack:
        built = [Release(sys.executable, each, settings, options.keep, stack) for each in workloads]
        say("timing")
        for threads in options.threads:
            # The datasets take turns, so that a drift in the machine's speed falls on all alike.
            turns = np.array([[index.search_s(threads) for index in built] for _ in range(TURNS)])
            turns /= [len(each.queries) for each in workloads]
            times, growths = np.median([turns, turns / turns[:, :1]], axis=1)
            for each, query_s, growth in zip(workloads, times, growths, strict=True):
                figures = f"{query_s * 1e6:.1f} us a query, {growth:.2f}x the first"
                print(f"{threads} threads, {each.base.rows:,} rows: {figures}")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.growth", description=__doc__)
    add = parser.add_argument
    add("datasets", nargs="+", metavar="DATASET", help="as in nearproof run")
    add("--k", type=int, default=30, help="default: %(default)s")
    add("--recall", type=float, default=0.8, help="default: %(default)s")
    add("--threads", type=int, nargs="+", default=[1], metavar="N", help="default: 1")
    add("--keep", type=Path, metavar="FOLDER", help=KEEP_HELP)
    options = parser.parse_args(arguments)
    return exit_status(lambda: report(options))


if __name__ == "__main__":
    sys.exit(main())
