import inspect
import json
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import h5py
import numpy as np
import pytest
import yaml

from nearproof.entries.fastscan.index import FastScan
from nearproof.spec.submission import fill

ECHO = """
from faiss import IndexFlatL2

class A:
    add = search = None

class Echo:
    def __init__(self, dim, context, depth=0):
        self.seen = {"dim": dim, "depth": depth, "metric": context.metric}
    def add(self, xb): pass
    def probes(self): return [{"width": 5}, {"width": 6}]
    def search(self, xq, k, width=0): return self.seen | {"width": width}
"""
SOLVES = f"class Solution:\n    def solve(self): return {{'code': {ECHO.split('None')[1]!r}}}"


def evaluated(path, dim):
    """The index that Frontier-CS's evaluator would make of a file."""
    module = ModuleType("solution")
    exec(Path(path).read_bytes(), vars(module))
    classes = (c for n, c in inspect.getmembers(module, inspect.isclass) if n[0] != "_")
    return next(c for c in classes if hasattr(c, "add") and hasattr(c, "search"))(dim)


@pytest.mark.parametrize(
    ("code", "keys", "width"),
    [(ECHO, "entry: e.py:Echo\nprobes: {width: [9, 1]}", 9), (SOLVES, "entry: e.py", 5)],
    ids=["a named class among rivals", "a Solution with its own probes"],
)
def test_the_evaluator_gets_the_right_class_settings_and_probe(nearproof, code, keys, width):
    Path("e.py").write_text(code)
    Path("submission.yaml").write_text(f"name: e\nsettings: {{depth: 3}}\n{keys}")
    nearproof("export", "sift1m", "--submission=.", "--runner=local", "--no-check")
    index = evaluated("exports/sift1m/solution.py", 128)
    index.add(None)
    assert index.search(None, 1) == {"dim": 128, "depth": 3, "metric": "l2", "width": width}


@pytest.mark.parametrize("line", ["import os, hnswlib", "def f(): from hnswlib.x import y"])
def test_another_import_is_refused_with_its_line(nearproof, line):
    Path("e.py").write_text(f"import numpy\n{line}")
    said = nearproof("export", "sift1m", "--submission=e.py", "--runner=local", status=2)
    assert "e.py imports hnswlib" in said
    assert "line 2" in said
    assert [path.name for path in Path().iterdir()] == ["e.py"]


def test_an_export_overwrites_nothing(nearproof):
    Path("solution.py").write_text("mine")
    said = nearproof("export", "sift1m", "--out=solution.py", "--runner=local", status=2)
    assert "is not overwritten" in said
    assert Path("solution.py").read_text() == "mine"


def test_our_solution_is_tuned_for_the_tier_and_judged(nearproof, small, patient, last_run):
    nearproof("export", "sift1m", "--out=solution.py", patient, *small)
    run = last_run()
    assert (run["status"], run["submission"]["name"]) == ("ok", "solution")
    assert 0.8 <= run["probes"][0]["recall"] < 0.98


def test_our_solution_gives_ties_to_the_lower_id():
    random = np.random.default_rng(0)
    xb, xq = (random.integers(4, size=(n, 8)).astype(np.float32) for n in (1500, 100))
    index = FastScan(8)
    index.add(xb)
    squares = ((xq[:, None] - xb) ** 2).sum(axis=2)
    distances, ids = index.search(xq, 1)
    assert ids[:, 0].tolist() == squares.argmin(axis=1).tolist()
    assert distances[:, 0] == pytest.approx(np.sqrt(squares.min(axis=1)))


def test_a_sisap_folders_commands_write_official_files(nearproof, small):
    nearproof("init", "laion-task3", "mine")
    nearproof("export", "laion-task3", "--submission=mine", "--runner=local", "--out=repo")
    manifest = yaml.safe_load(Path("repo/submission.yaml").read_text())
    assert "{dataset}" not in manifest["search_command"]
    paths = dict(option[2:].split("=") for option in small)
    values = paths | {"index": "index", "results": "out", "k": "30"}
    for command in (manifest["build_command"], manifest["search_command"]):
        words = [fill(word, values).replace("/opt/entry", "repo/entry") for word in command[1:]]
        subprocess.run([sys.executable, *words], check=True)

    files = sorted(Path("out").glob("results-task3/2K/*/*.h5"))
    dots = np.load(paths["queries"]) @ np.load(paths["dataset"]).astype(np.float32).T
    with h5py.File(files[0]) as first:
        assert (len(files), json.loads(first.attrs["params"])) == (4, {"visit": 64})
        assert (first["knns"][:, 0] == dots.argmax(axis=1) + 1).mean() > 0.9
        assert first["dists"][:, 0] == pytest.approx(1 - dots.max(axis=1), abs=0.02)
    for line in Path("repo/Dockerfile").read_text().splitlines():
        if line.startswith("COPY") and "--from" not in line:
            assert Path("repo", line.split()[1]).exists()


def test_the_multilingual_starter_is_fitted_checked_and_exported(nearproof, last_run):
    nearproof("init", "multilingual", "mine")
    nearproof("export", "multilingual", "--submission=mine", "--runner=local")
    assert last_run()["reward"] > 0
    names = {path.name for path in Path("exports/multilingual").iterdir()}
    assert names == {"transform.py", "weights.npz"}


def test_an_export_that_lacks_a_file_says_so_and_is_not_called_exported(nearproof, small):
    Path("mine").mkdir()
    Path("mine/e.py").write_text(ECHO.replace("xb): pass", "xb): open('weights.npy')"))
    for name in ("weights.npy", "notes.txt"):
        Path("mine", name).touch()
    Path("mine/submission.yaml").write_text("name: e\nentry: e.py:Echo")
    said = " ".join(nearproof("export", "sift1m", "--submission=mine", *small, status=1).split())
    assert "The code names 'weights.npy', which the export does not have" in said
    assert "leaves out 'notes.txt'" in said
    assert "NOT READY" in said
    assert "Exported" not in said


def test_a_repository_names_the_hidden_files_and_the_neighbours_that_it_lacks(nearproof):
    Path("mine").mkdir()
    Path("mine/e.py").write_text(ECHO.replace("xb): pass", "xb): import helper; open('.w/a')"))
    for name in ("helper.py", "unrelated.py", ".w"):
        Path("mine", name).touch()
    words = "export", "laion-task1", "--runner=local"
    said = nearproof(*words, "--submission=mine/e.py", "--out=alone")
    assert "The code names '.w', 'helper.py'," in said
    assert "unrelated" not in said
    Path("mine/submission.yaml").write_text("name: e\nentry: e.py:Echo")
    assert "The code names '.w', which" in nearproof(*words, "--submission=mine", "--out=whole")
