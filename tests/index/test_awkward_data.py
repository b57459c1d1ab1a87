"""The index against exact search, on data that breaks the assumptions behind its codes."""

from math import inf

import numpy as np
import pytest

from tests.index.reference import assert_exact, assert_true_distances, built, clustered, recall

ROWS, QUERIES, DIM = 2000, 100, 80


def times(factors):
    return lambda rows, rng: rows * factors(rng)


def with_outliers(rows, rng):
    rows[rng.choice(ROWS, 5)] *= 1e6
    return rows


def with_far_queries(rows, rng):
    rows[ROWS:] += 1e3 * rng.normal(size=(QUERIES, DIM))
    return rows


def with_queries_in_unused_columns(rows, _):
    rows[:ROWS, 20:] = 0
    return rows


# Each turns well-behaved rows, the base and then the queries, into awkward ones.
AWKWARD = {
    "duplicates": lambda rows, rng: rows[rng.integers(30, size=len(rows))],
    "all rows equal": lambda rows, _: np.concatenate([rows[[0] * ROWS], rows[ROWS:]]),
    "all zeros": lambda rows, _: 0 * rows,
    "half the rows zero": times(lambda rng: rng.integers(2, size=(ROWS + QUERIES, 1))),
    "sparse": times(lambda rng: rng.random((ROWS + QUERIES, DIM)) < 0.03),
    "constant columns": lambda rows, _: np.where(np.arange(DIM) % 4, 7, rows),
    "on a line": lambda rows, _: rows[:, :1] * rows[0],
    "no structure": lambda rows, rng: rng.normal(size=rows.shape),
    "huge offset": lambda rows, _: rows + 1e4,
    "tiny scale": lambda rows, _: rows * 1e-14,
    "huge scale": lambda rows, _: rows * 1e15,
    "columns of all scales": times(lambda _: np.geomspace(1e-6, 1e6, DIM)),
    "rows of all lengths": times(lambda rng: rng.lognormal(0, 2, (ROWS + QUERIES, 1))),
    "far tight clusters": lambda rows, rng: rows + 1e4 * rows[rng.integers(8, size=len(rows))],
    "outliers": with_outliers,
    "heavy tails": lambda rows, rng: rng.standard_cauchy(rows.shape),
    "far queries": with_far_queries,
    "queries in unused columns": with_queries_in_unused_columns,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("kind", AWKWARD)
def test_search_matches_exact_search(kind, metric):
    rows = AWKWARD[kind](clustered(ROWS + QUERIES, DIM), np.random.default_rng(0))
    base, queries = np.split(rows.astype(np.float32), [ROWS])
    index = built(base, metric=metric)
    assert_exact(base, queries, index.search(queries, 10, inf), metric)
    found = index.search(queries, 10)
    assert_true_distances(base, queries, found, metric)
    assert recall(base, queries, found[1], metric) >= 0.97


@pytest.mark.parametrize("seed", range(25))
def test_small_indexes_of_any_shape_are_exact(seed):
    rng = np.random.default_rng(seed)
    rows, dim, k = (int(np.exp(rng.uniform(0, np.log(most)))) for most in (900, 200, 50))
    metric, dtype = rng.choice(["l2", "ip"]), rng.choice(["u1", "i1", "f2", "f4", "i8", "?"])
    base = (rng.random((rows, dim)) * rng.choice([2, 100])).astype(dtype)
    queries = rng.normal(size=(9, dim)).astype(np.float32)
    found = built(base, metric=str(metric)).search(queries, min(k, rows))
    assert_exact(base, queries, found, metric)
