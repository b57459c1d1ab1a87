from math import inf, nan

import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from nearproof.index import supported_kernels
from tests.index.reference import (
    assert_exact,
    assert_same,
    assert_true_distances,
    built,
    clustered,
    exact_ids,
    recall,
)

both_metrics = pytest.mark.parametrize("metric", ["l2", "ip"])


def test_l2_distances_are_not_squared():
    distances, ids = built(np.array([[3, 4], [0, 0], [-6, 8]])).search([[0, 0]], 3)
    assert (distances.tolist(), ids.tolist()) == ([[0, 5, 10]], [[1, 0, 2]])
    assert (distances.dtype, ids.dtype) == (np.float32, np.int64)


def test_the_dot_product_prefers_a_long_vector_to_a_near_one():
    distances, ids = built(np.array([[1, 0], [5, 5], [-2, 0]]), metric="ip").search([[2, 0]], 3)
    assert (distances.tolist(), ids.tolist()) == ([[-9, -1, 5]], [[1, 0, 2]])


@pytest.mark.parametrize("k", [1, 10, 100])
def test_the_default_effort_finds_nearly_all_at_their_true_distances(index, base, queries, k):
    found = index.search(queries, k)
    assert recall(base, queries, found[1], index.metric) >= 0.993
    assert_true_distances(base, queries, found, index.metric)


def test_the_default_effort_scans_only_part_of_the_index(index, base, queries):
    assert index.profile(queries, 10).scanned < 0.6 * len(base) * len(queries)


def test_infinite_effort_is_exact_search(index, base, queries):
    assert_exact(base, queries, index.search(queries, 20, inf), index.metric)


@pytest.mark.parametrize("wanted", [0.8, 0.9, 0.97])
def test_effort_for_a_recall_reaches_it_on_new_queries(index, base, queries, wanted):
    ids = index.search(queries, 10, index.effort_for(wanted))[1]
    assert recall(base, queries, ids, index.metric) >= wanted - 0.03


@both_metrics
@pytest.mark.parametrize("dim", [1, 7, 100, 769])
def test_any_dimension_works(dim, metric):
    base, queries = clustered(1500, dim), clustered(100, dim, seed=1)
    index = built(base, metric=metric)
    assert_exact(base, queries, index.search(queries, 10, inf), metric)
    assert recall(base, queries, index.search(queries, 10)[1], metric) >= 0.98


@pytest.mark.parametrize("kernel", supported_kernels()[1:])
@pytest.mark.parametrize(("metric", "originals"), [("l2", True), ("ip", False)])
@pytest.mark.filterwarnings("ignore::nearproof.index.RecallWarning")
def test_every_kernel_builds_and_searches_as_the_portable_one(kernel, metric, originals):
    base, queries = clustered(1200, 150).astype(np.float16), clustered(50, 150, seed=1)
    fast, portable = (
        built(base, metric=metric, originals=originals, kernel=name, recall=0.9)
        for name in (kernel, "portable")
    )
    assert (fast.kernel, portable.kernel) == (kernel, "portable")
    for effort in (1, 5, None, inf):
        assert_same(fast.search(queries, 10, effort), portable.search(queries, 10, effort))


def test_the_environment_can_name_the_kernel(monkeypatch):
    monkeypatch.setenv("NEARPROOF_KERNEL", "portable")
    assert Index(4).kernel == "portable"


@both_metrics
def test_ties_go_to_the_lower_id(metric):
    rng = np.random.default_rng(0)
    base, queries = rng.integers(3, size=(2000, 5)), rng.integers(3, size=(50, 5))
    ids = built(base, metric=metric).search(queries, 20, inf)[1]
    np.testing.assert_array_equal(ids, exact_ids(base, queries, 20, metric))


@pytest.mark.parametrize("effort", [1, None])
def test_of_equal_vectors_the_first_is_found(effort):
    distinct = clustered(60, 16)
    ids = built(np.tile(distinct, (50, 1)), k=1).search(distinct, 1, effort)[1]
    assert ids[:, 0].tolist() == list(range(60))


@pytest.mark.parametrize("rows", [1, 5, 1100])
def test_a_k_above_the_rows_gives_every_row_and_then_padding(rows):
    base, queries = clustered(rows, 8), clustered(3, 8, seed=1)
    distances, ids = built(base).search(queries, rows + 2)
    assert_exact(base, queries, (distances[:, :rows], ids[:, :rows]))
    assert (ids[:, rows:] == -1).all()
    assert (distances[:, rows:] == inf).all()


def test_the_least_effort_still_fills_a_large_k(index, queries):
    ids = index.search(queries[:20], 2000, 1e-9)[1]
    assert [len(set(row) - {-1}) for row in ids.tolist()] == [2000] * 20


def test_an_empty_batch_gets_empty_answers(index):
    distances, ids = index.search(np.empty((0, 96)), 3)
    assert distances.shape == ids.shape == (0, 3)


@pytest.mark.parametrize("effort", [2, None])
def test_an_answer_does_not_depend_on_the_rest_of_the_batch(index, queries, effort):
    distances, ids = index.search(queries, 10, effort)
    for part in (slice(7, 8), slice(0, 33), slice(None, None, -1)):
        assert_same(index.search(queries[part], 10, effort), (distances[part], ids[part]))


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda rows: rows.astype(">f4"),
        lambda rows: rows.astype(np.float64),
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
    ],
    ids=["column-major", "lists", "big-endian", "float64", "strided"],
)
def test_the_form_of_an_array_does_not_matter(form):
    base, queries = clustered(1100, 12), clustered(20, 12, seed=1)
    index = Index(12, threads=1)
    index.add(form(base))
    assert_exact(base, queries, index.search(form(queries), 5, inf))


def test_a_large_batch_of_another_type_gets_the_same_answers():
    index, queries = built(clustered(50, 4)), clustered(25_000, 4, seed=1)
    assert_same(index.search(queries.astype(np.float64), 2), index.search(queries, 2))


@pytest.mark.parametrize(
    "setting",
    [
        {"dim": 0},
        {"dim": 10**6},
        {"metric": "hamming"},
        {"memory_bytes": 0},
        {"threads": 0},
        {"k": 0},
        {"recall": 1},
        {"recall": nan},
        {"seed": -1},
        {"kernel": "abacus"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=rf"\b{next(iter(setting))}\b"):
        Index(**{"dim": 4} | setting)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.zeros(95), 1), r"shape \(95,\), expected \(rows, 96\)"),
        ((np.zeros((2, 95)), 1), r"shape \(2, 95\)"),
        ((np.zeros((2, 96), complex), 1), "complex128"),
        ((np.zeros((2, 96)), 0), "k must be"),
        ((np.zeros((2, 96)), 10**9), "k must be"),
        ((np.zeros((2, 96)), 1, 0), "effort must be"),
        ((np.zeros((2, 96)), 1, nan), "effort must be"),
    ],
)
def test_a_bad_search_is_named(index, arguments, cause):
    with pytest.raises(InputError, match=cause):
        index.search(*arguments)


@pytest.mark.filterwarnings("error")
@both_metrics
@pytest.mark.parametrize("value", [nan, inf, -1e30, 1e300])
def test_a_query_that_is_not_finite_is_named_by_its_row(value, metric):
    queries = np.ones((12_000, 4))
    queries[11_111, 2] = value
    with pytest.raises(InputError, match="Row 11111 of the queries"):
        built(clustered(20, 4), metric=metric, threads=3).search(queries, 1)


def test_an_empty_index_says_so():
    index = built(np.empty((0, 4)))
    with pytest.raises(InputError, match="empty"):
        index.search(np.zeros((1, 4)), 1)
