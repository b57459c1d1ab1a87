"""Queries that are nothing like the rows."""

import warnings
from functools import cache

import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from nearproof.index import RecallWarning
from tests.index.reference import (
    assert_exact,
    built,
    keys_and_queries,
    pictures_and_captions,
    recall,
    topics,
)


@pytest.fixture(autouse=True)
def _warnings_are_errors(request):
    if not request.node.get_closest_marker("filterwarnings"):
        warnings.simplefilter("error")


ROWS, K = 12_000, 30

KINDS = {
    "attention": lambda rng: (*keys_and_queries(rng, ROWS, 600, sinks=0), "ip"),
    "attention with sinks": lambda rng: (*keys_and_queries(rng, ROWS, 600, sinks=500), "ip"),
    "two modalities": lambda rng: (*pictures_and_captions(rng, ROWS, 600), "ip"),
    "another topic": lambda rng: (topics(rng, ROWS, 96), topics(rng, 600, 96), "l2"),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


@cache
def case(kind, seed=0):
    """The index, which no test may change, its rows, 300 queries to tune on and 300 others."""
    base, queries, metric = KINDS[kind](np.random.default_rng(seed))
    return built(base, metric=metric, k=K, recall=0.9), base, *np.split(queries, 2)


@pytest.mark.filterwarnings("ignore::nearproof.index.RecallWarning")
@pytest.mark.parametrize("seed", [0, 1])
def test_a_few_short_keys_that_win_every_product_are_found_in_a_few_lists(seed):
    index, base, _, queries = case("attention with sinks", seed)
    effort = 3 * index.effort_for(0.9)  # it is not tuned for such queries
    assert recall(base, queries, index.search(queries, K, effort)[1], "ip") >= 0.85
    assert index.profile(queries, K, effort).scanned < 0.1 * ROWS * len(queries)


@every_kind
def test_the_default_effort_keeps_its_recall_by_spending_more(kind):
    index, base, _, queries = case(kind)
    assert recall(base, queries, index.search(queries, K)[1], index.metric) >= 0.9


@pytest.mark.parametrize("kind", ["attention", "attention with sinks", "two modalities"])
def test_a_single_query_far_from_all_rows_gets_more_effort_too(kind):
    index, base, _, queries = case(kind)
    ids = np.array([index.search(query, K)[1] for query in queries[:10]])
    assert recall(base, queries[:10], ids, index.metric) >= 0.9


@every_kind
def test_a_given_effort_warns_of_foreign_queries_but_not_of_usual_ones(kind):
    index, base, _, queries = case(kind)
    with pytest.warns(RecallWarning, match=r"index\.tune") as caught:
        index.search(queries, K, index.effort_for(0.8))
    assert caught[0].filename == __file__
    index.search(base[:300], K, index.effort_for(0.8))


@every_kind
def test_once_tuned_the_efforts_hold_for_other_such_queries(kind, tmp_path):
    untuned, base, sample, queries = case(kind)
    untuned.save(tmp_path)
    index = Index.load(tmp_path)
    index.tune(sample)
    index.save(tmp_path)
    index = Index.load(tmp_path)
    for wanted in (0.8, 0.9):
        effort = index.effort_for(wanted)
        assert recall(base, queries, index.search(queries, K, effort)[1], index.metric) >= wanted
        assert index.profile(queries, K, effort).visits > 0, "it fell back on exact search"


@pytest.mark.filterwarnings("ignore::nearproof.index.RecallWarning")
@every_kind
def test_more_effort_finds_more_and_ends_in_exact_search(kind):
    index, base, _, queries = case(kind)
    queries = queries[:100]
    found = [index.search(queries, K, 4**power) for power in range(7)]
    recalls = [recall(base, queries, ids, index.metric) for _, ids in found]
    assert min(np.diff(recalls)) > -0.01
    assert_exact(base, queries, found[-1], index.metric)


def test_tuning_outlasts_the_next_training():
    base, queries = pictures_and_captions(np.random.default_rng(1), 6000, 600)
    index = built(base[:2500], metric="ip", recall=0.8)
    index.tune(queries[:300])
    index.add(base[2500:])
    ids = index.search(queries[300:], 10, index.effort_for(0.8))[1]
    assert recall(base, queries[300:], ids, "ip") >= 0.8


def test_an_index_without_originals_can_be_tuned():
    base, queries = pictures_and_captions(np.random.default_rng(2), 6000, 600)
    index = built(base, metric="ip", recall=0.5, originals=False)
    index.tune(queries[:300])
    efforts = {wanted: index.effort_for(wanted) for wanted in (0.5, 0.7)}
    for wanted, effort in efforts.items():
        ids = index.search(queries[300:], 10, effort)[1]
        assert recall(base, queries[300:], ids, "ip") >= wanted
    index.tune(queries[:300])
    assert index.effort_for(0.7) == pytest.approx(efforts[0.7]), "it was discounted twice"


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        (np.ones((3, 96)), "at least 20 sample queries"),
        (np.ones((50, 95)), r"sample queries have shape \(50, 95\)"),
        (np.full((50, 96), np.nan), "Row 0 of the sample queries"),
    ],
)
def test_a_bad_sample_is_named(sample, cause):
    with pytest.raises(InputError, match=cause):
        case("attention")[0].tune(sample)
