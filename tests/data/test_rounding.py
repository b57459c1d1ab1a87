"""The truth is right for the numbers in the user's files, or the data is refused with the cause."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearproof.data import load_dataset
from nearproof.data.graph import load_graph
from nearproof.errors import InputError
from nearproof.progress import silent

K = 4


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(base, queries, metric, truth=None, k=K):
    for name, array in {"base": base, "queries": queries, "truth": truth}.items():
        np.save(name, array)
    given = None if truth is None else "truth.npy"
    return load_dataset("base.npy", "queries.npy", given, metric=metric, k=k)


def exact_costs(base, queries, metric):
    """In 80 decimal digits."""
    with localcontext(prec=80):
        rows, asked = (
            np.frompyfunc(Decimal, 1, 1)(each.astype(object)) for each in (base, queries)
        )
        if metric == "l2":
            return ((asked[:, None] - rows) ** 2).sum(axis=2)
        return -(asked @ rows.T) / (np.sqrt((rows**2).sum(axis=1)) if metric == "cosine" else 1)


def points(dtype, scale, offset, count=150, dim=3):
    values = offset + scale * np.random.default_rng(count).normal(size=(count + 12, dim))
    return np.split(values.astype(dtype), [count])


@pytest.mark.parametrize(
    ("dtype", "scale", "offset", "metric", "cause"),
    [
        ("float64", 1, 0, "l2", None),
        ("float64", 1, 0, "ip", None),
        ("float64", 1, 0, "cosine", None),
        ("float64", 0.05, 52, "l2", None),
        ("float64", 1e-5, 52, "l2", "base.npy holds float64, and a submission gets float32"),
        ("float64", 1, 1e8, "ip", "holds float64"),
        ("int64", 1e7, 1.7e9, "l2", None),
        ("int64", 100, 1.7e9, "l2", "holds int64.*subtract their mean"),
        ("uint32", 100, 3e9, "l2", "holds uint32"),
        ("int64", 1e4, 1.7e12, "l2", "holds int64"),
        ("float32", 1, 1e6, "l2", None),
        ("float32", 1, 1e6, "ip", None),
        ("float32", 1e-22, 0, "l2", None),
        ("float32", 1e-30, 0, "l2", None),
        ("float32", 1e-30, 0, "cosine", None),
        ("float32", 1e-3, 0, "ip", None),
        ("float32", 1e-12, 0, "ip", "too short for the distance 1 - dot"),
        ("float64", 1e-60, 0, "cosine", None),
        ("float64", 1e-60, 0, "l2", "row 0 .* values are under 1.2e-38"),
        ("float64", 1e-200, 0, "cosine", "values are under 1e-150"),
        ("float32", 1e-4, 1, "cosine", "angles .* too small.*task with L2"),
        ("float16", 0.02, 1, "cosine", "Save them as float32"),
    ],
)
def test_the_truth_is_right_or_the_cause_is_named(dtype, scale, offset, metric, cause):
    base, queries = points(dtype, scale, offset)
    right = np.argsort(exact_costs(base, queries, metric), axis=1, kind="stable")
    for truth in (None, right[:, :10]):
        if cause:
            with pytest.raises(InputError, match=cause):
                load(base, queries, metric, truth)
        else:
            found = load(base, queries, metric, truth).truth.ids
            np.testing.assert_array_equal(np.sort(found[:, :K]), np.sort(right[:, :K]))


def test_the_few_neighbours_that_rounding_changes_are_put_right():
    places = 52 + 0.01 * np.random.default_rng(3).normal(size=(3500, 2))
    base, queries = places[:3000], places[3000:]
    right, rounded = (
        np.argsort(cdist(kind(queries), kind(base)), axis=1, kind="stable")
        for kind in (np.float64, np.float32)
    )
    assert (np.sort(right[:, :K]) != np.sort(rounded[:, :K])).any()
    for truth in (None, right[:, :20]):
        found = load(base, queries, "l2", truth).truth.ids
        np.testing.assert_array_equal(np.sort(found[:, :K]), np.sort(right[:, :K]))

    graph = load_graph("base.npy", None, "l2", K, silent)
    right = np.argsort(cdist(base, base), axis=1)[:, 1 : K + 1]
    np.testing.assert_array_equal(np.sort(graph.truth.ids[:, :K]), np.sort(right))


def test_one_query_in_a_tight_cluster_is_put_right_under_the_cosine():
    base, queries = points("float32", 1, 0, count=600)[0].reshape(2, 300, 3)
    base[:40] = [[1, (40 - row) * 1e-6, 0] for row in range(40)]
    base[50], queries[0], queries[1] = 0, [1, 0, 0], 0
    found = load(base, queries, "cosine").truth.ids
    assert found[0, :K].tolist() == [39, 38, 37, 36]
    assert found[1, :K].tolist() == [0, 1, 2, 3]


def test_repeated_timestamps_are_no_tie_with_the_next_second():
    seconds = 1_700_000_000 + np.repeat(np.arange(10), 40)[:, None]
    with pytest.raises(InputError, match="holds int64"):
        load(seconds, seconds[::40], "l2")


def test_wide_queries_alone_are_named_and_an_earlier_verdict_is_not_reused():
    base = np.float32(2**30 + 128 * np.arange(50)[:, None])
    assert load(base, np.float64(base[:40]), "l2", k=2).truth.ids[9, :2].tolist() == [9, 8]
    with pytest.raises(InputError, match=r"queries\.npy holds float64"):
        load(base, np.float64(base[:40]) + 1, "l2", k=2)
