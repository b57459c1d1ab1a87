"""The graph of all rows, build included: ours beside PyNNDescent at its cheapest for the recall."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from benchmarks.clock import now_s, use_cpu_time
from benchmarks.process import isolated
from benchmarks.suite import exit_status, say
from benchmarks.workload import Workload, choose_metric, load_workload
from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.index import Index, knn_graph

CHECKED_ROWS = 2000
COMPILING_ROWS = 20_000
RUNS = 3
ENOUGH_S = 30
STARTS = {"leaders": "leaders", "trees": True}
"""PyNNDescent's `tree_init`. Leaders take only the dot product."""
NEIGHBOURS = (1, 1.25, 1.5, 2)
"""Its `n_neighbors`, over k + 1."""
ROUNDS = (1, 2, 3, 5, 10)

Setting = tuple[str, int, int]


@dataclass(frozen=True)
class Truth:
    rows: NDArray[np.int64]
    ids: NDArray[np.int64]

    def recall(self, graph: Array) -> float:
        """`graph` may hold each row itself too."""
        found, k = graph[self.rows], self.ids.shape[1]
        others = np.argsort(found == self.rows[:, None], axis=1, kind="stable")[:, :k]
        nearest = np.take_along_axis(found, others, 1)
        return float((self.ids[:, :, None] == nearest[:, None]).any(2).mean())


@dataclass(frozen=True)
class Timed:
    setting: str
    seconds: float
    recall: float


def find_truth(workload: Workload, k: int) -> Truth:
    """By faiss's exact search, for rows that no library is told of."""
    faiss, base = import_module("faiss"), workload.read_base()
    rows = np.random.default_rng(1).choice(len(base), min(CHECKED_ROWS, len(base)), replace=False)
    metric = faiss.METRIC_L2 if workload.metric == "l2" else faiss.METRIC_INNER_PRODUCT
    ids = faiss.knn(base[rows], base, k + 1, metric)[1]
    others = np.argsort(ids == rows[:, None], axis=1, kind="stable")[:, :k]
    return Truth(rows, np.take_along_axis(ids, others, 1))


def _timed(setting: str, make: Callable[[], Array], truth: Truth) -> Timed:
    """The best of `RUNS` runs, or of fewer once they have taken `ENOUGH_S`."""
    seconds: list[float] = []
    while len(seconds) < RUNS and sum(seconds) < ENOUGH_S:
        started = now_s()
        graph = make()
        seconds.append(now_s() - started)
    timed = Timed(setting, min(seconds), truth.recall(graph))
    say(f"{setting}: {timed.seconds:.2f} s, recall {timed.recall:.3f}")
    return timed


def time_ours(workload: Workload, truth: Truth, recall: float, threads: int) -> list[Timed]:
    """Ours gets the rows in the file's own type, as in a task."""
    base, k, metric = np.array(workload.base.mapped()), truth.ids.shape[1], workload.metric

    def alone(exact: bool) -> Array:
        return knn_graph(base, k, metric, recall=recall, exact=exact, threads=threads)[1]

    def from_an_index() -> Array:
        index = Index(base.shape[1], metric, threads=threads, k=k, recall=recall)
        index.add(base)
        return index.knn_graph(k)[1]

    return [
        _timed("knn_graph", partial(alone, True), truth),
        _timed("knn_graph, exact=False", partial(alone, False), truth),
        _timed("Index.add, Index.knn_graph", from_an_index, truth),
    ]


def time_pynndescent(
    workload: Workload, truth: Truth, recall: float, threads: int, settings: list[Setting]
) -> list[Timed]:
    """Without `settings`, it tries ever dearer ones for each start until they have the recall."""
    library, base, k = import_module("pynndescent"), workload.read_base(), truth.ids.shape[1]
    metric = "euclidean" if workload.metric == "l2" else "dot"

    def graph(rows: Array, start: str, neighbours: int, rounds: int) -> Array:
        options = {"n_neighbors": neighbours, "n_iters": rounds, "tree_init": STARTS[start]}
        made = library.NNDescent(rows, metric, random_state=0, n_jobs=threads, **options)
        ids: Array = made.neighbor_graph[0]
        return ids

    def attempt(start: str, neighbours: int, rounds: int) -> Timed:
        if not any(start in each.setting for each in tried):
            graph(base[:COMPILING_ROWS], start, neighbours, 2)
        label = f"PyNNDescent from {start}, n_neighbors {neighbours}, n_iters {rounds}"
        tried.append(_timed(label, partial(graph, base, start, neighbours, rounds), truth))
        return tried[-1]

    tried: list[Timed] = []
    for setting in settings:
        attempt(*setting)
    for start in () if settings else STARTS if metric == "dot" else ["trees"]:
        for neighbours in (round(share * (k + 1)) for share in NEIGHBOURS):
            passing = (n for n in ROUNDS if attempt(start, neighbours, n).recall >= recall)
            if next(passing, None) == ROUNDS[0]:
                break
    return tried


def parse_setting(text: str) -> Setting:
    start, neighbours, rounds = text.split(",")
    if start not in STARTS or min(int(neighbours), int(rounds)) < 1:
        raise ValueError(text)
    return start, int(neighbours), int(rounds)


def report(dataset: str, k: int, recall: float, threads: int, settings: list[Setting]) -> None:
    workload = load_workload(dataset, choose_metric(dataset), 1)
    if not workload.ranks_as_l2:
        raise InputError(f"{workload.name}: PyNNDescent's dot product takes only unit vectors.")
    truth = isolated("Exact search", partial(find_truth, workload, k), threads)
    goal = workload, truth, recall, threads
    theirs = isolated("PyNNDescent", partial(time_pynndescent, *goal, settings), threads)
    ours = isolated("nearproof", partial(time_ours, *goal), threads)
    passing = (each for each in theirs if each.recall >= recall)
    best = min(passing, key=lambda each: each.seconds, default=None)
    print(f"{workload.name}: the graph at k = {k} and recall {recall}, threads: {threads}")
    for each in (*ours, *theirs):
        ratio = f", {best.seconds / each.seconds:.1f}x" if best and each.recall >= recall else ""
        print(f"{each.setting}: {each.seconds:.2f} s, recall {each.recall:.3f}{ratio}")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks --graph", description=__doc__)
    add = parser.add_argument
    add("dataset", nargs="?", default="sift-demo", metavar="DATASET", help="as in nearproof run")
    add("--k", type=int, default=15, help="default: %(default)s")
    add("--recall", type=float, default=0.8, help="default: %(default)s")
    add("--threads", type=int, default=2, help="default: %(default)s")
    add(
        "--setting",
        type=parse_setting,
        action="append",
        default=[],
        metavar="START,N_NEIGHBORS,N_ITERS",
        help="try PyNNDescent only at these, like leaders,16,3 or trees,20,5; may be repeated",
    )
    add("--cpu-time", action="store_true", help="on a busy machine: count CPU time, on one thread")
    options = parser.parse_args(arguments)
    if not 0 < options.recall <= 1 or min(options.k, options.threads) < 1:
        parser.error("--recall takes a share like 0.8, and --k and --threads numbers from 1")
    use_cpu_time(options.cpu_time)
    threads = 1 if options.cpu_time else options.threads
    chosen = options.dataset, options.k, options.recall, threads, options.setting
    return exit_status(lambda: report(*chosen))
