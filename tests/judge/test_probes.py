import csv
import io
import resource
from datetime import datetime
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import binomtest

from nearproof.data import VectorFile, load_dataset
from nearproof.errors import InvalidOutput, MachineError
from nearproof.neighbours.evaluators import evaluator_of
from nearproof.neighbours.judge.answers import accept
from nearproof.neighbours.judge.probes import ResultFiles
from nearproof.neighbours.judge.recall import strict_recall
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.rules import load_neighbour_task


def judge(dataset, distances, ids, task="laion-task2", flavour="2024"):
    scoring, started = load_neighbour_task(task).scoring, datetime(2024, 7, 1, 9, 30)
    files = ResultFiles(Path(), scoring, flavour, "é", task, dataset.label, dataset.size, started)
    evaluator, params = evaluator_of(load_neighbour_task(task)), {"effort": 2}
    file, ids = evaluator.write(files, dataset, 7, params, (distances, ids), (3, 0.25))
    return evaluator.measure(str(file), params, ids, 0.25, Reference.from_dataset(dataset))


def small(base, queries, k, name="base.npy"):
    np.save(name, np.float32(base))
    np.save("queries.npy", np.float32(queries))
    return load_dataset(name, "queries.npy", metric="l2", k=k)


@pytest.mark.parametrize(
    ("flavour", "file", "names"),
    [
        ("2024", "results-task2/1K/20240701-093000/probe-07.h5", {"data": "clip", "size": "1K"}),
        ("2025", "results/clip/task2/probe-07.h5", {"dataset": "clip", "task": "task2"}),
    ],
)
def test_a_result_file_is_what_the_official_evaluators_read(laion, flavour, file, names):
    probe = judge(laion.dataset, laion.distances[:, 6:36], laion.ids[:, 6:36], flavour=flavour)
    assert (probe.file, probe.recall, probe.latency_ms) == (file, 0.8, 5)
    expected = {**names, "algo": "é", "params": '{"effort": 2}', "buildtime": 3, "querytime": 0.25}
    with h5py.File(file) as result, h5py.File(laion.gold) as gold:
        np.testing.assert_array_equal(result["knns"], gold["knns"][:, 6:36])
        np.testing.assert_array_equal(result["dists"], gold["dists"][:, 6:36])
        assert dict(result.attrs) == expected
        # How the Python evaluators come to crash on an extra attribute.
        csv.DictWriter(io.StringIO(), list(expected)).writerow(dict(result.attrs))
        for key, value in expected.items():
            assert result[key][()] == (value.encode() if isinstance(value, str) else value)
        assert result["nearproof"].attrs["format_version"] == 1


def test_a_write_that_fails_leaves_no_file(laion):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        with pytest.raises(MachineError, match=r"probe-07\.h5"):
            judge(laion.dataset, laion.distances[:, :30], laion.ids[:, :30])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path("results-task2").glob("*/*/*"))


@pytest.mark.parametrize("dtype", ["i4", "u4", "u8", ">i8", ">u4", "f2", ">f4", "f8"])
def test_padding_is_a_miss_and_is_sorted_last(laion, dtype):
    ids, distances = laion.ids[:, :30].copy(), laion.distances[:, :30].copy()
    ids[:, :3], distances[:, :3] = -1, np.nan
    probe = judge(laion.dataset, distances, ids.astype(dtype))
    assert (probe.recall, probe.recall_tie_aware, probe.missing) == (0.9, 0.9, 150)
    with h5py.File(probe.file) as file:
        assert file["knns"][0].tolist() == [*(laion.ids[0, 3:30] + 1), 0, 0, 0]


def test_float_ids_are_taken_only_while_their_type_holds_every_row(laion):
    ids, rows = np.float16([[2048]]), np.arange(2050)[:, None]
    assert judge(small(rows[:-1], [[2048]], 1), np.zeros((1, 1), ">f4"), ids).recall == 1
    with pytest.raises(InvalidOutput, match="float16, which rounds those above 2,048"):
        judge(small(rows, [[2048]], 1), np.zeros((1, 1)), ids)


def with_one(array, value):
    array = array.copy()
    array[4, 2] = value
    return array


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda d, i: (d.T, i.T), r"\(30, 50\), expected .* \(50, 30\): drop the transpose"),
        (lambda d, i: (i, d), "in that order"),
        (lambda d, i: (i, np.rint(1000 * d)), "in that order"),
        (lambda d, i: (np.float32(i), np.rint(1000 * d)), "in that order"),
        (lambda d, i: (d, i + 0.5), "not whole numbers"),
        (lambda d, i: (d, with_one(i, i[4, 9])), "same id twice for query 4"),
    ],
)
def test_an_invalid_answer_is_named_and_not_written(laion, spoil, reason):
    with pytest.raises(InvalidOutput, match=reason):
        judge(laion.dataset, *spoil(laion.distances[:, :30], laion.ids[:, :30]))
    assert not Path("results-task2").exists()


@pytest.mark.parametrize(
    "spoil",
    [lambda d: 1 - d, lambda d: d[:, :9], lambda d: with_one(d, np.nan), lambda d: d[:, ::-1]],
    ids=["similarities", "too few", "nan", "descending"],
)
def test_distances_that_no_file_may_hold_are_replaced_by_the_true_ones(laion, spoil):
    probe = judge(laion.dataset, spoil(laion.distances[:, :30]), laion.ids[:, 29::-1])
    assert probe.recall == 1
    with h5py.File(probe.file) as file:
        np.testing.assert_array_equal(file["knns"], laion.ids[:, :30] + 1)
        np.testing.assert_allclose(file["dists"], laion.distances[:, :30], atol=1e-6)


@pytest.mark.parametrize("no_row", [1000, -2, 2**62, np.float32("inf"), np.float32("nan")])
def test_an_id_that_names_no_row_is_one_miss(laion, no_row):
    ids = with_one(laion.ids[:, :30].astype(type(no_row)), no_row)
    probe = judge(laion.dataset, None, ids)
    assert (probe.recall, probe.missing) == (1499 / 1500, 1)


def test_sift_distances_are_the_hosts_own_and_a_tie_counts_only_as_tie_aware(laion):
    dataset = small([[3, 4], [4, 3], [60, 80]], [[0, 0], [0, 0], [0, 0], [0, 0]], 1, ".a {b}.npy")
    probe = judge(dataset, np.full((4, 1), np.nan), np.array([[0], [1], [1], [2]]), "sift1m")
    assert (probe.recall, probe.recall_tie_aware) == (0.25, 0.75)
    assert probe.file == "results/_a__b_/3/probe-07.h5"
    with h5py.File(probe.file) as file:
        assert file["dists"][:].tolist() == [[5], [5], [5], [100]]


@pytest.mark.parametrize("k", [1, 5, 40])
def test_tie_aware_recall_matches_brute_force_when_ties_outrun_the_truth(laion, k):
    rng = np.random.default_rng(k)
    base, queries = rng.integers(0, 2, (600, 4)), rng.integers(0, 2, (30, 4))
    table = cdist(queries, base)
    ids = np.argsort(table + rng.normal(0, 0.5, table.shape), axis=1)[:, :k]
    expected = np.take_along_axis(table, ids, 1) <= np.sort(table, axis=1)[:, k - 1 : k]
    probe = judge(small(base, queries, k), None, ids, "sift1m")
    assert probe.recall_tie_aware == expected.mean()
    with h5py.File(probe.file) as file:
        np.testing.assert_allclose(file["dists"], np.sort(np.take_along_axis(table, ids, 1)))


def test_judging_reads_no_vector_when_the_truth_settles_the_ties(laion, monkeypatch):
    monkeypatch.delattr(VectorFile, "take")
    probe = judge(laion.dataset, laion.distances[:, 15:75:2], laion.ids[:, 15:75:2])
    assert probe.recall_tie_aware == probe.recall == 8 / 30


@pytest.mark.parametrize("hits", [0, 1, 160, 200])
def test_the_interval_for_k_1_is_wilsons(hits):
    ids = (np.arange(200) < hits).astype(int)[:, None]
    recall, interval = strict_recall(ids, np.ones((200, 1), int), 1)
    assert recall == hits / 200
    assert interval == pytest.approx(binomtest(hits, 200).proportion_ci(method="wilson"), abs=1e-6)


def test_the_interval_covers_the_true_recall_95_times_in_100_though_hits_cluster():
    rng, truth = np.random.default_rng(0), np.tile(np.arange(30), (200, 1))
    covered = 0
    for _ in range(400):
        found = rng.random(truth.shape) < rng.beta(2, 0.5, (200, 1))  # The mean is 0.8.
        low, high = strict_recall(np.where(found, truth, -1), truth, 30)[1]
        covered += low <= 0.8 <= high
    assert 0.92 <= covered / 400 <= 0.98


def test_distances_that_were_not_given_are_computed(laion):
    distances, ids = laion.distances[:, :30], laion.ids[:, :30]
    found = accept(None, ids[:, ::-1], laion.dataset, recompute_distances=False)
    assert np.array_equal(found[1], ids) and np.allclose(found[0], distances, atol=1e-5)
