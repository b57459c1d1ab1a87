"""A file of the cache that was emptied or cut is made again."""

import os

import numpy as np
import pytest

from nearproof.neighbours.driver.tira import input_file
from nearproof.neighbours.rules import load_neighbour_task
from nearproof.progress import silent


@pytest.mark.parametrize("share_left", [0, 0.5])
@pytest.mark.parametrize("task_name", ["sisap26-task1", "sisap26-task2"])
def test_any_one_damaged_file_changes_nothing(tmp_path, monkeypatch, task_name, share_left):
    monkeypatch.setenv("NEARPROOF_CACHE", str(cache := tmp_path / "cache"))
    task, rng = load_neighbour_task(task_name), np.random.default_rng(0)
    np.save(base := tmp_path / "base.npy", rng.normal(size=(200, 8)))  # float64 needs a copy
    np.save(queries := tmp_path / "queries.npy", rng.normal(size=(20, 8)))

    def what_a_run_gets():
        data = task.load(str(base), str(queries) if task.has_queries else None, progress=silent)
        files = [data.base.path, *sorted(input_file(task, data, silent).parent.iterdir())]
        return data.hashes, data.truth.ids.tolist(), [file.read_bytes() for file in files]

    expected = what_a_run_gets()
    files = [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size]
    assert {"vectors", "tira", "seals"} < {path.relative_to(cache).parts[0] for path in files}
    for path in sorted(files, key=lambda path: (path.parent.name == "seals", path)):
        os.truncate(path, int(share_left * path.stat().st_size))
        assert what_a_run_gets() == expected, path
