"""Our own submissions, run as anyone's are."""

import h5py
import numpy as np
import pytest

from nearproof.data import load_dataset
from nearproof.neighbours.rules import load_neighbour_task
from nearproof.runs.job import Request, execute
from nearproof.sandbox.engines.local import LocalRunner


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
