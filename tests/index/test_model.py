"""Random sequences of calls, held against a dictionary and exact search."""

import copy
import pickle
from math import inf

import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from nearproof.index import upkeep
from tests.index.reference import assert_true_distances, recall, scores, unit

pytestmark = pytest.mark.filterwarnings("ignore::nearproof.index.RecallWarning")
K = 8


class Model:
    """Small whole numbers make many ties, and a fifth of the rows repeat one of a few."""

    def __init__(self, seed, metric, dim, folder, **options):
        self.rng, self.metric, self.folder = np.random.default_rng(seed), metric, folder
        self.index = Index(dim, metric, threads=1, recall=0.95, **options)
        self.is_exact, self.rows, self.next_id = options.get("originals", True), {}, 0
        self.centres = self.rng.integers(-9, 10, (12, dim))
        self.repeated = self.centres[:4] + 1
        self.recalls, self.filtered_recalls = [], []
        self.tags, self.tag_rng = {}, np.random.default_rng(seed)

    def drawn(self, count):
        rng = self.rng
        self.centres[rng.integers(12)] = rng.integers(-9, 10, self.index.dim)
        rows = self.centres[rng.integers(12, size=count)]
        rows = rows + rng.integers(-4, 5, rows.shape)
        repeats = rng.random(count) < 0.2
        rows[repeats] = self.repeated[rng.integers(4, size=repeats.sum())]
        return rows.astype(np.float32)

    def count(self):
        return int(self.rng.choice([1, 30, 150, 600]))

    def held(self, count):
        return self.rng.permutation(np.fromiter(self.rows, np.int64))[:count]

    def put(self, rows, ids, given=True):
        counts = self.tag_rng.integers(5, size=len(ids)) * (self.tag_rng.random() < 0.8)
        tags = [self.tag_rng.geometric(0.3, count) for count in counts]
        self.index.add(rows, ids if given else None, tags)
        self.tags |= dict(zip(ids.tolist(), map(set, tags), strict=True))
        self.rows |= dict(zip(ids.tolist(), rows, strict=True))
        self.next_id = max(self.next_id, int(ids.max()) + 1)

    def add(self, count=None):
        count = count or self.count()
        self.put(self.drawn(count), self.next_id + np.arange(count), given=False)

    def add_or_replace(self, count=None):
        count = count or self.count()
        ids = np.union1d(self.held(count // 2), self.rng.integers(2**40, size=count))
        self.put(self.drawn(len(ids)), self.rng.permutation(ids))

    def remove(self, count=None):
        ids = self.held(count or self.count())
        self.index.remove(ids)
        for gone in ids.tolist():
            del self.rows[gone]

    def be_refused(self):
        rows, ids = self.drawn(5), self.held(5)
        rows[-1, 0] = np.nan
        with pytest.raises(InputError, match="Row 4 of the vectors"):
            self.index.add(rows, np.append(ids, self.next_id + np.arange(5))[:5], [[1]] * 5)
        with pytest.raises(InputError, match=f"no vector with the id {self.next_id}"):
            self.index.remove([*ids, self.next_id])

    def reopen(self):
        way = self.rng.integers(4)
        if way < 2:
            self.index.save(self.folder)
            self.index = Index.load(self.folder, threads=1, mmap=bool(way))
        elif way == 2:
            self.index = pickle.loads(pickle.dumps(self.index))
        else:
            former, self.index = self.index, copy.copy(self.index)
            former.remove(self.held(40))
            former.add(self.drawn(3), tags=[[1, 2]] * 3)

    def check(self):
        index, ids = self.index, np.array(sorted(self.rows), np.int64)
        assert len(index) == len(ids) and np.array_equal(index.ids, ids)
        near = [self.rows[each] + self.rng.integers(-3, 4, index.dim) for each in self.held(12)]
        queries = np.vstack([*near, self.repeated]).astype(np.float32)
        everything = index.search(queries[0], len(ids) + 2, inf)[1]
        assert sorted(everything) == [-1, -1, *ids]
        if len(ids) < K:
            return
        base, found = np.array([self.rows[each] for each in ids.tolist()]), index.search(queries, K)
        assert np.isin(found[1], ids).all()
        rows = np.searchsorted(ids, found[1])
        if self.metric == "cosine":
            base, queries = unit(base), unit(queries)
        self.recalls.append(recall(base, queries, rows, "l2" if self.metric == "l2" else "ip"))
        self.check_filters(ids, base, queries[:4])
        if not self.is_exact or self.metric == "cosine":
            return
        assert np.array_equal(index.vectors(ids), base)
        assert_true_distances(base, queries, (found[0], rows), self.metric)
        assert (np.diff(found[1])[np.diff(found[0]) == 0] > 0).all()
        best = np.argsort(scores(base, queries, self.metric), axis=1, kind="stable")[:, :K]
        assert np.array_equal(index.search(queries, K, inf)[1], ids[best])
        if self.metric == "l2":  # a repeated row's copies are nearest, and many
            assert np.array_equal(found[1][-4:, 0], ids[best[-4:, 0]])

    def check_filters(self, ids, base, queries):
        names = set(self.tag_rng.geometric(0.3, self.tag_rng.integers(1, 3)).tolist())
        allowed = ids[self.tag_rng.random(len(ids)) < 0.6] if self.tag_rng.random() < 0.4 else None
        matches = np.array([names <= self.tags[each] for each in ids.tolist()])
        matches &= allowed is None or np.isin(ids, allowed)
        own, count = ids[matches], min(matches.sum(), K)
        every = self.index.search(queries[0], len(own) + 1, tags=names, allowed=allowed)[1]
        assert sorted(every) == [-1, *own]
        found = self.index.search(queries, K, tags=[names] * len(queries), allowed=allowed)[1]
        assert np.isin(found[:, :count], own).all() and (found[:, count:] == -1).all()
        if count:
            rows, metric = (
                np.searchsorted(own, found[:, :count]),
                self.metric.replace("cosine", "ip"),
            )
            self.filtered_recalls.append(recall(base[matches], queries, rows, metric))


@pytest.mark.parametrize(
    ("seed", "metric", "dim", "options", "least_recall"),
    [
        (0, "l2", 12, {}, 0.97),
        (1, "ip", 24, {}, 0.95),
        (2, "cosine", 100, {}, 0.95),
        (3, "l2", 80, {"originals": False}, 0.6),
    ],
)
def test_the_index_agrees_with_a_dictionary(
    seed, metric, dim, options, least_recall, tmp_path, monkeypatch
):
    monkeypatch.setattr(upkeep, "SMALL_ROWS", 1200)  # so that successors take over too
    model = Model(seed, metric, dim, tmp_path, **options)
    model.add_or_replace(3000) if seed % 2 else model.add(1)
    growing = [model.add, model.add_or_replace] * 2 + [model.remove]
    shrinking = [model.remove] * 4 + [model.add_or_replace]
    for calls in [growing] * 32 + [shrinking] * 22:
        model.rng.choice([*calls, model.reopen, model.be_refused])()
        model.check()
    for call in (lambda: model.remove(10**6), model.reopen, model.add, model.add_or_replace):
        call()
        model.check()
    assert min(np.mean(model.recalls), np.mean(model.filtered_recalls)) >= least_recall
