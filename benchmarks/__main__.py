"""Our index beside the fastest public libraries. docs/benchmarks.md gives the method."""

import argparse
import sys
from pathlib import Path

from benchmarks import graph
from benchmarks.clock import use_cpu_time
from benchmarks.peers import PEERS
from benchmarks.suite import Suite, exit_status, say
from benchmarks.tables import render
from nearproof.errors import MachineError
from nearproof.paths import cache_folder

DEMO = "sift-demo"
USUAL_PEERS = ["faiss", "faiss-dot", "faiss-dot-fp16", "symphonyqg", "symphonyqg-pca"]


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("datasets", nargs="*", metavar="DATASET", help="as in nearproof run; default: a demo")
    add("--k", type=int, nargs="+", default=[], help="default: 1 and 10, or 30 for unit vectors")
    add("--recall", type=float, nargs="+", default=[], help="targets, each taken with each k")
    add("--threads", type=int, nargs="+", default=[1, 2], metavar="N", help="default: 1 2")
    add("--peers", nargs="*", choices=[*PEERS, "all"], default=USUAL_PEERS)
    add("--cache", type=Path, default=cache_folder() / "peers", help="keeps the peers' indexes")
    add("--out", type=Path, default=Path("runs/benchmark"), help="default: %(default)s")
    add("--cpu-time", action="store_true", help="on a busy machine: count CPU time, on one thread")
    add("--graph", action="store_true", help="time the graph of all rows; it has its own --help")
    add("--build-only", action="store_true", help="fill the cache and measure nothing")
    caching = parser.add_mutually_exclusive_group().add_argument
    caching("--rebuild", action="store_true", help="replace the cached indexes")
    caching("--cached-only", action="store_true", help="leave out peers that need a build")
    add("--yardstick", type=Path, metavar="SCRIPT", help="have it time the peers too")
    add("--yardstick-peers", nargs="+", choices=PEERS, default=list(PEERS), metavar="PEER")
    options = parser.parse_args(arguments)
    if not all(0 < recall <= 1 for recall in options.recall):
        parser.error("--recall takes shares above 0 and up to 1, like 0.95")
    if min([*options.k, *options.threads]) < 1:
        parser.error("--k and --threads take numbers from 1")
    if options.yardstick and not options.yardstick.is_file():
        parser.error(f"--yardstick: there is no file {str(options.yardstick)!r}")
    if options.cpu_time:
        options.threads = [1]
    use_cpu_time(options.cpu_time)
    return options


def run(options: argparse.Namespace) -> None:
    suite = Suite(
        k=options.k,
        recall=options.recall,
        threads=sorted(set(options.threads)),
        peers=[peer for peer in PEERS if {peer, "all"} & set(options.peers)],
        cache=options.cache.absolute(),
        rebuild=options.rebuild,
        cached_only=options.cached_only,
        yardstick=options.yardstick,
        yardstick_peers=options.yardstick_peers,
    )
    results = suite.start_results()
    if not options.datasets:
        say(f"No DATASET was given, so this runs on {DEMO}, a small generated demo.")
    workloads = [suite.load(dataset) for dataset in options.datasets or [DEMO]]
    if options.build_only:
        failures: list[str] = []
        for workload in workloads:
            suite.build(workload, failures)
        if failures:
            raise MachineError(" ".join(failures))
        return
    from benchmarks.chart import draw  # slow to import, and each worker imports this module

    options.out.mkdir(parents=True, exist_ok=True)
    for workload in workloads:
        results.datasets.append(suite.measure(workload))
        # After each dataset, so that a run cut short keeps what it has.
        (options.out / "results.json").write_text(results.model_dump_json(indent=1), "utf-8")
        (options.out / "results.md").write_text(render(results), "utf-8")
        draw(results, options.out / "recall-speed.png")
    print(render(results))
    say(f"results.json, results.md and recall-speed.png are in {options.out}")


def main(arguments: list[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    if "--graph" in words:
        return graph.main([word for word in words if word != "--graph"])
    return exit_status(lambda: run(parse(words)))


if __name__ == "__main__":
    sys.exit(main())
