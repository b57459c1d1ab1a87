"""Sparse rows: their files, their truth, and a run on them."""

import json
import runpy
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from packaging.requirements import Requirement
from scipy import sparse

from nearproof.data import load_dataset, vectors
from nearproof.data.exact import exact_neighbours
from nearproof.errors import InputError
from nearproof.paths import PROJECT

RANDOM = np.random.default_rng(0)
BASE = sparse.random_array((600, 200), density=0.1, rng=RANDOM, dtype=np.float32).tolil()
QUERIES = sparse.random_array((120, 200), density=0.05, rng=RANDOM, dtype=np.float32).tolil()
BASE[7], BASE[8], QUERIES[3] = 0, -BASE[[9]], 0  # a row and a query with nothing, and negatives
BASE, QUERIES = BASE.tocsr(), QUERIES.tocsr()
DOTS = QUERIES.toarray().astype(float) @ BASE.toarray().astype(float).T
TRUTH = np.argsort(-DOTS, axis=1, kind="stable")


def parts(matrix):
    arrays = {name: getattr(matrix, name).copy() for name in ("indptr", "indices", "data")}
    return arrays | {"shape": matrix.shape}


def write(folder, base=None, truth=True):
    with h5py.File(folder / "terms.h5", "w") as file:
        for key, stored in (("train", base or parts(BASE)), ("otest/queries", parts(QUERIES))):
            group = file.create_group(key)
            for name, values in stored.items():
                (group.attrs if name == "shape" else group)[name] = values
        if truth:
            file["otest/knns"] = TRUTH[:, :40] + 1
            file["otest/dists"] = np.take_along_axis(DOTS, TRUTH[:, :40], 1)
    config = {"data": "train", "queries": "otest/queries", "sparse": True, "dataset_name": "terms"}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def write_csr(path, matrix):
    header = np.array([*matrix.shape, matrix.nnz], "<i8")
    arrays = header, matrix.indptr.astype("<i8"), matrix.indices.astype("<i4"), matrix.data
    path.write_bytes(b"".join(array.tobytes() for array in arrays))
    return str(path)


def load(*sources):
    return load_dataset(*sources, metric="ip", k=30, sparse=True)


def test_every_form_gives_the_same_rows_and_truth(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "BLOCK_BYTES", 20_000)
    plain = load(write(tmp_path))
    shuffled = parts(BASE)
    rows = np.repeat(np.arange(600), np.diff(BASE.indptr))
    order = np.lexsort((RANDOM.random(BASE.nnz), rows))
    shuffled |= {
        "indices": BASE.indices[order].astype(">u2"),
        "data": BASE.data[order].astype(float),
    }
    shuffled["indptr"] = BASE.indptr.astype(np.uint64)
    (tmp_path / "odd").mkdir()
    files = write_csr(tmp_path / "b.csr", BASE), write_csr(tmp_path / "q.csr", QUERIES)
    for data in (plain, load(write(tmp_path / "odd", shuffled, truth=False)), load(*files)):
        assert data.hashes == plain.hashes
        assert (data.base.block(0, 600) != BASE).nnz == 0
        assert (data.base.take(np.array([9, 7, 9, 0])) != BASE[[9, 7, 9, 0]]).nnz == 0
        assert (data.truth.ids[:, :40] == TRUTH[:, :40]).all()
        assert data.truth.distances[:, 0] == pytest.approx(1 - DOTS.max(axis=1))


def test_exact_search_in_many_blocks_gives_ties_to_the_lower_id(tmp_path):
    data = load(write(tmp_path))
    ids, _ = exact_neighbours(data.base, data.queries, 50, "ip", memory_bytes=1 << 20)
    assert (ids == TRUTH[:, :50]).all()
    assert ids[3].tolist() == list(range(50))


def changed(name, place, value):
    values = getattr(BASE, name).copy()
    values[place] = value
    return {name: values}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"indptr": None}, "train lacks the array indptr"),
        ({"shape": None}, "needs an attribute `shape`"),
        ({"shape": (599, 200)}, "599 rows, and 601 values in indptr"),
        ({"shape": (200, 600)}, "It seems to be CSC"),
        ({"shape": (600, 2**40)}, "columns, and the limit is"),
        ({"data": BASE.data[:-1]}, "indices for"),
        ({"indices": BASE.indices.astype(float)}, "expected a list of integers"),
        ({"indptr": BASE.indptr + 1}, "It seems to count from 1"),
        (changed("indptr", 101, 0), "damaged indptr: row 100"),
        (changed("indptr", 101, 10**9), "damaged indptr: row 100"),
        (changed("indices", BASE.indptr[8], 200), r"in row 8 \(from 0\) the column 200"),
        (changed("indices", 0, -1), "the column -1"),
        (changed("indices", 1, BASE.indices[0]), "in row 0 .* twice"),
        (changed("data", -1, np.nan), "in row 599 .* the value nan"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_damage_is_named(tmp_path, damage, cause):
    stored = {name: each for name, each in (parts(BASE) | damage).items() if each is not None}
    with pytest.raises(InputError, match=cause):
        load(write(tmp_path, stored))


def test_a_cut_csr_is_named(tmp_path):
    path = Path(write_csr(tmp_path / "b.csr", BASE))
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match=r"truncated or not \.csr: its header announces 600 x 200"):
        load(str(path), str(path))


def test_a_task_refuses_the_other_kind_of_rows(nearproof, official, tmp_path):
    words = "--runner=local", "--submission=sparse-exact"
    assert "needs sparse rows" in nearproof(
        "run", "sisap26-task3", official.option, *words, status=2
    )
    for task in ("sisap26-task1", "sisap26-task2"):
        said = nearproof("run", task, "--dataset", write(tmp_path), *words, status=2)
        assert "needs dense rows" in said


def test_the_baseline_is_exact_and_is_rechecked(run, nearproof, tmp_path):
    dataset = f"--dataset={write(tmp_path)}"
    ran = run("sisap26-task3", dataset, "--submission=sparse-exact")
    assert (ran.probes[0]["recall"], ran.recheck["recall"]) == (1, 1)
    assert ran.probes[0]["recall_2026"] == pytest.approx(29 / 30)
    nearproof("validate", ran.out / "results", "--task=sisap26-task3", dataset, "--strict")


def test_without_seismic_the_default_says_what_it_needs(monkeypatch):
    folder = PROJECT / "tasks/sisap26-task3/submission"
    (line,) = yaml.safe_load((folder / "submission.yaml").read_text())["requirements"]
    wanted = Requirement(line).marker.evaluate
    assert wanted({"platform_machine": "x86_64"}) and not wanted({"platform_machine": "aarch64"})
    monkeypatch.setitem(sys.modules, "seismic", None)
    with pytest.raises(ImportError, match=r"only for x86-64 Linux.*Rust.*sparse-exact"):
        runpy.run_path(str(folder / "index.py"))


def test_remembered_answers_do_not_count(run, tmp_path):
    Path("memo.py").write_text("""
import time
import numpy as np

class Memo:
    def __init__(self, dim): self.seen = {}
    def add(self, xb): self.xb = xb
    def probes(self): return [{}, {}]
    def search(self, xq, k):
        key = xq.data.tobytes()
        if key not in self.seen:
            time.sleep(0.1)
            distances = 1 - (xq @ self.xb.T).toarray()
            ids = np.argsort(distances, axis=1, kind="stable")[:, :k]
            self.seen[key] = np.take_along_axis(distances, ids, 1), ids
        return self.seen[key]
""")
    ran = run("sisap26-task3", f"--dataset={write(tmp_path)}", "--submission=memo.py", status=None)
    assert ran.status == "violation" or ran.probes[ran.winner - 1]["querytime"] >= 0.1


def test_the_starter_is_tuned(nearproof, tmp_path):
    nearproof("init", "sisap26-task3", "mine")
    words = "--submission=mine", f"--dataset={write(tmp_path)}", "--runner=local"
    manifest = Path("mine/submission.yaml")
    manifest.write_text(manifest.read_text().replace("{min: 1, max: 64}", "[1, 64]"))
    Path("task.yaml").write_text(nearproof("tasks", "sisap26-task3").replace("0.9\n", "0.8\n"))
    nearproof("tune", "task.yaml", *words)
    assert "probes:\n  - {terms: 64}" in manifest.read_text()
