"""A task that ranks by cosine, on vectors of many lengths, in a run and in both exports."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.spatial.distance import cdist

RNG = np.random.default_rng(0)
BASE, QUERIES = (
    np.float32(RNG.normal(size=(n, 8)) * RNG.lognormal(size=(n, 1))) for n in (500, 40)
)
TABLE = cdist(QUERIES, BASE, "cosine")
TASK = """
name: angles
metric: angular
k: 5
demo: base.npy
limits: {build_timeout: 10m, search_timeout: 10m}
scoring: {rule: fastest_at_gate, recall_gate: 0.9}
"""
BY_DOT_PRODUCT = """
import numpy as np

class Dot:
    def __init__(self, dim, context):
        assert context.metric == "ip"
    def add(self, xb):
        self.xb = xb
    def search(self, xq, k):
        distances = 1 - xq @ self.xb.T
        return np.sort(distances, axis=1)[:, :k], np.argsort(distances, axis=1)[:, :k]
"""
ENTRY = ("--submission=dot.py", "--runner=local")


@pytest.fixture(autouse=True)
def files(nearproof):
    Path("task.yaml").write_text(TASK)
    Path("dot.py").write_text(BY_DOT_PRODUCT)
    np.save("base.npy", BASE)
    np.save("queries.npy", QUERIES)


def assert_by_cosine(distances, ids):
    np.testing.assert_array_equal(ids, np.argsort(TABLE, axis=1)[:, : ids.shape[1]])
    np.testing.assert_allclose(distances, np.sort(TABLE, axis=1)[:, : ids.shape[1]], atol=1e-6)


def written():
    with h5py.File(next(Path("out").rglob("probe-01.h5"))) as file:
        return file["dists"][()], file["knns"][()] - 1


def test_an_entry_that_knows_only_the_dot_product_passes(nearproof):
    data = ("--dataset=base.npy", "--queries=queries.npy")
    nearproof("run", "task.yaml", *ENTRY, *data, "--out=out", "--no-recheck")
    assert_by_cosine(*written())
    assert "1.0000" in nearproof("validate", "out", "--task=task.yaml", "--strict", *data)


def test_a_sisap_export_scales_the_files_that_it_is_given(nearproof):
    nearproof("export", "task.yaml", *ENTRY, "--out=repo", "--no-check")
    program = [sys.executable, "-m", "nearproof.neighbours.export.program", "repo/entry"]
    data = ("--dataset=base.npy", "--queries=queries.npy")
    subprocess.run([*program, *data, "--results=out"], check=True)
    assert_by_cosine(*written())


def test_a_one_file_export_scales_the_arrays_that_it_is_given(nearproof):
    rules = nearproof("tasks", "sift1m")
    Path("task.yaml").write_text(rules.replace("metric: l2", "metric: cosine"))
    nearproof("export", "task.yaml", *ENTRY, "--out=solution.py", "--no-check")
    names = {}
    exec(Path("solution.py").read_text(), names)
    index = names["A0Tuned"](8)
    index.add(BASE)
    assert_by_cosine(*index.search(QUERIES, 5))


def test_a_tasks_metric_that_we_lack_is_named(nearproof):
    Path("task.yaml").write_text(TASK.replace("angular", "hamming"))
    assert "lacks the metric 'hamming'" in nearproof("run", "task.yaml", *ENTRY, status=2)
