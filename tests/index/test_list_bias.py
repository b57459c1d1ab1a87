"""Routing that ranks wide lists behind tight ones."""

import pickle

import numpy as np
import pytest

from nearproof.index import list_bias
from nearproof.index.workers import ALONE
from tests.index.reference import assert_exact, assert_same, built, recall

K, GOAL = 10, 0.8


def uneven_topics(rows, seed):
    """Some rows lie near their topic's centre, and others far out."""
    shared, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centres, waves = shared.normal(size=(4, 48)), shared.normal(size=(48, 96)) / 48**0.5
    latent = centres[rng.integers(4, size=rows)]
    latent += rng.lognormal(-0.5, 0.4, (rows, 1)) * rng.normal(size=(rows, 48))
    return np.cos(latent @ waves + shared.uniform(0, 6, 96)).astype(np.float32)


@pytest.fixture(scope="module")
def case():
    base, queries = uneven_topics(30_000, 1), uneven_topics(400, 2)
    plain = built(base, k=K, recall=GOAL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(list_bias, "FEWEST_ROWS", 0)
        return base, queries, plain, built(base, k=K, recall=GOAL)


def test_the_same_recall_takes_fewer_candidates(case):
    base, queries, *indexes = case
    scanned = []
    for index in indexes:
        effort = index.effort_for(GOAL)
        assert recall(base, queries, index.search(queries, K, effort)[1]) > GOAL - 0.04
        scanned.append(index.profile(queries, K, effort).scanned)
    assert scanned[1] < 0.92 * scanned[0]


def test_the_bias_is_no_part_of_an_estimated_distance(case, monkeypatch):
    base, queries = case[:2]
    monkeypatch.setattr(list_bias, "FEWEST_ROWS", 0)
    index = built(base, k=K, recall=GOAL, originals=False)
    assert index._ready().built.codes.routing.list_bias.any()
    distances, ids = index.search(queries, K, index.effort_for(0.7))
    true = np.linalg.norm(base[ids] - queries[:, None], axis=2)
    assert np.abs(distances / true - 1).mean() < 0.03


def test_the_bias_is_stored_and_does_not_hide_a_later_row(case):
    base, queries, _, index = case
    twin = pickle.loads(pickle.dumps(index))
    assert_same(twin.search(queries, K, 3), index.search(queries, K, 3))
    twin.add(queries[:50])
    assert (twin.search(queries[:50], 1)[1][:, 0] == len(base) + np.arange(50)).mean() > 0.9
    assert_exact(np.concatenate([base, queries[:50]]), queries, twin.search(queries, K, np.inf))


def test_rows_that_are_hidden_for_tuning_do_not_widen_their_lists(case):
    lists = case[2]._ready().built.codes.lists.copy()
    whole, half = lists.squared_spreads(), lists.hiding(np.arange(15_000), ALONE).squared_spreads()
    assert np.median(half / whole) == pytest.approx(1, abs=0.05)
