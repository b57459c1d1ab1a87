"""The graph of all rows, build included: ours beside PyNNDescent at its cheapest for the recall."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from benchmarks.process import isolated
from benchmarks.suite import exit_status, say
from benchmarks.workload import Workload, choose_metric, load_workload
from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.index import Index, knn_graph

CHECKED_ROWS = 2000
TREES = (4, 8)
MOST_NEIGHBOURS = 4
"""PyNNDescent is given up on at this many times k."""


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
    started = perf_counter()
    graph = make()
    timed = Timed(setting, perf_counter() - started, truth.recall(graph))
    say(f"{setting}: {timed.seconds:.2f} s, recall {timed.recall:.3f}")
    return timed


def time_ours(workload: Workload, truth: Truth, recall: float, threads: int) -> list[Timed]:
    base, k, metric = workload.read_base(), truth.ids.shape[1], workload.metric

    def alone() -> Array:
        return knn_graph(base, k, metric, recall=recall, threads=threads)[1]

    def from_an_index() -> Array:
        index = Index(base.shape[1], metric, threads=threads, k=k, recall=recall)
        index.add(base)
        return index.knn_graph(k)[1]

    return [
        _timed("knn_graph", alone, truth),
        _timed("Index.add, Index.knn_graph", from_an_index, truth),
    ]


def time_pynndescent(
    workload: Workload, truth: Truth, recall: float, threads: int, settings: list[list[int]]
) -> list[Timed]:
    """Without `settings`, adds neighbours for each number of trees until it has the recall."""
    library, base, k = import_module("pynndescent"), workload.read_base(), truth.ids.shape[1]
    metric = "euclidean" if workload.metric == "l2" else "dot"

    def graph(rows: Array, neighbours: int, trees: int, rounds: int | None = None) -> Array:
        options = {"n_neighbors": neighbours, "n_trees": trees, "n_iters": rounds}
        made = library.NNDescent(rows, metric, n_jobs=threads, random_state=0, **options)
        ids: Array = made.neighbor_graph[0]
        return ids

    def attempt(*setting: int) -> Timed:
        names = zip(setting, ("neighbours", "trees", "rounds"), strict=False)
        label = "PyNNDescent, " + ", ".join(f"{value} {name}" for value, name in names)
        return _timed(label, partial(graph, base, *setting), truth)

    graph(base[:2000].copy(), k + 1, 2)  # compiles it
    tried = [attempt(*setting) for setting in settings]
    for trees in () if settings else TREES:
        neighbours = k + 1
        while neighbours <= MOST_NEIGHBOURS * k:
            tried.append(attempt(neighbours, trees))
            if tried[-1].recall >= recall:
                break
            neighbours += max(neighbours // 6, 1)
    return tried


def report(dataset: str, k: int, recall: float, threads: int, settings: list[list[int]]) -> None:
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
        type=int,
        nargs=3,
        action="append",
        default=[],
        metavar=("NEIGHBOURS", "TREES", "ROUNDS"),
        help="try PyNNDescent only at these; may be repeated",
    )
    options = parser.parse_args(arguments)
    if not 0 < options.recall <= 1 or min(options.k, options.threads) < 1:
        parser.error("--recall takes a share like 0.8, and --k and --threads numbers from 1")
    chosen = options.dataset, options.k, options.recall, options.threads, options.setting
    return exit_status(lambda: report(*chosen))
