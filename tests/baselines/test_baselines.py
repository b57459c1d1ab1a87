from pathlib import Path

import faiss
import numpy as np
import pytest

from nearproof.entries.baselines import Flat, Hnsw, Ivf, IvfPq, Lsh, partition
from nearproof.entries.baselines.base import RESERVED_BYTES
from nearproof.errors import InputError
from nearproof.neighbours.guest.context import Context
from nearproof.progress import silent
from nearproof.runs.job import Request, execute
from nearproof.sandbox.engines import choose_runner
from nearproof.spec.submission import load_submission

ROWS, K = 3_000, 10
ALL = [Flat, Ivf, Hnsw, Lsh, IvfPq]


def vectors(dim, unit):
    random = np.random.default_rng(0)
    rows = random.standard_normal((ROWS + 200, 12)) @ random.standard_normal((12, dim))
    rows += 1 + 0.1 * random.standard_normal(rows.shape)
    if unit:
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows[:ROWS].astype(np.float16 if unit else np.float32), rows[ROWS:].astype(np.float32)


def context(metric, bytes_a_row=10_000):
    memory = RESERVED_BYTES + bytes_a_row * ROWS
    return Context(metric, K, 0.8, memory, memory, 1, 0, Path(), None, 0, silent)


def exact_distances(xb, xq, metric):
    xb = xb.astype(np.float64)
    if metric == "ip":
        return 1 - xq @ xb.T
    return np.sqrt((xq**2).sum(1)[:, None] - 2 * xq @ xb.T + (xb**2).sum(1))


def recall(ids, distances):
    return (np.argsort(distances)[:, :K, None] == ids[:, None]).any(2).mean()


@pytest.mark.parametrize("baseline", ALL)
@pytest.mark.parametrize(
    ("metric", "dim", "bytes_a_row"), [("l2", 32, 10_000), ("ip", 288, 10_000), ("ip", 768, 336)]
)
def test_a_reloaded_baseline_passes_the_gate_within_its_budget(
    baseline, metric, dim, bytes_a_row, tmp_path
):
    (xb, xq), told = vectors(dim, unit=metric == "ip"), context(metric, bytes_a_row)
    built = baseline(dim, told)
    built.add(xb)
    probes = built.probes()
    built.save(tmp_path)
    distances, ids = baseline.load(tmp_path, None, told).search(xq, K, **probes[0])

    exact = exact_distances(xb, xq, metric)
    assert len(probes) <= 30
    assert recall(ids, exact) >= 0.8
    assert np.array_equal(ids, built.search(xq, K, **probes[0])[1])
    assert distances == pytest.approx(np.take_along_axis(exact, ids, 1), abs=0.06)
    assert (np.diff(distances) >= 0).all()
    tables_bytes = 4 * Lsh.BITS * dim if baseline is Lsh else 150_000  # not growing with the rows
    assert (tmp_path / "index.faiss").stat().st_size <= bytes_a_row * ROWS + tables_bytes


def test_flat_is_exact_and_its_dot_product_needs_no_unit_length():
    xb, xq = vectors(32, unit=False)
    flat = Flat(32, context("ip"))
    flat.add(xb)
    assert recall(flat.search(xq, K)[1], exact_distances(xb, xq, "ip")) == 1


def test_projecting_vectors_of_other_lengths_is_refused():
    with pytest.raises(ValueError, match="unit length"):
        IvfPq(288, context("ip")).add(vectors(288, unit=False)[0])


def test_probes_lie_on_both_sides_of_the_gate():
    xb, xq = vectors(32, unit=False)
    ivf = Ivf(32, context("l2"))
    ivf.add(xb)
    exact = exact_distances(xb, xq, "l2")
    recalls = [recall(ivf.search(xq, K, **probe)[1], exact) for probe in ivf.probes()]
    assert min(recalls) < 0.8 < sorted(recalls)[-2]


def test_many_lists_are_found_through_a_two_level_quantizer(monkeypatch, tmp_path):
    monkeypatch.setattr(partition, "FLAT_VALUES", 0)
    xb, xq = vectors(32, unit=False)
    built = IvfPq(32, context("l2"), lists=256)
    built.add(xb)
    built.save(tmp_path)
    loaded = IvfPq.load(tmp_path, None, context("l2"))
    quantizer = faiss.downcast_index(faiss.extract_index_ivf(loaded.index).quantizer)
    assert isinstance(quantizer, faiss.IndexRefine)
    assert recall(loaded.search(xq, K, effort=40)[1], exact_distances(xb, xq, "l2")) > 0.9


@pytest.mark.parametrize("baseline", ALL)
def test_each_baseline_has_a_name(baseline):
    submission, _ = load_submission(Path(f"faiss-{baseline.__name__.lower()}"))
    assert submission.class_name == baseline.__name__


def test_a_mistyped_name_lists_the_baselines():
    with pytest.raises(InputError, match="faiss-ivfpq"):
        load_submission(Path("faiss-ivf-pq"))


def test_a_baseline_runs_by_name_and_passes_task_3(tmp_path):
    request = Request("laion-task3", tmp_path / "out", submission=Path("faiss-ivfpq"))
    record = execute(request, choose_runner("local"), silent).record
    assert record.status == "ok", record.reason
