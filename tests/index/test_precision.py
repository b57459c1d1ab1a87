"""Numbers that float32 would round or lose, against float64 over offsets, scales and types."""

import pickle
from math import inf

import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from nearproof.index import knn_graph
from nearproof.sklearn import NeighborsTransformer
from tests.index.reference import assert_same, built, clustered, unit

METRICS = ["l2", "ip", "cosine"]
# A type's powers of ten for the spread, and the most digits between the spread and the offset.
TYPES = {
    "float64": ((-100, 4), 11),
    "float32": ((-34, 8), 4),
    "float16": ((-3, 1), 2),
    "int64": ((1, 5), 10),
    "uint32": ((1, 4), 4),
}

pytestmark = pytest.mark.filterwarnings("error")


def drawn(rng, rows, dtype, metric):
    """Rows of any spread, with some columns far from 0."""
    (least, most), digits = TYPES[dtype]
    dim = rng.choice([2, 3, 8, 33, 150])
    spread = 10 ** rng.uniform(max(least, -25) if metric == "ip" else least, most)
    if least < -20 and rng.random() < 0.5:
        spread = 10 ** rng.uniform(-6, most)
    offsets = 10 ** rng.uniform(0, digits) * rng.random(dim) * (rng.random(dim) < rng.random())
    values = rng.normal(size=(rows, dim)) + offsets
    return (spread * (abs(values) if dtype[0] == "u" else values)).astype(dtype)


def truth(base, queries, metric):
    """For each pair: a score that ranks it, how far off that may be, and its distance."""
    if metric == "l2" and base.dtype == queries.dtype == np.int64:
        base, queries = base - base[0], queries - base[0]
    base, queries = base.astype(np.float64), queries.astype(np.float64)
    if metric == "ip":
        middle = np.median(base, axis=0)
        # An offset may cost the digits of up to 256 spreads.
        sizes = abs(base - middle) + np.minimum(abs(middle), 512 * (base - middle).std())
        return queries @ (middle - base).T, 1e-6 * abs(queries) @ sizes.T, 1 - queries @ base.T
    if metric == "cosine":
        lengths = [np.linalg.norm(rows, axis=1, keepdims=True) for rows in (base, queries)]
        base, queries = base / lengths[0], queries / lengths[1]
    gaps = np.array([np.linalg.norm(base - query, axis=1) for query in queries])
    if metric == "l2":
        return gaps, 1e-6 * gaps, gaps
    return gaps, 2e-5 * gaps + 2e-15, gaps**2 / 2


def share_right(base, queries, found, metric, own_rows=None):
    """The share of the ids that are as near as the true k-th. Their distances have to be true."""
    distances, ids = found
    scores, slack, true = truth(base, queries, metric)
    if own_rows is not None:
        scores[np.arange(len(scores)), own_rows] = inf
    assert (np.diff(np.sort(ids), axis=1) > 0).all()
    kth = np.sort(scores, axis=1)[:, ids.shape[1] - 1, None]
    scores, slack, true = (np.take_along_axis(each, ids, 1) for each in (scores, slack, true))
    allowed = {"l2": 1e-44, "ip": slack + 2e-7, "cosine": 2e-15 * np.sqrt(abs(true)) + 2e-30}
    relative = 4e-5 if metric == "cosine" else 1e-6
    assert (abs(distances - true) <= relative * abs(true) + allowed[metric]).all()
    return (scores <= kth + slack).mean()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", TYPES)
def test_exact_search_and_exact_graphs_agree_with_float64(dtype, metric):
    for seed in range(8):
        rng = np.random.default_rng([seed, METRICS.index(metric), list(TYPES).index(dtype)])
        rows = drawn(rng, 230, dtype, metric)
        base, queries = np.split(rows[rows.any(1)], [-30])
        # One row cannot show where the others will lie.
        parts = np.split(base, [[], [1], [150], [2, 20]][seed % 4])
        index = built(*parts, metric=metric)
        if seed % 3 == 0:
            index = pickle.loads(pickle.dumps(index))
        for some in (queries, queries[:2]):
            assert share_right(base, some, index.search(some, 5, inf), metric) == 1, seed
        graph = index.knn_graph(5, 1) if seed % 2 else knn_graph(base, 5, metric, threads=1)
        assert share_right(base, base, graph, metric, np.arange(len(base))) == 1, seed


def with_one_wild_value(rows):
    rows = rows + 1e9
    rows[7, 0] = 1e16
    return rows


# Each makes rows that float32 cannot tell apart, or square, from well-behaved ones.
HARD = {
    "map coordinates": ("l2", lambda rows: [48.85, 2.35] + 2e-4 * rows[:, :2]),
    "a column of seconds": ("l2", lambda rows: rows + 1.7e9 * (np.arange(16) == 0)),
    "nanoseconds": ("l2", lambda rows: (1e3 * rows).astype(np.int64) + 1_700_000_000 * 10**9),
    "one wild value": ("l2", with_one_wild_value),
    "tiny": ("l2", lambda rows: (1e-25 * rows).astype(np.float32)),
    "products with an offset": ("ip", lambda rows: rows + 1e7),
    "small products": ("ip", lambda rows: (1e-5 * unit(rows)).astype(np.float32)),
    "tiny products": ("ip", lambda rows: (1e-22 * unit(rows)).astype(np.float32)),
    "small angles": ("cosine", lambda rows: (1 + 3e-4 * rows).astype(np.float32)),
    "smaller angles": ("cosine", lambda rows: 1 + 1e-10 * rows),
    "tiny directions": ("cosine", lambda rows: (1e-25 * rows).astype(np.float32)),
}


@pytest.mark.parametrize("kind", HARD)
def test_approximate_searches_and_graphs_keep_their_recall(kind, tmp_path):
    metric, harden = HARD[kind]
    base, queries = np.split(harden(clustered(4200, 16).astype(np.float64)), [4100])
    index = built(base[:3800], base[3800:], metric=metric)
    assert share_right(base, queries, index.search(queries, 10, inf), metric) == 1
    assert share_right(base, queries, index.search(queries, 10), metric) >= 0.98
    index.save(tmp_path)
    assert_same(Index.load(tmp_path).search(queries, 10), index.search(queries, 10))
    some = np.arange(0, len(base), 10)
    distances, ids = knn_graph(base, 10, metric, recall=0.9, threads=1)
    assert share_right(base, base[some], (distances[some], ids[some]), metric, some) >= 0.88


def share_best(scores, ids):
    """With no slack: the scores have to be far finer than their differences."""
    kth = np.sort(scores, axis=1)[:, ids.shape[1] - 1, None]
    return (np.take_along_axis(scores, ids, 1) <= kth).mean()


@pytest.mark.parametrize("metric", METRICS)
def test_far_tight_clusters_are_ranked_beyond_float32(metric, tmp_path):
    for seed, count in enumerate([300, 1500, 4100]):
        rng = np.random.default_rng(seed)
        centre = 10 ** rng.uniform(-2, 6) * rng.uniform(1, 2, rng.choice([2, 8, 33]))
        rows = centre * (1 + 1e-8 * rng.normal(size=(count, len(centre))))
        base = rows * rng.choice([-1, 1], (count, 1))
        base[-20:] = base[:20]
        np.save(tmp_path / f"{seed}.npy", base)
        given = base if seed else np.load(tmp_path / "0.npy", mmap_mode="r")
        index = built(given, metric=metric, originals="auto", recall=0.995 if seed else 0.8)
        # Some queries lie in the clusters, and the others see all of a cluster at one distance.
        queries = np.vstack([base[:20], centre * (1 + rng.random((20, len(centre))))])
        scores = truth(base, queries, metric)[0]
        assert share_best(scores, index.search(queries, 10, inf)[1]) == 1, seed
        assert share_best(scores[-2:], index.search(queries[-2:], 10, inf)[1]) == 1, seed
        if seed:
            assert share_best(scores, index.search(queries, 10)[1]) >= 0.98, seed
        np.fill_diagonal(scores, inf)
        ids = knn_graph(base, 10, metric, threads=1)[1][:20]
        assert share_best(scores[:20], ids) >= (0.9 if count > 4000 else 1), seed


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_that_share_a_sentinel_keep_their_angles(dtype):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(300, rng.choice([3, 8, 33]))).astype(dtype)
        gaps = truth(rows[:100, 1:], rows[:30, 1:], "l2")[0]
        rows[:100, 0] = -1e16
        distances, ids = built(rows, metric="cosine").search(rows[:30], 5, inf)
        assert share_best(gaps, ids) == 1, seed
        np.testing.assert_allclose(distances, np.sort(gaps)[:, :5] ** 2 / 2e32, 1e-5)


def test_a_graph_of_products_takes_rows_as_long_as_float32_allows():
    rows = 1e18 + 1e9 * np.random.default_rng(0).normal(size=(300, 2))
    assert share_right(rows, rows, knn_graph(rows, 3, "ip"), "ip", np.arange(300)) == 1
    with pytest.raises(InputError, match="dot products are too large"):
        knn_graph(15 * rows, 3, "ip")


@pytest.mark.parametrize("whole", [int, np.int64])
def test_a_list_whose_integers_would_be_rounded_is_refused(whole):
    index = Index(2)
    index.add([[whole(10**18 + 128 * j), 0.5] for j in range(30)])
    assert index.search([10**18 + 128 * 7, 0.5], 1)[1].tolist() == [7]
    rows = [[whole(10**18 + j), 0.5] for j in range(30)]
    for use in (
        index.add,
        index.tune,
        lambda rows: index.search(rows, 1),
        lambda rows: index.search(rows[1], 1),
        lambda rows: knn_graph(rows, 1),
        NeighborsTransformer().fit,
    ):
        with pytest.raises(InputError, match=r"Column 0 of the .* holds 1000000000000000001,"):
            use(rows)


def test_timestamps_keep_their_last_digit():
    for now in (1_700_000_000, 1_700_000_000 * 10**9):
        distances, ids = built(now + np.array([[60], [1], [-2]])).search([now], 3)
        assert (distances.tolist(), ids.tolist()) == ([1, 2, 60], [1, 2, 0])


def test_milliseconds_of_ten_years_may_be_counted_in_nanoseconds():
    times = (
        1_600_000_000_000 + np.random.default_rng(0).integers(3 * 10**11, size=(200, 1))
    ) * 10**6
    distances, ids = built(times[:60], times[60:]).search(times + 10**6, 1)
    assert (ids[:, 0] == np.arange(200)).all()
    assert (distances == 10**6).all()


def test_a_query_keeps_the_digits_that_its_rows_do_not_need():
    index = built(np.float32([[2**24], [2**24 + 2]]))
    assert index.search([2**24 + 1.25], 1)[1].tolist() == [1]


def test_rows_that_are_equal_only_in_float32_are_no_copies():
    rng = np.random.default_rng(0)
    base = rng.integers(1, 50, (2000, 1)) + 1e-9 * rng.random((2000, 1))
    assert built(base).search(base[:50], 1)[1][:, 0].tolist() == list(range(50))


def test_a_mapped_float64_file_is_read_in_place(tmp_path):
    base = clustered(1200, 40).astype(np.float64)
    base[600:] = base[:600] * (1 + 1e-9)
    np.save(tmp_path / "base.npy", base)
    index = built(np.load(tmp_path / "base.npy", mmap_mode="r"), originals="auto", recall=0.8)
    assert index.nbytes < base.nbytes
    assert index.search(base[590:610], 1, inf)[1][:, 0].tolist() == list(range(590, 610))


def test_tuning_takes_queries_as_search_does():
    base, queries = np.split(1.7e9 + clustered(1700, 16).astype(np.float64), [1500])
    index = built(base)
    index.tune(queries[:100])
    found = index.search(queries[100:], 10, index.effort_for(0.99))
    assert share_right(base, queries[100:], found, "l2") >= 0.97


@pytest.mark.parametrize(
    ("metric", "base", "query", "cause"),
    [
        ("l2", [[0, 1], [0, 2**60 + 1], [0, -(2**60) - 1]], [0, 0], "Column 1 of the vectors"),
        ("l2", [[0], [1]], [2**55 + 1], "Column 0 of the queries has more digits"),
        ("l2", [[1e-30], [2e-30]], [1.0], "Row 0 of the queries is over 1e\\+17 times as far"),
        ("cosine", [[1.0, 0], [0, 1], [1e-60, 0]], [1, 0], "Row 2 of the vectors has no value"),
        ("ip", [[1e-10, 0], [0, 1e-10]], [1e-30, 0], "dot products are too small"),
    ],
)
def test_what_cannot_be_right_is_refused_with_its_cause(metric, base, query, cause):
    with pytest.raises(InputError, match=cause):
        built(np.array(base), metric=metric).search(query, 1)
