"""The recheck against submissions that recognise a nudged query. Times are scripted."""

import itertools

import numpy as np
import pytest

from nearproof.data import load_dataset
from nearproof.run import strangers
from nearproof.run.recheck import NeedsFreshStage, recheck
from nearproof.run.record import ProbeRecord
from nearproof.run.timing import Answer

QUICK_S, SLOW_S = 0.01, 1.0
WINNER = ProbeRecord(number=2, file=None, params={}, recall=1, querytime=QUICK_S)


@pytest.fixture(scope="module")
def dataset(data):
    return load_dataset(data.paths["dataset"], data.paths["queries"], metric="ip", k=30)


@pytest.fixture(autouse=True)
def idle_disk(monkeypatch):
    monkeypatch.setattr(strangers, "_disk_reads", list)


class Index:
    """Exact. It knows a batch again however that is shuffled or nudged, and is quick on it."""

    def __init__(self, dataset, is_fresh, room=99, new_s=SLOW_S, guesses=False):
        self.data, self.is_fresh, self.room = dataset, is_fresh, room
        self.new_s, self.guesses = new_s, guesses
        self.base = dataset.base.block(0, dataset.base.rows).astype(np.float32)
        self.seen = [] if is_fresh else [dataset.queries]

    def search_once(self, queries, params):
        known = any((queries @ old.T).max(axis=1).min() > 0.99 for old in self.seen)
        if not known and len(self.seen) < self.room:
            self.seen.append(queries)
        ids = np.argsort(-queries @ self.base.T, axis=1)[:, :30]
        seconds = self.seconds(known)
        return Answer(ids[::-1] if self.guesses and not known else ids, None, seconds, seconds, 0)

    def seconds(self, known):
        return QUICK_S if known else self.new_s

    def recheck(self):
        first = Answer(self.data.truth.ids[:, :30], None, QUICK_S, QUICK_S, 0)
        return recheck(self, WINNER, first, is_fresh=self.is_fresh)


@pytest.mark.parametrize("is_fresh", [False, True])
class TestInEitherStage:
    def test_recognising_nudged_queries_fails(self, dataset, is_fresh):
        assert Index(dataset, is_fresh).recheck()[0].outcome == "failed"

    @pytest.mark.parametrize(("options", "counted_s"), [({"room": 1}, 1), ({"new_s": 0.05}, 0.05)])
    def test_memory_that_is_not_proven_gains_no_time(self, dataset, is_fresh, options, counted_s):
        record, answer = Index(dataset, is_fresh, **options).recheck()
        assert (record.outcome, answer.seconds) == ("replaced", counted_s)
        assert np.array_equal(answer.ids, dataset.truth.ids[:, :30])

    def test_what_a_cold_disk_may_explain_accuses_nobody(self, dataset, is_fresh, monkeypatch):
        monkeypatch.setattr(strangers, "_disk_reads", itertools.count().__next__)
        record, answer = Index(dataset, is_fresh).recheck()
        assert (record.outcome, answer.seconds) == ("replaced", SLOW_S)

    def test_an_honest_index_on_a_noisy_machine_is_not_accused(self, dataset, is_fresh):
        index, random = Index(dataset, is_fresh), np.random.default_rng(0)
        index.seconds = lambda _: QUICK_S * random.choice([1, 1, 2, 20]) * random.uniform(1, 1.3)
        outcomes = [index.recheck()[0].outcome for _ in range(5)]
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
