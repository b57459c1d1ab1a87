"""Data files with the keys that the organisers' have, for an entry that reads them itself.

Theirs hold the truth, and entries open it to log their own recall. Ours hold a blank in its place.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from nearproof.data import Dataset
from nearproof.data.cache import cache_name, cache_path, make_once
from nearproof.data.sisap_file import Matrices, write_matrices
from nearproof.data.vectors import Array
from nearproof.neighbours.rules import NeighbourTask
from nearproof.progress import Progress

_QUERY_GROUPS: tuple[str, ...] = ("test", "otest", "itest")
"""Entries have any of them written into their code, whatever config.json says."""
_GRAPH_COLUMNS, _SEARCH_COLUMNS, _SPARE_QUERIES = 32, 100, 100
LAYOUT = 2
"""Part of each cached file's name."""


def official_arrays(task: NeighbourTask, data: Dataset) -> tuple[Matrices, dict[str, Array]]:
    """The vectors and the blank truths of a file of 2025 or 2026, by their keys."""
    if task.has_queries:
        queries, groups, blanks = data.queries, _QUERY_GROUPS, {}
    else:  # `data.queries` are secret, and the queries in a graph's file are never judged
        queries, groups = data.base.block(0, _SPARE_QUERIES), _QUERY_GROUPS[1:]
        blanks = _blank_truth("allknn/", data, data.base.rows, _GRAPH_COLUMNS)
    for group in groups:
        blanks |= _blank_truth(f"{group}/", data, len(queries), _SEARCH_COLUMNS)
    return {"train": data.base} | {f"{group}/queries": queries for group in groups}, blanks


def dataset_file(
    task: NeighbourTask, data: Dataset, builds_apart: bool, progress: Progress
) -> Path:
    """Has the vectors as `emb` too. A build of its own must not find the queries there."""
    matrices, blanks = official_arrays(task, data)
    if hides_queries := builds_apart and task.has_queries:
        matrices, blanks = {"train": data.base}, {}
    name = data.hashes["base"], None if hides_queries else data.hashes.get("queries"), data.k
    path = cache_path("official", f"{cache_name(LAYOUT, name, list(matrices))}.h5")
    aliases = {"emb": "train"}
    return made(path, lambda: write_matrices(path, matrices, aliases, progress, blanks), progress)


def truth_file(task: NeighbourTask, data: Dataset, progress: Progress) -> Path:
    """For an entry that opens a gold file of its own."""
    columns = _SEARCH_COLUMNS if task.has_queries else _GRAPH_COLUMNS
    blanks = _blank_truth("", data, data.query_count, columns)
    aliases = {
        f"{group}/{key}": key
        for group in (_QUERY_GROUPS if task.has_queries else ("allknn",))
        for key in blanks
    }
    path = cache_path("official", f"{cache_name(LAYOUT, blanks['knns'].shape, aliases)}.h5")
    return made(path, lambda: write_matrices(path, {}, aliases, progress, blanks), progress)


def made(path: Path, write: Callable[[], None], progress: Progress) -> Path:
    """As `make_once`, and readable by whichever user the entry's image has."""

    def write_for_all() -> None:
        write()
        path.chmod(0o644)
        path.parent.chmod(0o755)

    make_once(path, write_for_all, progress)
    return path


def _blank_truth(group: str, data: Dataset, queries: int, columns: int) -> dict[str, Array]:
    """Every query lists rows 1, 2, 3 and so on: an entry may look these up, as it cannot row 0."""
    shape = queries, min(max(columns, data.k + 1), data.base.rows)
    bits = 64 if group == "test/" else 32  # as in the official files
    return {
        f"{group}knns": np.broadcast_to(np.arange(1, shape[1] + 1, dtype=f"int{bits}"), shape),
        f"{group}dists": np.broadcast_to(np.zeros((), f"float{bits}"), shape),
    }
