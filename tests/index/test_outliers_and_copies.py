"""Rows that once made a build many times slower, or its efforts too small."""

import warnings
from math import inf

import numpy as np
import pytest

from nearproof import Index
from nearproof.index import RecallWarning
from nearproof.index.runner import PlanRunner
from tests.index.reference import assert_same, built, exact_ids, recall, topics, unit

pytestmark = pytest.mark.filterwarnings("error")
ROWS = 8000


def draw(seed, rows=ROWS):
    rng = np.random.default_rng(seed)
    return rng, *np.split(topics(rng, rows + 300, 64), [rows])


def with_a_wild_value(base, rng):
    base[rng.integers(ROWS), rng.integers(64)] = 9_999_999


def with_a_long_row(base, rng):
    base[rng.integers(ROWS)] *= 100


def with_mostly_copies(base, rng):
    base[rng.random(ROWS) < 0.8] = base[0]


def work_of(base, queries, metric, monkeypatch):
    """The index, and the candidates that its build and a search handle. A clock would be noisy."""

    def counted(*arguments):
        found = search(*arguments)
        handled[-1] += found.work.scanned + 50 * (found.work.shortlisted + found.work.measured)
        return found

    search, handled = PlanRunner.search, [0]
    with monkeypatch.context() as patch:
        patch.setattr(PlanRunner, "search", counted)
        index = built(base, metric=metric)
        handled.append(0)
        index.search(queries, 10)
    assert min(handled) > 0
    return index, np.array(handled)


@pytest.mark.parametrize(
    ("spoil", "metric", "seed"),
    [
        (with_a_wild_value, "l2", 0),
        (with_a_wild_value, "ip", 1),
        (with_a_long_row, "ip", 2),
        (with_mostly_copies, "l2", 3),
        (with_mostly_copies, "ip", 4),
    ],
)
def test_they_cost_at_most_twice_the_work_and_no_recall(spoil, metric, seed, monkeypatch):
    rng, base, queries = draw(seed)
    _, plain_work = work_of(base, queries, metric, monkeypatch)
    spoil(base, rng)
    index, work = work_of(base, queries, metric, monkeypatch)
    assert (work <= 2 * plain_work).all()
    assert recall(base, queries, index.search(queries, 10)[1], metric) >= 0.99


def test_an_outlier_is_found_by_a_query_near_it():
    rng, base, _ = draw(5, 3000)
    outliers = rng.choice(3000, 5, replace=False)
    base[outliers] = 1e4 * rng.normal(size=(5, 64))
    assert built(base).search(base[outliers] + 1, 1)[1][:, 0].tolist() == outliers.tolist()


@pytest.mark.parametrize("noise", [0, 0.01], ids=["copies", "near copies"])
@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_groups_of_copies_do_not_mislead_effort_for(metric, noise):
    rng, distinct, queries = draw(6, 2000)
    base = rng.permutation(np.repeat(distinct, 12, axis=0))
    base = unit(base + noise * rng.standard_normal(base.shape, np.float32))
    index, queries = built(base, metric=metric, recall=0.9), unit(queries)
    # Centroids sit on the groups, so new queries may well look foreign.
    with warnings.catch_warnings(action="ignore", category=RecallWarning):
        ids = index.search(queries, 10, index.effort_for(0.9))[1]
    assert recall(base, queries, ids, metric) > 0.87


@pytest.mark.parametrize("originals", [True, False])
def test_copies_come_back_in_the_order_of_their_ids(originals, tmp_path):
    rng, distinct, _ = draw(7, 1200)
    base = distinct[rng.integers(1200, size=6000)]
    index, queries = built(base, originals=originals, recall=0.5), base[:50]
    ids = index.search(queries, 40, 30)[1]
    for query, found in zip(queries, ids, strict=True):
        equal = np.flatnonzero((base == query).all(1))
        assert found[: len(equal)].tolist() == equal.tolist()
        assert len(set(found)) == 40
    index.save(tmp_path)
    assert_same(Index.load(tmp_path).search(queries, 40, 30), index.search(queries, 40, 30))
    if originals:
        assert (index.search(queries, 40, inf)[1] == exact_ids(base, queries, 40)).all()


@pytest.mark.parametrize("k", [300, 1000])
def test_effort_for_holds_at_a_large_k(k):
    _, base, queries = draw(k)
    index, queries = built(base, k=k, recall=0.9), queries[:100]
    assert 0.88 <= recall(base, queries, index.search(queries, k, index.effort_for(0.9))[1]) < 0.97
