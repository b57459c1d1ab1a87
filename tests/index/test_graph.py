"""The graph of each row's nearest other rows."""

import numpy as np
import pytest

from nearproof.errors import InputError
from nearproof.index import building, knn_graph, supported_kernels
from nearproof.index.config import IndexConfig
from nearproof.index.graph import GraphMaker
from nearproof.index.kernels import choose_kernel
from nearproof.index.workers import start_workers
from nearproof.progress import silent
from tests.index.reference import (
    assert_same,
    assert_true_distances,
    built,
    keys_and_queries,
    recall,
    topics,
    unit,
)

ROWS, K, CHECKED = 6000, 15, np.arange(0, 6000, 8)


def draw(seed, dim=72):
    return topics(np.random.default_rng(seed), ROWS, dim, 40)


def graph_recall(rows, graph, metric="l2"):
    """With each row put before its own neighbours, they are a search's answers."""
    distances, ids = graph
    assert distances.shape == ids.shape == (len(rows), ids.shape[1])
    assert (ids != np.arange(len(rows))[:, None]).all()
    assert_true_distances(rows, rows[CHECKED], (distances[CHECKED], ids[CHECKED]), metric)
    k, with_selves = ids.shape[1], np.hstack([CHECKED[:, None], ids[CHECKED]])
    return (recall(rows, rows[CHECKED], with_selves, metric) * (k + 1) - 1) / k


@pytest.fixture
def no_index(monkeypatch):
    monkeypatch.setattr(building, "build", lambda *_: pytest.fail("it fell back on an index"))


@pytest.mark.usefixtures("no_index")
@pytest.mark.parametrize("wanted", [0.5, 0.8, 0.99])
@pytest.mark.parametrize(("metric", "dtype"), [("l2", "f4"), ("ip", "f2")])
def test_a_join_reaches_the_recall_without_going_far_beyond(metric, dtype, wanted):
    rows = unit(draw(round(100 * wanted))).astype(dtype)
    found = graph_recall(rows, knn_graph(rows, K, metric, recall=wanted), metric)
    assert wanted - 0.005 <= found <= max(wanted + 0.15, 0.85)


@pytest.mark.usefixtures("no_index")
@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_estimated_distances_are_close_to_the_exact_ones(metric):
    rows = unit(draw(7))
    estimates, ids = knn_graph(rows, K, metric, recall=0.8, exact=False)
    products = np.einsum("id,ikd->ik", rows, rows[ids])
    true = 1 - products if metric == "ip" else np.sqrt(2 - 2 * products)
    assert 1e-5 < abs(estimates - true).max() < 0.03


def test_a_recall_closer_to_1_than_the_sample_can_tell_is_met():
    rows = draw(9, 16)
    assert graph_recall(rows, knn_graph(rows, K, recall=0.99999)) > 0.999


@pytest.mark.usefixtures("no_index")
def test_the_cosine_ignores_lengths():
    rows = draw(1)
    lengths = np.random.default_rng(0).lognormal(0, 2, (ROWS, 1))
    distances, ids = knn_graph(rows * lengths, K, "cosine", recall=0.9)
    true = 1 - np.einsum("id,ikd->ik", unit(rows), unit(rows)[ids])
    np.testing.assert_allclose(distances, true, atol=1e-6)
    with_selves = np.hstack([CHECKED[:, None], ids[CHECKED]])
    assert recall(unit(rows), unit(rows)[CHECKED], with_selves, "ip") >= 0.9


@pytest.mark.usefixtures("no_index")
@pytest.mark.parametrize("kernel", supported_kernels())
@pytest.mark.parametrize("dim", [40, 136])
def test_threads_and_kernels_change_no_result(kernel, dim):
    rows = draw(2, dim)
    expected = knn_graph(
        rows, K, threads=1, kernel=supported_kernels()[1 % len(supported_kernels())]
    )
    assert_same(knn_graph(rows, K, threads=3, kernel=kernel), expected)


def flat(rng):
    return rng.random((ROWS, 2))


def tight_clusters(rng):
    return 1e3 * rng.normal(size=(20, 16))[rng.integers(20, size=ROWS)] + topics(rng, ROWS, 16)


def mostly_copies(rng):
    rows = topics(rng, ROWS, 32)
    rows[rng.random(ROWS) < 0.8] = rows[0]
    return rows


def one_wild_value(rng):
    rows = topics(rng, ROWS, 32)
    rows[8, 3] = 9_999_999
    return rows


@pytest.mark.parametrize("make", [flat, tight_clusters, mostly_copies, one_wild_value])
def test_awkward_rows_reach_the_recall_too(make):
    rows = make(np.random.default_rng(3)).astype(np.float32)
    assert graph_recall(rows, knn_graph(rows, K, recall=0.9)) >= 0.89


@pytest.mark.parametrize(
    ("make", "are_codes_enough"),
    [(lambda rng: topics(rng, ROWS, 72, 40), True), (tight_clusters, False), (flat, False)],
)
def test_the_sample_s_truth_comes_from_the_codes_only_where_they_are_fine_enough(
    make, are_codes_enough, monkeypatch
):
    rows, exact, searches = make(np.random.default_rng(3)).astype(np.float32), GraphMaker._exact, []
    monkeypatch.setattr(GraphMaker, "_exact", lambda *given: searches.append(1) or exact(*given))
    with start_workers(choose_kernel(), 2, silent) as workers:
        maker = GraphMaker(rows, IndexConfig(rows.shape[1], "l2", K, 0.8, None, True, 0), workers)
        np.testing.assert_array_equal(maker._truth[0], exact(maker, maker._checked, workers)[0])
    assert (not searches) == are_codes_enough


def test_the_dot_product_takes_rows_of_uneven_length():
    rows = keys_and_queries(np.random.default_rng(4), ROWS, 1, sinks=0)[0]
    products = rows[CHECKED] @ rows.T
    products[np.arange(len(CHECKED)), CHECKED] = -np.inf
    found = np.take_along_axis(products, knn_graph(rows, K, "ip", recall=0.9)[1][CHECKED], 1)
    assert (found >= np.sort(products)[:, -K, None]).mean() >= 0.89


def test_an_index_gives_the_graph_of_all_that_was_added_and_1_is_exact():
    rows = draw(5)
    index = built(rows[:5000], rows[5000:], recall=0.9)
    assert graph_recall(rows, index.knn_graph(K)) >= 0.89
    assert graph_recall(rows, index.knn_graph(K, recall=1)) == 1


def test_a_few_rows_get_their_exact_graph_in_which_copies_are_neighbours():
    distances, ids = knn_graph([[0], [0], [0], [2], [5]], 2)
    assert ids.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [3, 0]]
    assert distances.tolist() == [[0, 0], [0, 0], [0, 0], [2, 2], [3, 5]]


def test_equal_unit_vectors_are_not_nearer_than_0():
    rows = np.repeat(unit(draw(8)[:200]), 2, axis=0).astype(np.float16)
    assert knn_graph(rows, 1, "ip")[0].min() == 0


def test_rows_that_lie_apart_in_a_file_are_read_in_place(tmp_path):
    rows = draw(6)
    np.save(tmp_path / "wide.npy", np.hstack([rows[:, :1], rows]))
    mapped = np.load(tmp_path / "wide.npy", mmap_mode="r")[:, 1:]
    assert_same(knn_graph(mapped, K, recall=0.8), knn_graph(rows, K, recall=0.8))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: knn_graph(np.eye(5), 5), "only 4 others, and k is 5"),
        (lambda: knn_graph(np.eye(5), 0), "k must be from 1"),
        (lambda: knn_graph(np.eye(5), 2, recall=80), "recall must be above 0 and at most 1"),
        (lambda: knn_graph(np.ones(5), 2), r"shape \(5,\)"),
        (lambda: knn_graph(np.vstack([draw(0), [[np.nan] * 72]]), 2), "Row 6000 of the vectors"),
        (lambda: built(np.eye(5), originals=False).knn_graph(2), "needs the original vectors"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
