"""`nearproof explain`, on entries whose misses are known beforehand."""

import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from scipy import sparse

from nearproof import api
from nearproof.data import load_dataset
from nearproof.data.sparse import SparseFile, sparse_rows, write_csr
from nearproof.neighbours.driver import singly
from nearproof.neighbours.explanation import Explanation
from nearproof.runs.kind import load_task
from nearproof.tools.explain.hardness import Contrast, hardness

TESTS = Path(__file__).parents[1]
LOSSY = """
import numpy as np

class Lossy:
    "Query n loses its `step * (n % 4)` nearest neighbours, and gets the next ones."
    def __init__(self, dim): pass
    def add(self, xb): self.xb = xb
    def probes(self): return [{"step": step} for step in (5, 3, 2)]
    def search(self, xq, k, step):
        FIRST
        return self.lose(xq, k, step, 0)
    def graph(self, k, step): return self.lose(self.xb, k, step, 1)
    def lose(self, xq, k, step, skipped):
        products = xq @ self.xb.T
        order = np.argsort(-(products if isinstance(xq, np.ndarray) else products.toarray()))
        lost = skipped + step * (np.arange(len(order)) % 4)
        return None, np.take_along_axis(order, lost[:, None] + np.arange(k), 1)
"""
SKIPS_THE_NEAREST = """
import numpy as np

class Entry:
    def __init__(self, dim): self.xb = np.zeros((0, dim))
    def insert(self, xb, ids): self.xb = np.vstack([self.xb, xb])
    def delete(self, ids): pass
    def search(self, xq, k):
        order = np.argsort(-xq @ self.xb.T)[:, int(len(self.xb) > k) :]
        return None, np.pad(order, [(0, 0), (0, k)], constant_values=-1)[:, :k]
"""


def run_lossy(folder, task, first="", **options):
    (folder / "lossy.py").write_text(LOSSY.replace("FIRST", first))
    options = {"runner": "local", "recheck": False, "out": folder / "run", **options}
    return api.run(task, folder / "lossy.py", **options)


def rows_of(text):
    return [re.split(r" {2,}", line.strip()) for line in text.splitlines()]


def explanation(run):
    return Explanation.model_validate_json((run / "explain.json").read_bytes())


@pytest.fixture(scope="module")
def finished(tmp_path_factory, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(singly, "MOST_QUERIES", 20)
        patch.setattr(singly, "_LEAST_S", 30)
        folder = tmp_path_factory.mktemp("finished")
        return run_lossy(
            folder, "laion-task1", dataset=data.base, queries=data.queries, probes=[1, 2]
        )


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "run")


def test_the_misses_are_those_that_the_entry_makes(nearproof, run, data):
    result = nearproof("explain", run, "--worst=10")
    assert result.exit_code == 0, result.output
    found, rows = explanation(run), rows_of(result.stdout)
    assert {hits: n for hits, n in enumerate(found.queries_by_hits) if n} == dict.fromkeys(
        (21, 24, 27, 30), 10
    )
    assert found.recall == 0.85 == pytest.approx(np.mean([g.recall for g in found.by_hardness]))
    assert "It found 25.0% of the nearest neighbours, and 100.0% at rank 30." in result.stdout
    assert ["1", "step=5", "0.7500", "-0.0500", "-60"] in [row[:5] for row in rows]
    assert ["2", "step=3", "0.8500", "+0.0500", "+60"] in [row[:5] for row in rows]

    worst = {int(row[0].split()[1]): row for row in rows if row[0].startswith("query ")}
    assert sorted(worst) == list(range(3, 40, 4))
    distances = 1 - data.base.astype(float) @ data.queries[3]
    order = np.argsort(distances)
    assert worst[3][3].startswith(f"{order[0]} (1, {distances[order[0]]:.5g}), {order[1]} (2, ")
    assert worst[3][3].endswith("and 6 more")
    assert worst[3][4] == f"{order[30]} ({distances[order[30]]:.5g})"


def test_latencies_have_only_the_percentiles_that_their_number_supports(nearproof, finished, run):
    timed = finished.record.latencies
    assert (timed.probe, timed.queries, timed.percentiles) == (2, 20, [50, 75, 90, 95, 100])
    assert timed.host_ms == sorted(timed.host_ms)
    assert all(
        0 < inner < outer for inner, outer in zip(timed.claimed_ms, timed.host_ms, strict=True)
    )
    assert ["p50", "p75", "p90", "p95", "slowest"] in rows_of(nearproof("explain", run).stdout)


@pytest.mark.parametrize(
    "fault", ["assert len(xq) > 1", "__import__('time').sleep(99 * (len(xq) == 1))"]
)
def test_an_entry_that_fails_on_a_single_query_keeps_its_verdict(
    tmp_path, data, monkeypatch, fault
):
    monkeypatch.setattr(singly, "_PATIENCE_S", 0.01)
    ended = run_lossy(tmp_path, "laion-task1", fault, dataset=data.base, queries=data.queries)
    assert ended.passed and not ended.record.latencies
    assert any(note.startswith("Single queries could not be timed") for note in ended.record.notes)


def test_the_report_gets_charts_only_for_the_probe_that_counts(nearproof, run):
    def titles():
        assert nearproof("report", run).exit_code == 0
        page = Path("runs/report.html").read_text()
        return [t in page for t in ("Spread of recall", "Recall by hardness", "Latency of single")]

    assert "recall 0.7500" in nearproof("explain", run, "--probe=1").stdout
    assert titles() == [False] * 3
    nearproof("explain", run)
    assert titles() == [True] * 3 and "Recall by hardness" in (run / "report.html").read_text()
    shutil.copy(TESTS / "stored/format-1/explain.json", run)  # another run's
    assert titles() == [False] * 3 and explanation(run).recall == 0.85


def test_a_file_of_the_users_is_not_replaced(nearproof, run):
    (run / "explain.json").write_text("mine")
    assert "is not nearproof's" in nearproof("explain", run).stdout
    assert (run / "explain.json").read_text() == "mine"


def test_changed_answers_or_data_are_refused(nearproof, run, data):
    np.save("other.npy", data.queries[::-1])
    result = nearproof("explain", run, "--queries=other.npy")
    assert result.exit_code == 2 and "is not the data of this run" in result.stderr
    assert nearproof("explain", run, *data.options).exit_code == 0
    with h5py.File(next(run.rglob("probe-02.h5")), "r+") as file:
        file["knns"][0, 0] = 0
    result = nearproof("explain", run)
    assert result.exit_code == 2 and "the file or its data has changed" in result.stderr


def test_a_run_that_crashed_tells_why(nearproof, tmp_path, data):
    fault = "print('about to fail'); 1 / 0"
    ended = run_lossy(tmp_path, "laion-task1", fault, dataset=data.base, queries=data.queries)
    said = nearproof("explain", ended.folder).stdout
    assert "CRASHED: The search raised ZeroDivisionError" in said and "| about to fail" in said


@pytest.mark.parametrize(
    ("name", "cause"), [("laion-task1", "no longer has"), ("multilingual", "not judged by recall")]
)
def test_stored_runs_with_nothing_to_explain_say_so(nearproof, name, cause):
    result = nearproof("explain", TESTS / "reference/records" / name)
    assert result.exit_code == 2 and cause in result.stderr


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_graph_is_explained_on_the_rows_that_judged_it(
    nearproof, tmp_path, data, monkeypatch, is_listed
):
    monkeypatch.setattr("nearproof.data.graph.SAMPLE_ROWS", 100)
    truth = {"truth": np.argsort(-data.base @ data.base.T)[:, :20]} if is_listed else {}
    ended = run_lossy(tmp_path, "sisap25-task2", dataset=data.base, probes=[3], **truth)
    result = nearproof("explain", ended.folder)
    assert result.exit_code == 0, result.output
    found = explanation(ended.folder)
    assert (found.queries, found.recall) == (500 if is_listed else 100, ended.recall)
    worst = [row for row in rows_of(result.stdout) if row[0].startswith("row ")]
    assert [(int(row[0].split()[1]) % 4, row[1]) for row in worst] == [(3, "9")] * 5


def test_big_anns_files_and_sparse_rows(nearproof, tmp_path):
    rows = sparse.random_array((240, 30), density=0.5, rng=0, dtype=np.float32, format="csr")
    ended = run_lossy(tmp_path, "bigann-sparse", dataset=rows[:200], queries=rows[200:], probes=[3])
    result = nearproof("explain", ended.folder)
    assert result.exit_code == 0, result.output
    assert explanation(ended.folder).queries_by_hits == [0, 0, 0, 0, 10, 0, 10, 0, 10, 0, 10]


def test_a_query_with_few_right_answers_is_among_the_worst_only_if_it_missed_some(nearproof, data):
    for name, rows in (("base", data.base), ("query", data.queries[:2])):
        Path(f"{name}.fbin").write_bytes(np.int32(rows.shape).tobytes() + rows.tobytes())
    steps = "{operation: insert, start: 0, end: 4}", "{operation: insert, start: 4, end: 500}"
    book = f"1: {steps[0]}, 2: {{operation: search}}, 3: {steps[1]}, 4: {{operation: search}}"
    Path("book.yaml").write_text(f"x: {{max_pts: 500, {book}}}")
    Path("entry.py").write_text(SKIPS_THE_NEAREST)
    options = "--dataset=base.fbin", "--runner=local", "--no-recheck", "--out=run"
    assert nearproof("run", "bigann-streaming", "--submission=entry.py", *options).exit_code == 0
    printed = nearproof("explain", "run").output
    assert re.findall(r"step (\d), query \d +(\d)", printed) == [("4", "9")] * 2
    assert "2 of the queries have fewer than 10 right answers" in printed


def test_a_filters_hardness_is_the_share_of_rows_with_all_its_tags(tmp_path):
    random = np.random.default_rng(0)
    has, wants = random.random((300, 9)) < 0.4, random.random((600, 9)) < 0.15
    rows = sparse.csr_array(has, dtype=np.float32)
    write_csr(tmp_path / "tags", rows.shape, rows.nnz, [rows])
    tags = SparseFile.at(tmp_path / "tags")
    asked = sparse.csr_array(wants)
    asked = sparse_rows(asked.data, asked.indices, asked.indptr, 9)
    beside = {"beside_rows": {"tags": tags}, "beside_queries": [asked]}
    data = SimpleNamespace(base=tags, queries=wants, **beside)
    measure, shares = hardness(load_task("bigann-filter"), data)
    assert measure == "matching share"
    assert shares(None) == pytest.approx((has >= wants[:, None]).all(axis=2).mean(axis=1))


def test_contrast_is_the_same_by_either_metric_and_at_any_scale(tmp_path, data):
    def contrast(metric, base, queries):
        np.save(tmp_path / "b.npy", base[:200]), np.save(tmp_path / "q.npy", queries)
        loaded = load_dataset(str(tmp_path / "b.npy"), str(tmp_path / "q.npy"), metric=metric, k=5)
        return Contrast(loaded).of(loaded.truth)

    distances = np.linalg.norm(data.queries[:, None] - data.base[:200], axis=2)
    expected = pytest.approx(distances.mean(axis=1) / np.sort(distances)[:, 4], rel=1e-3)
    assert contrast("l2", data.base + 100, data.queries + 100) == expected
    assert contrast("ip", data.base, data.queries) == expected
    assert contrast("ip", 7 * data.base, data.queries * np.float32(np.c_[1:41])) == expected
