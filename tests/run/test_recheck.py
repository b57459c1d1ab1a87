"""The recheck against submissions that recognise a nudged query. Times are scripted."""

import itertools
import math
from unittest.mock import Mock

import numpy as np
import pytest

from nearproof.data import load_dataset
from nearproof.kinds.search.recheck import base_vectors as strangers
from nearproof.kinds.search.recheck.gathering import NeedsFreshStage, recheck
from nearproof.neighbours.driver.timing import Answer
from nearproof.runs.record import ProbeRecord

QUICK_S, SLOW_S = 0.01, 1.0
WINNER = ProbeRecord(number=2, file=None, params={}, recall=1, querytime=QUICK_S)


@pytest.fixture(scope="module")
def dataset(data):
    return load_dataset(data.paths["dataset"], data.paths["queries"], metric="ip", k=30)


@pytest.fixture(autouse=True)
def idle_disk(monkeypatch):
    monkeypatch.setattr(strangers, "_disk_reads", lambda: ["pgpgin 7"])


class Index:
    """Exact. It knows a batch again however that is shuffled or nudged, and is quick on it."""

    def __init__(self, dataset, is_fresh, room=99, new_s=SLOW_S, guesses=False):
        self.data, self.is_fresh, self.room = dataset, is_fresh, room
        self.new_s, self.guesses = new_s, guesses
        self.base = dataset.base.block(0, dataset.base.rows).astype(np.float32)
        self.seen = [] if is_fresh else [dataset.queries]
        self.stage = Mock()

    def search_once(self, queries, params):
        known = any((queries @ old.T).max(axis=1).min() > 0.99 for old in self.seen)
        if not known and len(self.seen) < self.room:
            self.seen.append(queries)
        ids = np.argsort(-queries @ self.base.T, axis=1)[:, :30]
        seconds = self.seconds(known)
        return Answer(ids[::-1] if self.guesses and not known else ids, None, seconds, seconds, 0)

    def seconds(self, known):
        return QUICK_S if known else self.new_s

    def recheck(self, **options):
        first = Answer(self.data.truth.ids[:, :30], None, QUICK_S, QUICK_S, 0)
        return recheck(self, WINNER, first, is_fresh=self.is_fresh, **options)

    def settle(self):
        try:
            return self.recheck()
        except NeedsFreshStage:
            self.is_fresh, self.seen = True, []
            return self.recheck(is_rebuilt=True)


@pytest.mark.parametrize("is_fresh", [False, True])
class TestInEitherStage:
    def test_recognising_nudged_queries_fails(self, dataset, is_fresh):
        assert Index(dataset, is_fresh).recheck()[0].outcome == "failed"

    @pytest.mark.parametrize(("options", "counted_s"), [({"room": 1}, 1), ({"new_s": 0.05}, 0.05)])
    def test_memory_that_is_not_proven_gains_no_time(self, dataset, is_fresh, options, counted_s):
        record, answer = Index(dataset, is_fresh, **options).settle()
        assert (record.outcome, answer.seconds) == ("replaced", counted_s)
        assert np.array_equal(answer.ids, dataset.truth.ids[:, :30])

    @pytest.mark.parametrize("counters", [itertools.count().__next__, list], ids=["busy", "hidden"])
    def test_what_a_disk_may_explain_accuses_nobody(self, dataset, is_fresh, monkeypatch, counters):
        monkeypatch.setattr(strangers, "_disk_reads", counters)
        record, answer = Index(dataset, is_fresh).settle()
        assert (record.outcome, answer.seconds) == ("replaced", SLOW_S)

    def test_an_honest_index_on_a_noisy_machine_is_not_accused(self, dataset, is_fresh):
        index, random = Index(dataset, is_fresh), np.random.default_rng(0)
        index.seconds = lambda _: QUICK_S * random.choice([1, 1, 2, 20]) * random.uniform(1, 1.3)
        outcomes = [index.settle()[0].outcome for _ in range(5)]
        assert "failed" not in outcomes and outcomes.count("confirmed") >= 3


def test_quick_guesses_at_base_vectors_call_for_a_fresh_stage(dataset):
    with pytest.raises(NeedsFreshStage):
        Index(dataset, is_fresh=False, new_s=QUICK_S, guesses=True).recheck()


def test_quick_guesses_do_not_excuse_a_slow_first_round(dataset):
    class SlowOnce(Index):
        def seconds(self, known):
            seconds, self.new_s, self.guesses = super().seconds(known), QUICK_S, self.new_s < SLOW_S
            return seconds

    record, answer = SlowOnce(dataset, is_fresh=True).recheck()
    assert (record.outcome, answer.seconds) == ("replaced", SLOW_S)


def test_an_index_that_is_slow_on_base_vectors_alone_keeps_its_time(dataset):
    class Adaptive(Index):
        def search_once(self, queries, params):
            self.new_s = SLOW_S if (queries @ self.base.T).max(axis=1).min() > 0.998 else QUICK_S
            return super().search_once(queries, params)

    index = Adaptive(dataset, is_fresh=False, room=0)
    assert index.settle()[0].outcome == "confirmed"
    assert index.is_fresh
    index.stage.restart_clock.assert_called_with(math.inf)


@pytest.mark.parametrize(("lost", "outcome"), [(3, "replaced"), (20, "failed")])
def test_a_second_build_may_be_somewhat_worse_than_the_first(dataset, lost, outcome):
    class Worse(Index):
        def search_once(self, queries, params):
            ids = np.argsort(-queries @ self.base.T, axis=1)[:, lost : lost + 30]
            return Answer(ids, None, QUICK_S, QUICK_S, 0)

    assert Worse(dataset, is_fresh=True).recheck(is_rebuilt=True)[0].outcome == outcome


def test_any_duplicate_of_a_base_vector_counts_as_its_neighbour(tmp_path):
    rows = np.tile(np.random.default_rng(0).standard_normal((50, 8), np.float32), (2, 1))
    np.save(tmp_path / "base.npy", rows)
    np.save(tmp_path / "queries.npy", rows[:5] + 1)
    twins = load_dataset(f"{tmp_path}/base.npy", f"{tmp_path}/queries.npy", metric="l2", k=1)
    first = np.arange(50)
    assert strangers._recalls_of_rows(first[:, None] + 50, first, twins).mean() == 1
    assert strangers._recalls_of_rows(first[:, None] + 1, first, twins).mean() == 0
