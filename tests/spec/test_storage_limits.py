"""At the official size, each task's storage limit holds what its rules ask an entry to write."""

import numpy as np
import pytest

from nearproof.entries import ours
from nearproof.neighbours.rules import load_neighbour_task
from nearproof.paths import PROJECT
from nearproof.runs.kind import load_task
from nearproof.runs.results import Metadata, write_result

# The dimensions and queries of the official data, or of the largest announced query set.
OFFICIAL = {
    "sift1m": (128, 10_000),
    "laion-task1": (768, 10_000),
    "laion-task2": (768, 10_000),
    "laion-task3": (768, 10_000),
    "sisap25-task1": (384, ours.ANNOUNCED_QUERIES),
    "sisap25-task2": (384, None),
    "sisap26-task1": (1024, None),
    "sisap26-task2": (128, 1000),
    "sisap26-task3": (30_522, 3452),
    "bigann-filter": (192, 100_000),
    "bigann-ood": (200, 100_000),
    "bigann-sparse": (30_109, 6980),
    "bigann-streaming": (100, 640 * 10_000),  # over all the searches
}
TASKS = {path.parent.name for path in PROJECT.glob("tasks/*/task.yaml")} - {"multilingual"}


def result_bytes(path, rows, columns):
    """Extrapolated from two real files."""
    sizes = []
    for count in (1000, 2000):
        blank = np.zeros((count, columns), int)
        write_result(path, blank, blank, Metadata("a", "d", "1K", "t", "", 1, 1), "2025")
        sizes.append(path.stat().st_size)
    return sizes[0] + (sizes[1] - sizes[0]) * (rows / 1000 - 1)


@pytest.mark.parametrize("name", sorted(TASKS))
def test_the_result_files_of_every_probe_fit(name, tmp_path):
    task, (_, queries) = load_neighbour_task(name), OFFICIAL[name]
    # A graph may list each row itself as well. A task with no limit is given a small machine's.
    shape = (queries, task.k) if task.has_queries else (task.official_rows, task.k + 1)
    limit = task.limits.storage_bytes or task.limits.memory_bytes or 2**30
    assert task.scoring.max_probes * result_bytes(tmp_path / "probe.h5", *shape) < limit


@pytest.mark.parametrize("name", ["sisap25-task1", "sisap25-task2"])
def test_a_limit_as_large_as_the_data_file_holds_its_vectors(name):
    task = load_neighbour_task(name)
    assert task.official_rows * OFFICIAL[name][0] * 4 < task.limits.storage_bytes


def test_a_multilingual_transform_with_two_matrices_for_each_language_fits():
    assert load_task("multilingual").limits.storage_bytes > 2 * 10 * 1024**2 * 4
