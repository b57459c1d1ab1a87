"""An index that keeps changing stays like a new one, and never stops to train on all its rows."""

import signal
import threading
from math import inf

import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from nearproof.index import building, upkeep
from tests.index.reference import built, clustered, recall, topics

pytestmark = pytest.mark.filterwarnings("ignore::nearproof.index.RecallWarning")
SMALL_ROWS = 1500


@pytest.fixture
def trained_rows(monkeypatch):
    """The size of each whole build, where an index is small only up to SMALL_ROWS."""

    def build(rows, *others):
        sizes.append(len(rows))
        return whole(rows, *others)

    whole, sizes = building.build, []
    monkeypatch.setattr(building, "build", build)
    monkeypatch.setattr(upkeep, "SMALL_ROWS", SMALL_ROWS)
    return sizes


def assert_like_a_new_one(index, base, queries, most_work):
    new = built(base, metric=index.metric, recall=0.95)
    ids, work = index.ids, []
    for each, names in [(index, ids), (new, np.arange(len(base)))]:
        effort = each.effort_for(0.9)
        rows = np.searchsorted(names, each.search(queries, 10, effort)[1])
        assert 0.87 < recall(base, queries, rows, index.metric) < 0.96
        profile = each.profile(queries, 10, effort)
        work.append(profile.scan_products + 2000 * (profile.shortlisted + profile.measured))
    rows = np.searchsorted(ids, index.search(queries, 10)[1])
    assert recall(base, queries, rows, index.metric) >= 0.95
    assert work[0] <= most_work * work[1]
    assert index.nbytes <= 1.5 * new.nbytes


def test_a_stream_grows_from_one_row_of_one_cluster(trained_rows):
    queries, base = np.split(topics(np.random.default_rng(0), 12_300, 32), [300])
    base = base[np.argsort(base[:, 0])]
    index = built(*np.split(base, [1, 2, 3, *range(50, 12_000, 400)]), recall=0.95)
    assert max(trained_rows) <= 2 * SMALL_ROWS
    assert_like_a_new_one(index, base, queries, most_work=1.5)


def test_the_axes_follow_a_window_over_ever_new_topics(trained_rows):
    rng = np.random.default_rng(1)
    parts = [topics(rng, 5500, 160, 40) for _ in range(2)]
    base = np.concatenate([part[500:] for part in parts])
    index = built(base[:4000], recall=0.95)
    for first in range(4000, len(base), 200):
        index.add(base[first : first + 200])
        index.remove(range(first - 4000, first - 3800))
    assert trained_rows == [4000]
    assert_like_a_new_one(index, base[-4000:], parts[-1][:500], most_work=1.5)


def test_a_small_topic_that_varies_outside_the_head_is_found_among_other_new_rows():
    rng = np.random.default_rng(2)
    axes = np.linalg.qr(rng.normal(size=(128, 128)))[0]
    old = topics(rng, 9000, 24) @ axes[:24] + 0.03 * rng.normal(size=(9000, 128))
    queries, new = np.split(old[0] + 0.5 * rng.normal(size=(200, 24)) @ axes[100:124], [50])
    more = rng.permutation(np.vstack([old[7000:], new]))
    index = built(*(rows.astype(np.float32) for rows in (old[:7000], more)), recall=0.98)
    ids = index.search(queries, 10)[1]
    assert recall(np.vstack([old[:7000], more]), queries, ids) >= 0.97


def test_an_index_that_empties_gives_back_its_lists_and_its_memory(trained_rows):
    base, queries = clustered(12_000, 32), clustered(300, 32, seed=1)
    index = built(base, recall=0.95)
    for ids in np.split(np.arange(9500), 19):
        index.remove(ids)
    assert trained_rows == [12_000]
    assert_like_a_new_one(index, base[9500:], queries, most_work=1.5)


def test_copies_that_come_later_are_coded_once(trained_rows):
    base = clustered(4000, 32)
    index = built(base, recall=0.9)
    scanned = index.profile(base[7:8], 10, 2).scanned
    for ids in np.split(np.arange(7000, 4000, -1), 10):
        index.add(np.tile(base[7], (300, 1)), ids)
    assert trained_rows == [4000]
    assert index.profile(base[7:8], 10, 2).scanned < scanned + 600
    assert index.search(base[7], 4, 2)[1].tolist() == [7, 4001, 4002, 4003]


def test_a_search_sees_all_of_a_change_or_none():
    """The ids from 10,000 on are replaced together, by vectors that tell which call made them."""

    def search():
        while not done.is_set():
            distances, ids = index.search(np.full(16, 50), 20, 3)
            seen.add((len(set(distances.round(3))), *sorted(ids)))

    base, done, seen = clustered(2500, 16), threading.Event(), set()
    index, marked = built(base, recall=0.8), 10_000 + np.arange(20)
    index.add(50 + np.eye(16)[np.arange(20) % 16], marked)
    threads = [threading.Thread(target=search) for _ in range(2)]
    [thread.start() for thread in threads]
    try:
        for turn in range(2, 25):
            index.add(50 + turn / 10 * np.eye(16)[np.arange(20) % 16], marked)
            index.remove(range(20 * turn, 20 * turn + 20))
    finally:
        done.set()
        [thread.join() for thread in threads]
    assert seen == {(1, *marked)}


def test_an_interrupt_at_any_moment_leaves_a_whole_index(tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    rng, base = np.random.default_rng(0), clustered(4500, 16)
    index, interrupts = built(base[:1500], recall=0.8), 0
    former = signal.signal(signal.SIGALRM, interrupt)
    try:
        for ids in np.split(np.arange(1500, 4500), 100):
            for call, arguments in [(index.add, (base[ids], ids)), (index.remove, (ids - 1500,))]:
                before = len(index)
                try:
                    signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 6e-4))
                    call(*arguments)
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:
                    interrupts += 1
                if len(index) == before:
                    call(*arguments)
    finally:
        signal.signal(signal.SIGALRM, former)
    assert interrupts > 10
    index.save(tmp_path)
    loaded, ids = Index.load(tmp_path), np.arange(3000, 4500)
    loaded.remove(3000)
    assert (index.vectors(ids) == base[ids]).all()
    assert (loaded.search(base[3001:], 1)[1][:, 0] == ids[1:]).mean() > 0.99


def test_a_child_that_is_forked_beside_other_threads_can_change_its_index(in_new_process):
    statuses = in_new_process(
        """
        import os, signal, threading, time
        from tests.index.reference import built, clustered

        base = clustered(600, 16)
        index = built(base)

        def forever(call, *arguments):
            while True:
                call(*arguments)

        for work in [(index.search, base, 5), (index.add, base[:20], range(20))]:
            threading.Thread(target=forever, args=work, daemon=True).start()
        for _ in range(5):
            time.sleep(0.01)
            if not (child := os.fork()):
                signal.alarm(20)
                index.remove(7)
                os._exit(int(list(index.search(base[6:9], 1)[1][::2, 0]) != [6, 8]))
            print(os.waitpid(child, 0)[1])
        """
    )
    assert statuses == [0] * 5


def test_a_replacement_that_memory_has_no_room_for_removes_nothing():
    base = clustered(3000, 64)
    index = built(base, memory_bytes=14 << 20, recall=0.8)
    with pytest.raises(InputError, match="memory_bytes"):
        index.add(np.tile(base, (10, 1)) + 1, np.arange(30_000))
    assert (index.search(base[:50], 1, inf)[1][:, 0] == np.arange(50)).all()
