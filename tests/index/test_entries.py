"""Our own submissions, run as anyone's are."""

import time
from dataclasses import replace

import h5py
import numpy as np
import pytest

from nearproof.data import load_dataset
from nearproof.entries.streaming import StreamEntry
from nearproof.neighbours.guest.context import Context
from nearproof.neighbours.guest.stream_facts import StreamFacts
from nearproof.neighbours.rules import load_neighbour_task
from nearproof.progress import silent
from nearproof.runs.job import Request, execute
from nearproof.sandbox.engines.local import LocalRunner
from tests.index.reference import clustered, recall


def run_on_demo(task, out):
    record = execute(Request(task, out), LocalRunner()).record
    assert record.status == "ok", record.reason
    assert len({probe.params["effort"] for probe in record.probes}) == len(record.probes) == 30
    return record


@pytest.mark.parametrize(
    ("task", "gate"), [("laion-task1", 0.8), ("laion-task2", 0.8), ("laion-task3", 0.4)]
)
def test_a_laion_entry_passes_with_probes_on_both_sides_of_the_gate(tmp_path, task, gate):
    recalls = np.array([probe.recall for probe in run_on_demo(task, tmp_path / "out").probes])
    assert recalls.min() < gate <= recalls[recalls >= gate].min() < gate + 0.02
    assert recalls.max() > gate + 0.1


def test_the_probes_for_foreign_queries_are_close_together_where_they_pass(tmp_path):
    probes = execute(Request("sisap26-task2", tmp_path / "out"), LocalRunner()).record.probes
    first = next(at for at, probe in enumerate(probes) if probe.recall >= 0.8)
    efforts = np.array([probe.params["effort"] for probe in probes[:10]])
    assert first < len(efforts)
    assert (efforts[1:] / efforts[:-1] < 1.2).all()
    assert probes[first].recall < 0.83
    assert probes[-1].recall > 0.99


@pytest.mark.parametrize(("tier", "gate"), [("recall80_latency", 0.8), ("recall95_latency", 0.95)])
def test_the_sift_entry_spends_little_where_the_tier_rewards_speed(tmp_path, tier, gate):
    record = execute(Request("sift1m", tmp_path / "out", tier=tier), LocalRunner()).record
    scored, widest, *_ = record.probes
    assert scored.recall >= gate
    assert scored.params["effort"] < widest.params["effort"]


def test_the_sift_entry_starts_with_exact_search_and_sweeps_down(tmp_path):
    probes = run_on_demo("sift1m", tmp_path / "out").probes
    demo = load_dataset(load_neighbour_task("sift1m").demo, metric="l2", k=1)
    with h5py.File(tmp_path / "out" / probes[0].file) as file:
        np.testing.assert_array_equal(file["knns"][:] - 1, demo.truth.ids[:, :1])
    assert probes[-1].recall < 0.8


@pytest.mark.parametrize("scale", [1e-9, 1, 1e7])
def test_the_streaming_entry_halves_rows_that_would_not_fit(tmp_path, scale, monkeypatch):
    monkeypatch.setattr("nearproof.entries.streaming._VALUES_AT_ONCE", 32 * 700)
    rows, queries = (scale * clustered(count, 32, seed=count) for count in (3000, 100))
    totals = {"searches": 1, "queries": 100, "inserted": 3000, "deleted": 0, "searched_rows": 3000}
    clock = {"seconds": 3600, "deadline": time.monotonic() + 3600}
    stream = StreamFacts(32, 10**7, 3000, "float32", **totals, probe={}, **clock)
    context = Context("l2", 10, None, 1 << 30, 1 << 30, 1, 0, tmp_path, None, 0, silent)
    entry = StreamEntry(32, replace(context, stream=stream))
    for ids in np.split(np.arange(3000), 3):
        entry.insert(rows[ids], ids)
    assert entry._entry.index._searcher.built.originals.rows.dtype == np.float16
    assert recall(rows, queries, entry.search(queries, 10)[1]) > 0.99


@pytest.mark.parametrize("task", ["bigann-filter", "bigann-ood"])
def test_a_big_ann_entry_has_a_probe_just_over_the_gate_and_a_sure_one(tmp_path, task):
    probes = execute(Request(task, tmp_path / "out"), LocalRunner()).record.probes
    passing = [probe.recall for probe in probes if probe.recall >= 0.9]
    assert min(passing) < 0.92 or probes[0].recall >= 0.9
    assert max(passing) > 0.99
