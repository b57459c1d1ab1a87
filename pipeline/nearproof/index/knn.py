"""The k-nearest-neighbour graph as users ask for it, with or without an index."""

from dataclasses import replace

from numpy.typing import ArrayLike

from nearproof.errors import InputError
from nearproof.index.arrays import Vectors
from nearproof.index.built import Built
from nearproof.index.config import IndexConfig, Metric
from nearproof.index.frame import Frame
from nearproof.index.graph import Graph, GraphMaker
from nearproof.index.inputs import as_array, as_matrix, checked_k, checked_threads
from nearproof.index.kernels import choose_kernel
from nearproof.index.workers import Workers, start_workers
from nearproof.progress import Progress, silent

_HIGHEST_RECALL = 0.9999
"""To prepare for. A recall of 1 is reached by exact search."""


def knn_graph(
    xb: ArrayLike,
    k: int,
    metric: Metric = "l2",
    *,
    recall: float = 0.95,
    exact: bool = True,
    memory_bytes: int | None = None,
    threads: int | None = None,
    seed: int = 0,
    kernel: str | None = None,
    progress: Progress = silent,
) -> Graph:
    """`Index.knn_graph` for the rows of `xb`, without the build that searches need."""
    rows = as_array(xb, "vectors")
    if rows.ndim != 2:
        raise InputError(f"The vectors have shape {rows.shape}, expected (rows, dim).")
    config = IndexConfig.checked(
        rows.shape[1], metric, k, _HIGHEST_RECALL, memory_bytes, True, seed
    )
    rows = as_matrix(rows, config.dim, "vectors")
    with start_workers(choose_kernel(kernel), checked_threads(threads), progress) as workers:
        frame = Frame.fitted_to(rows, metric) if len(rows) else Frame()
        return graph_in_frame(frame.rows(rows, metric), frame, config, k, recall, exact, workers)


def graph_in_frame(
    rows: Vectors,
    frame: Frame,
    config: IndexConfig,
    k: int,
    recall: float,
    exact: bool,
    workers: Workers,
    built: Built | None = None,
) -> Graph:
    """`rows` lie in the frame, and the distances are those of the user's rows."""
    if not 0 < recall <= 1:
        raise InputError(f"recall must be above 0 and at most 1, not {recall}.")
    config = replace(config, k=checked_k(k), recall=min(recall, _HIGHEST_RECALL))
    queries, query_scale = frame.asking_rows(rows, config.metric)
    distances, ids = GraphMaker(rows, config, workers, built, queries).graph(recall, workers, exact)
    asked = rows if queries is None else queries
    return frame.distances(distances, asked, config.metric, query_scale), ids
