"""A class entry to a graph task: its answer, its clock and its recheck."""

import json
import shutil
import textwrap
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from nearproof.data import graph as graph_data
from nearproof.errors import InputError
from nearproof.progress import silent

EXACT = """
import time
import numpy as np

class _Exact:
    def __init__(self, dim): pass
    def add(self, xb): self.xb = np.array(xb, float)
    def nearest(self, xq, k, skip=0):
        distances = 1 - xq @ self.xb.T
        ids = np.argsort(distances, axis=1)[:, skip : skip + k]
        return np.take_along_axis(distances, ids, 1), ids

class Mine(_Exact):
"""
GRAPH = "def graph(self, k, skip=0): return self.nearest(self.xb, k, 1 + skip)\n"


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that a small graph has several blocks, and more rows than its sample."""
    monkeypatch.setattr(graph_data, "_BLOCK_IDS", 6400)
    monkeypatch.setattr(graph_data, "SAMPLE_ROWS", 500)


@pytest.fixture
def graph(run, official):
    def run_it(methods, *words, before="", status=0):
        body = textwrap.indent(textwrap.dedent(methods), "    ")
        Path("mine.py").write_text(f"{before}\n{EXACT}{body}")
        return run("sisap26-task1", official.option, "--submission=mine.py", *words, status=status)

    return run_it


def test_a_graph_is_judged_on_every_row_and_written_with_the_row_first(graph, nearproof, official):
    ran = graph(GRAPH + "def probes(self): return [{'skip': 5}, {'skip': 3}]")
    assert [probe["recall"] for probe in ran.probes] == pytest.approx([10 / 15, 12 / 15])
    assert ran.probes[1]["recall_interval"] == [0.8, 0.8]
    assert (ran.winner, ran.recheck["fresh_stage"], ran.data["queries"]) == (2, True, 1500)
    with h5py.File(ran.out / ran.probes[1]["file"]) as file:
        assert (file["knns"][()] == official.graph[:, [0, *range(4, 19)]] + 1).all()
        claimed = file.attrs["buildtime"] + file.attrs["querytime"]
        assert (claimed, file.attrs["task"]) == (pytest.approx(ran.probes[1]["querytime"]), "task1")
    nearproof("validate", ran.out / "results", "--task=sisap26-task1", official.option, "--strict")
    assert "rows/s" in nearproof("report", ran.out)
    nearproof("reproduce", "--ignore-time", ran.out, "--runner=local")


def test_without_a_graph_method_its_search_is_used(graph):
    ran = graph("def search(self, xq, k): return self.nearest(xq, k)", "--no-recheck")
    assert ran.probes[0]["recall"] == ran.probes[0]["recall_2026"] == 1


def test_without_truth_a_sample_gives_an_interval_whatever_the_seed(graph):
    """The entry is right only on the rows that a sample drawn from --seed would have."""
    methods = """
    def graph(self, k):
        distances, ids = self.nearest(self.xb, k, 1)
        guessed = np.random.default_rng(0).choice(1500, 500, False)
        ids[np.setdiff1d(np.arange(1500), guessed)] = -1
        return distances, ids
    """
    ran = graph(methods, "--truth=exact", status=1)
    low, high = ran.probes[0]["recall_interval"]
    assert ran.probes[0]["recall"] == pytest.approx(1 / 3, abs=0.1)  # six standard errors
    assert 0.05 < high - low < 0.12
    assert ran.probes[0]["missing"] == 1000 * 15


def test_work_at_import_and_in_the_build_is_charged_to_every_probe(graph):
    methods = GRAPH + "def probes(self): time.sleep(0.3); return [{}, {}]"
    ran = graph(methods, "--no-recheck", before="import time; time.sleep(0.4)")
    assert min(probe["querytime"] for probe in ran.probes) > 0.7


def test_ids_that_are_worked_out_only_when_sent_are_on_the_clock(graph):
    late = """
import time
from nearproof.neighbours.guest.grapher import Grapher
rows = Grapher.rows
Grapher.rows = lambda self, **asked: time.sleep(0.1) or rows(self, **asked)
"""
    assert graph(GRAPH, "--no-recheck", before=late).probes[0]["querytime"] > 0.4


def test_a_remembered_graph_counts_with_the_time_that_it_takes_alone(graph):
    methods = """
    def probes(self): return [{"wrong": True}, {}]
    def graph(self, k, wrong=False):
        if not hasattr(self, "kept"):
            time.sleep(1)
            self.kept = self.nearest(self.xb, k, 1)
        return self.nearest(self.xb, k, 9) if wrong else self.kept
    """
    ran = graph(methods)
    assert ran.winner == 2
    assert ran.probes[1]["querytime"] > 1


def test_a_probe_that_builds_on_earlier_ones_gives_way_or_misses_the_gate(graph):
    methods = """
    calls = 0
    def probes(self): return [{"slow": True}, {}]
    def graph(self, k, slow=False):
        self.calls += 1
        time.sleep(slow)
        return self.nearest(self.xb, k, 1 if slow or self.calls > 1 else 1 + ALONE)
    """
    ran = graph(methods, before="ALONE = 5")
    if len(ran.stages) == 3:  # on a very busy machine the slow probe may have led from the start
        assert ran.probes[1]["recall"] == pytest.approx(10 / 15)
    assert (ran.winner, ran.probes[0]["recall"]) == (1, 1)
    only_second = methods.replace("1 if slow or", "9 if slow else 1 if")
    assert graph(only_second, before="ALONE = 12", status=1).status == "below_gate"


def test_the_last_container_goes_to_the_most_thorough_probe(graph):
    """Each cheap probe passes beside the others, and misses the gate alone."""
    methods = """
    first = True
    def probes(self): return [{"slow": True}, {}, {}, {}, {}]
    def graph(self, k, slow=False):
        was_first, self.first = self.first, False
        time.sleep(slow)
        return self.nearest(self.xb, k, 1 if slow else 5 if was_first else 2)
    """
    assert graph(methods).winner == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("self.nearest(self.xb, k + 1)", "expected (1500, 15): leave out the row itself"),
        ("d, i[:, [0] * k]", "lists an id twice"),
        ("i, d", "in that order"),
    ],
)
def test_a_wrong_answer_is_named(graph, answer, cause):
    methods = f"def graph(self, k):\n    d, i = self.nearest(self.xb, k, 1)\n    return {answer}"
    ran = graph(methods, status=1)
    assert ran.status == "invalid_output"
    assert cause in ran.reason
    assert not list(ran.out.glob("results/*/*/*"))


def test_the_host_never_holds_a_whole_graph(run, tmp_path):
    rows = 100_000
    angles = np.arange(rows) * 2 * np.pi / rows
    np.save("ring.npy", np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32) * 1e4)
    Path("ring.py").write_text("""
import numpy as np
class Ring:
    def __init__(self, dim): pass
    def add(self, xb): self.rows = len(xb)
    def graph(self, k):
        steps = np.array([sign * step for step in range(1, 9) for sign in (1, -1)])
        ids = (np.arange(self.rows)[:, None] + steps) % self.rows
        return np.broadcast_to(abs(steps) * 0.628, ids.shape), ids
""")
    rules = yaml.safe_load(
        Path(__file__).parents[2].joinpath("tasks/sisap26-task1/task.yaml").read_text()
    )
    Path("task.yaml").write_text(json.dumps(rules | {"metric": "l2", "k": 16}))
    graph_data.load_graph("ring.npy", None, "l2", 16, silent)  # its truth has a budget of its own
    tracemalloc.start()
    ran = run("task.yaml", "--dataset=ring.npy", "--submission=ring.py", "--no-recheck")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ran.probes[0]["recall"] == 1
    assert peak_bytes < rows * 16 * 4


def test_the_starter_is_tuned_and_passes(nearproof, run, official):
    nearproof("init", "sisap25-task2", "mine")
    nearproof("tune", "sisap25-task2", "--submission=mine", official.option, "--runner=local")
    ran = run("sisap25-task2", "--submission=mine", official.option, "--probe=1", "--no-recheck")
    assert 0.8 < ran.probes[0]["recall"] < 0.97
    assert any("tuned on these rows" in note for note in ran.notes)


@pytest.mark.parametrize("columns", [slice(0, 16), slice(1, 16)], ids=["with", "without the row"])
@pytest.mark.parametrize("first", [0, 1])
def test_the_truth_is_found_beside_the_vectors_in_any_form(official, tmp_path, columns, first):
    with (
        h5py.File(tmp_path / "v.h5", "w") as file,
        h5py.File(tmp_path / "allknn-v.h5", "w") as gold,
    ):
        file["train"], gold["knns"] = official.base, official.graph[:, columns] + first
    data = graph_data.load_graph(str(tmp_path / "v.h5"), None, "ip", 15, silent)
    assert data.listed.first == first
    assert (data.truth.ids == official.graph[data.sample, 1:16]).all()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda ids: ids[:-1], "1,499 rows for 1,500 vectors"),
        (lambda ids: ids[:, :15], "lists 14 other rows each"),
        (lambda ids: ids[:, ::2], "is nearer to row"),
        (lambda ids: np.roll(ids, 1, axis=0), "is not the ground truth"),
    ],
)
def test_a_truth_that_is_not_this_graph_is_refused(official, tmp_path, damage, cause):
    shutil.copy(official.folder / "tiny.h5", tmp_path)
    np.save(tmp_path / "gold.npy", damage(official.graph))
    with pytest.raises(InputError, match=cause):
        graph_data.load_graph(
            str(tmp_path / "tiny.h5"), str(tmp_path / "gold.npy"), "ip", 15, silent
        )
