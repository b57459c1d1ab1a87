"""A truth file gets the same verdict, and a tie the same count, at any scale and offset."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearproof.data import load_dataset
from nearproof.data.graph import load_graph
from nearproof.errors import InputError
from nearproof.neighbours.judge.recall import tie_aware_recall
from nearproof.progress import silent

K, WIDTH = 5, 12
FRAMES = {
    "plain": (1, 0, 0),
    "short": (2.0**-12, 0, 0),
    "long": (2.0**30, 0, 0),
    "far rows": (1, 20_000, 0),
    "far rows and queries": (1, 20_000, 20_000),
    "short and far": (2.0**-12, 5, 5),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(frame="plain", metric="l2", rows=700):
    """Writes the vectors. Returns each query's rows, nearest first, and their distances."""
    (scale, row_offset, query_offset), random = FRAMES[frame], np.random.default_rng(11)
    base = np.float32(scale * random.normal(size=(rows, 9)) + row_offset)
    queries = np.float32(scale * random.normal(size=(60, 9)) + query_offset)
    np.save("base.npy", base)
    np.save("queries.npy", queries)
    costs = cdist(queries, base) if metric == "l2" else -np.float64(queries) @ np.float64(base).T
    return np.argsort(costs, axis=1, kind="stable")


def load(truth=None, metric="l2"):
    if truth is not None:
        np.save("truth.npy", truth)
    given = None if truth is None else "truth.npy"
    return load_dataset("base.npy", "queries.npy", given, metric=metric, k=K)


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("frame", FRAMES)
def test_right_truth_passes_and_wrong_truth_fails(frame, metric):
    order = saved(frame, metric)
    np.testing.assert_array_equal(load(order[:, :WIDTH], metric).truth.ids, order[:, :WIDTH])
    wrong = {
        "not in order": order[:, :WIDTH][:, ::-1],
        "is nearer": order[:, : 2 * WIDTH : 2],
        "is nearer to": order[:, 30 : 30 + WIDTH],
    }
    for cause, ids in wrong.items():
        with pytest.raises(InputError, match=cause):
            load(ids, metric)


@pytest.mark.parametrize("frame", FRAMES)
def test_one_wrong_list_fails_under_the_dot_product(frame):
    order = saved(frame, "ip")
    order[17] = np.roll(order[17], -20)
    with pytest.raises(InputError, match="nearer to query 17 "):
        load(order[:, :WIDTH], "ip")


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_truth_that_was_made_before_rounding_to_float16_passes(metric):
    points = np.random.default_rng(5).normal(size=(3000, 96)) + 1
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    base, queries = points[200:], points[:200]
    before, after = (
        np.argsort(-queries @ np.float64(rows).T, axis=1)[:, :25]
        for rows in (base, np.float16(base))
    )
    assert (before != after).any()
    np.save("base.npy", np.float16(base))
    np.save("queries.npy", np.float32(queries))
    np.testing.assert_array_equal(load(before, metric).truth.ids, before)


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("frame", ["plain", "short", "long", "far rows and queries"])
def test_a_copy_of_the_kth_row_is_tied_and_a_farther_row_is_not(frame, metric):
    order = saved(frame, metric)
    np.save("base.npy", np.tile(np.load("base.npy"), (2, 1)))
    data, copies = load(metric=metric), order + 700
    tied = np.column_stack([order[:, :2], copies[:, :3]])
    assert tie_aware_recall(tied, data) == 1
    assert tie_aware_recall(order[:, 10 : 10 + K], data) == 0
    assert tie_aware_recall(order[:, 40 : 40 + K], data) == 0


@pytest.mark.parametrize(
    ("first", "padding", "dtype"),
    [(0, -1, "int64"), (1, -1, "int32"), (1, 0, "int32"), (0, 2**32 - 1, "uint32")],
)
@pytest.mark.parametrize("rows", [9, 24, 700])
def test_padding_after_the_kth_column_is_dropped(rows, first, padding, dtype):
    order = saved(rows=rows)
    truth = np.full((60, 25), padding, dtype)
    truth[:, : min(rows, 25)] = order[:, :25] + first
    if rows > 25:
        truth[3, K:] = truth[8, 11:] = padding
    width = K if rows > 25 else rows
    np.testing.assert_array_equal(load(truth).truth.ids, order[:, :width])


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("padding", ["the id after the last", "a large number", "the last id"])
def test_any_filler_after_the_kth_column_is_padding(padding, first):
    order = saved()
    truth = order[:, :WIDTH] + first
    fillers = {"the id after the last": 700 + first, "a large number": 999_999}
    truth[::2, K:] = fillers.get(padding, truth[::2, K - 1 : K])
    np.testing.assert_array_equal(load(truth).truth.ids, order[:, :K])


def test_padding_before_the_kth_column_is_refused():
    truth = saved()[:, :WIDTH]
    truth[4, 2] = -1
    with pytest.raises(InputError, match="ids run from -1"):
        load(truth)
    truth[4, 2:] = -1
    with pytest.raises(InputError, match="2 neighbours a query before its padding"):
        load(truth)


def test_a_graph_may_be_padded_too():
    saved(rows=50)
    order = np.argsort(cdist(*[np.load("base.npy")] * 2), axis=1)[:, :WIDTH]
    order[7, K + 1 :] = -1
    np.save("graph.npy", order)
    graph = load_graph("base.npy", "graph.npy", "l2", K, silent)
    np.testing.assert_array_equal(graph.truth.ids, order[:, 1 : K + 1])
