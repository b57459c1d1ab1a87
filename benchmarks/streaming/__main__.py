"""Times a runbook against other libraries, an index after many changes, and adding single rows."""

import argparse
import sys
from importlib.util import find_spec

from benchmarks.streaming import runbook, wear
from benchmarks.streaming.contenders import PEERS, K
from benchmarks.suite import exit_status, say
from nearproof.data import load_stream
from nearproof.errors import InputError

PARTS = ["runbook", "drift", "single"]


def report(options: argparse.Namespace) -> None:
    peers = {"runbook": options.peers, "single": ["hnswlib"]}
    for name in (name for part in options.parts for name in peers.get(part, [])):
        if not find_spec(name):
            # diskannpy asks for an old NumPy, and works with ours.
            raise InputError(f"{name} is missing. Get it with: pip install --no-deps {name}")
    say("finding the true neighbours")
    stream = load_stream(options.folder, metric="l2", k=K)
    if "runbook" in options.parts:
        rules = runbook.Rules(options.peer_queries, options.behind)
        for threads in options.threads:
            runbook.report(stream, options.peers, threads, rules)
    if "drift" in options.parts:
        wear.report_drift(stream, options.window, options.threads)
    if "single" in options.parts:
        wear.report_single_rows(stream, options.rows, options.threads)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.streaming", description=__doc__)
    add, default = parser.add_argument, "default: %(default)s"
    add("folder", help="with base.fbin, query.fbin and runbook.yaml")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    add("--threads", nargs="+", type=int, default=[1, 2], help=default)
    add("--peers", nargs="*", choices=list(PEERS), default=list(PEERS), help="default: all")
    add(
        "--peer-queries",
        type=int,
        metavar="N",
        help="give the peers only N queries a search, and project their time for all",
    )
    add(
        "--behind",
        type=float,
        default=float("inf"),
        metavar="FACTOR",
        help="after a tenth of the steps, also stop a peer that has taken FACTOR times as long as "
        "the fastest had by then",
    )
    add("--window", type=int, default=50_000, help=f"the rows under drift; {default}")
    add("--rows", type=int, default=100_000, help=f"that single rows are added to; {default}")
    options = parser.parse_args(arguments)
    return exit_status(lambda: report(options))


if __name__ == "__main__":
    sys.exit(main())
