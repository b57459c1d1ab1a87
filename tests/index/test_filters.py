"""Searches by tags and allowed ids, held to exact search among the matching rows."""

import math

import numpy as np
import pytest
from scipy.sparse import coo_array, csr_array, csr_matrix

from nearproof import Index
from nearproof.errors import InputError
from nearproof.index import _native, supported_kernels
from tests.index.reference import (
    assert_exact,
    assert_same,
    assert_true_distances,
    clustered,
    keys_and_queries,
    recall,
    topics,
    unit,
)

K = 10


def tag_matrix(base):
    """From all rows to one, then the rows around one row, those furthest from it, and a half."""
    rng = np.random.default_rng(len(base))
    draws, ranks = rng.permutation(len(base)), np.linalg.norm(base - base[0], axis=1).argsort()
    counts = len(base), len(base) // 2, len(base) // 8, 300, 25, 3, 1
    ranks = ranks.argsort() / len(base)
    columns = [ranks < 0.1, ranks > 0.9, rng.random(len(base)) < 0.5]
    return np.stack([*(draws < count for count in counts), *columns], axis=1)


FILTERS = [*([tag] for tag in range(9)), [9, 1], [3, 9], [2, 7, 9], [3, 8]]


def tagged(base, metric="l2", **options):
    index = Index(base.shape[1], metric, threads=1, **options)
    index.add(base, tags=csr_array(tag_matrix(base)))
    return index


def among(rows, found):
    """The answers with the rows numbered within `rows`, once they are seen to be all of those."""
    distances, ids = found
    count = min(len(rows), ids.shape[1])
    assert np.isin(ids[:, :count], rows).all()
    assert (ids[:, count:] == -1).all()
    assert np.isinf(distances[:, count:]).all()
    return distances[:, :count], np.searchsorted(rows, ids[:, :count])


def each_filter(index, base, queries, k=K, effort=None, has_codes=True):
    """The matching rows and the answers among them, by tags and by allowed ids.

    Answers that are those of the search without a filter, as they have to be, are left out.
    """
    matrix = tag_matrix(base)
    for names in FILTERS:
        rows = np.flatnonzero(matrix[:, names].all(1))
        for only in ({"tags": [names] * len(queries)}, {"allowed": rows}):
            found = index.search(queries, k, effort, **only)
            if len(rows) == len(base) and ("allowed" in only or not has_codes):
                assert_same(found, index.search(queries, k, effort))
            else:
                yield base[rows], among(rows, found)


def data(kind):
    rng = np.random.default_rng(0)
    if kind == "noise":  # cells tell next to nothing
        return "l2", *np.split(rng.standard_normal((8060, 40), np.float32), [8000])
    if kind == "bytes":
        return "l2", *np.split(rng.integers(256, size=(8060, 6), dtype=np.uint8), [8000])
    if kind == "keys":
        return "ip", *keys_and_queries(rng, 8000, 60, sinks=6, dim=48)
    rows = topics(rng, 8060, 150 if kind == "cosine" else 33)
    if kind == "long":
        return "ip", *np.split(rows * rng.lognormal(0, 0.7, (8060, 1)).astype(np.float32), [8000])
    return {"unit": "ip"}.get(kind, kind), *np.split(unit(rows) if kind == "unit" else rows, [8000])


@pytest.fixture(scope="module")
def small():
    base = clustered(3000, 24)
    return tagged(base), base, clustered(40, 24, seed=1)


@pytest.mark.parametrize("kind", ["l2", "cosine", "unit", "long", "keys", "noise", "bytes"])
def test_efforts_keep_their_recall_at_any_selectivity_near_or_far(kind):
    metric, base, queries = data(kind)
    index = tagged(base, metric, recall=0.98)
    if kind == "keys":
        index.tune(queries)
    as_ranked = (lambda rows: unit(rows.astype(float))) if metric == "cosine" else np.asarray
    plain = "ip" if metric == "cosine" else metric
    for effort, promised in [
        (None, 0.98),
        (index.effort_for(0.9), 0.9),
        (index.effort_for(0.6), 0.6),
    ]:
        for rows, found in each_filter(index, base, queries, K, effort):
            assert recall(as_ranked(rows), as_ranked(queries), found[1], plain) >= promised
            if effort is None and metric != "cosine":
                assert_true_distances(rows, queries, found, metric)


@pytest.mark.parametrize("k", [1, 200])
def test_the_default_effort_holds_at_another_k(small, k):
    index, base, queries = small
    for rows, found in each_filter(index, base, queries, k):
        assert recall(rows, queries, found[1]) >= 0.995


@pytest.mark.parametrize("promised", [0.7, 0.95])
def test_many_allowed_ids_are_sifted_from_a_longer_answer(
    index, base, queries, promised, monkeypatch
):
    scans, scan = [], _native.search_rows
    monkeypatch.setattr(_native, "search_rows", lambda *given: scans.append(1) or scan(*given))
    draws, queries = np.random.default_rng(0).random(len(base)), queries[:60]
    # The second leaves out all that is near about half of the queries.
    column = base[:, base.var(0).argmax()]
    for is_allowed, most_scans in [(draws < 0.7, 5), (column > np.median(column), 50)]:
        rows, effort = np.flatnonzero(is_allowed), index.effort_for(promised)
        ids = [index.search(query, K, effort, allowed=rows)[1] for query in queries]
        found = among(rows, (np.zeros((60, K)), np.array(ids)))[1]
        assert recall(base[rows], queries, found, index.metric) >= promised
        assert len(scans) <= most_scans


def test_infinite_effort_is_exact(small):
    index, base, queries = small
    for rows, found in each_filter(index, base, queries, K, math.inf):
        assert_exact(rows, queries, found)


@pytest.mark.parametrize("effort", [None, 0.01, math.inf])
def test_each_query_has_its_own_tags_and_the_allowed_ids_limit_all(small, effort):
    index, base, queries = small
    matrix, allowed = tag_matrix(base), np.arange(0, 4000, 3)
    asked = [[*FILTERS, [], [77], [0, 77]][at % 16] for at in range(len(queries))]
    distances, ids = index.search(queries, K, effort, tags=asked, allowed=allowed[::-1].repeat(2))
    for at, names in enumerate(asked):
        rows = np.flatnonzero(matrix[:, names].all(1)) if 77 not in names else np.empty(0, int)
        rows = rows[rows % 3 == 0]
        found = among(rows, (distances[at : at + 1], ids[at : at + 1]))
        if len(rows) and effort != 0.01:
            assert_exact(base[rows], queries[at : at + 1], found)


def test_nothing_matches_no_allowed_id_or_a_tag_of_an_untagged_index(index, queries):
    for only in ({"allowed": []}, {"allowed": [-1]}, {"allowed": {10**12}}, {"tags": [[1]] * 3}):
        among([], index.search(queries[:3], K, **only))
    assert_same(index.search(queries[:3], K, tags=[[]] * 3), index.search(queries[:3], K))


def test_tags_mean_the_same_in_every_form():
    base, big = clustered(4, 8), 2**31 - 2
    values, columns = [1, 1, 1, 0, 2.5, 0, -1], [big, 3, 3, 5, 5, 3, 3]
    matrix = csr_array((values, columns, [0, 4, 4, 6, 7]), (4, big + 1))
    lists = [(big, 3, 3), [], {5}, np.array([3], np.uint8)]
    for tags in (matrix, csr_matrix(matrix), coo_array(matrix), lists, iter(lists)):
        index = Index(8)
        index.add(base, tags=tags)
        for asked in (matrix, lists):
            ids = index.search(base, 4, tags=asked)[1]
            assert [set(own) - {-1} for own in ids.tolist()] == [{0}, {0, 1, 2, 3}, {2}, {0, 3}]
    index.add(base[1], 9, [2**32 - 1, 5])
    for single in ([5, 2**32 - 1], [[2**32 - 1]], np.array([2**32 - 1])):
        assert index.search(base[0], 2, tags=single)[1].tolist() == [9, -1]
    assert matrix.indices.tolist() == columns


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ([[1]], "tags for 1 (vectors|queries), expected 2"),
        (csr_array((3, 5)), "tags for 3"),
        ([1, 2], "a list of integers for each"),
        (7, "a list of integers for each"),
        ([[1], [2, -1]], "Row 1 .* tag -1, expected an integer"),
        ([[2**32], []], "Row 0 .* tag 4294967296"),
        ([[1], [1.5]], "Row 1 .* tag 1.5"),
        (["red", "blue"], "tag 'r'"),
        (np.eye(2, dtype=bool), "tag (np.)?True"),
        (csr_array(([1], [2**33], [0, 0, 1]), (2, 2**34)), "Row 1 .* tag 8589934592"),
    ],
)
def test_bad_tags_are_refused_by_their_cause(small, tags, cause):
    index, base, _ = small
    with pytest.raises(InputError, match=cause):
        index.add(base[:2], tags=tags)
    with pytest.raises(InputError, match=cause):
        index.search(base[:2], K, tags=tags)
    assert len(index) == len(base)


def test_other_bad_arguments_are_refused_whatever_matches(small):
    index, base, _ = small
    with pytest.raises(InputError, match="allowed ids must be integers"):
        index.search(base[:2], K, allowed=np.ones(len(base), bool))
    with pytest.raises(InputError, match="effort must be"):
        index.search(base[:2], K, -1, tags=[[0], [0]])
    with pytest.raises(InputError, match="Row 1 of the queries holds NaN"):
        index.search([base[0], base[1] * np.nan], K, tags=[[0], [77]])


def test_neither_kernel_nor_threads_nor_batch_changes_an_answer():
    base, queries = np.split(topics(np.random.default_rng(1), 1700, 136), [1500])
    asked = [FILTERS[at % 5 * 2] for at in range(len(queries))]
    expected = tagged(base, recall=0.5).search(queries, K, 0.5, tags=asked)
    for kernel in supported_kernels():
        index = tagged(base, recall=0.5, kernel=kernel)
        index.threads = 3
        assert_same(index.search(queries, K, 0.5, tags=asked), expected)
    alone = [index.search(queries[at], K, 0.5, tags=asked[at])[1] for at in range(20)]
    np.testing.assert_array_equal(alone, expected[1][:20])


def test_many_queries_that_need_converting_keep_their_own_tags(small):
    index, base, _ = small
    names = np.arange(10_030) % 3 + 4
    ids = index.search(np.zeros((len(names), 24), np.int8), 1, tags=names[:, None])[1]
    assert tag_matrix(base)[ids[:, 0], names].all()


@pytest.mark.parametrize("originals", [True, False])
def test_equal_rows_may_have_different_tags_and_tie_by_id(originals):
    base = clustered(3000, 24)
    base[1000:] = base[np.arange(2000) % 2]
    ids = 10**6 - np.arange(3000)
    index = Index(24, originals=originals, recall=0.5)
    index.add(base, ids, [[row % 7] for row in range(3000)])
    for tag in range(7):
        equal = [row for row in range(2998, 999, -2) if row % 7 == tag]
        for only in ({"tags": [tag]}, {"allowed": ids[tag::7]}):
            assert index.search(base[0], K, **only)[1].tolist() == ids[equal[:K]].tolist()


@pytest.mark.parametrize("kind", ["tight", "outliers", "timestamps", "tiny"])
def test_awkward_rows_are_found(kind):
    rng = np.random.default_rng(2)
    rows = clustered(2030, 16).astype(np.float64)
    if kind == "tight":
        rows = 1e-3 * rows + 100 * rng.normal(size=(3, 16))[rng.integers(3, size=len(rows))]
    elif kind == "outliers":
        rows[::29] *= 1e4
    else:
        rows = rows + 1.7e12 if kind == "timestamps" else rows * 1e-25
    base, queries = rows[:2000], rows[2000:]
    for own, found in each_filter(tagged(base), base, queries):
        assert recall(own, queries, found[1]) >= 0.995


@pytest.mark.parametrize("kind", ["zeros", "near copies", "cities", "far apart", "missing times"])
def test_rows_that_the_codes_cannot_tell_apart_do_not_end_a_search(kind):
    rng = np.random.default_rng(0)
    base, queries = np.split(
        rng.normal(size=(8100, {"cities": 2, "missing times": 8}.get(kind, 48))), [8000]
    )
    if kind == "zeros":
        base[:150] = 0
    elif kind == "near copies":
        base = base[:100].repeat(80, 0) + 0.01 * base
    elif kind == "missing times":
        base[4000:] += 1.7e9
        queries[50:] += 1.7e9
    else:
        places = rng.uniform(-90, 90, (4, base.shape[1])) * (1 if kind == "cities" else 1e7)
        base, queries = (0.1 * rows + rng.choice(places, len(rows)) for rows in (base, queries))
    index = Index(base.shape[1], "cosine" if kind == "zeros" else "l2", threads=1)
    index.add(base, tags=np.arange(8000)[:, None] % 2)
    found = index.search(queries, K, tags=[[0]] * 100)[1] // 2
    if kind == "zeros":
        base[150:] = unit(base[150:])
    assert recall(base[::2], queries, found, "ip" if kind == "zeros" else "l2") >= 0.995


@pytest.mark.parametrize("metric", ["ip", "cosine"])
def test_a_query_of_zeros_gets_the_lowest_matching_ids(metric):
    base = clustered(1500, 16)
    found = tagged(base, metric).search(np.zeros(16), K, tags=[1])
    assert found[1].tolist() == np.flatnonzero(tag_matrix(base)[:, 1])[:K].tolist()
    assert (found[0] == 1).all()


def test_originals_in_a_file_are_searched_like_those_in_memory(tmp_path):
    base, queries = clustered(3000, 80), clustered(20, 80, seed=1)
    np.save(tmp_path / "base.npy", base)
    index = tagged(np.load(tmp_path / "base.npy", mmap_mode="r"), originals="auto", recall=0.8)
    assert index.nbytes < base.nbytes
    for rows, found in each_filter(index, base, queries):
        assert recall(rows, queries, found[1]) >= 0.8
        assert_true_distances(rows, queries, found)
    index.remove(range(100))
    rows = 100 + np.flatnonzero(tag_matrix(base)[100:, 2])
    found = among(rows, index.search(queries, K, math.inf, tags=[[2]] * 20))
    assert_exact(base[rows], queries, found)
    index.save(tmp_path)
    on_codes = Index.load(tmp_path, without_file=True)
    among(rows, on_codes.search(queries, K, 1, tags=[[2]] * 20))


@pytest.mark.parametrize("kind", ["l2", "long"])
def test_an_index_without_originals_keeps_the_recall_of_its_codes(kind):
    metric, base, queries = data(kind)
    index = tagged(base, metric, originals=False, recall=0.7)
    for rows, found in each_filter(index, base, queries[:30], has_codes=False):
        assert recall(rows, queries[:30], found[1], metric) >= 0.7
