import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from math import inf
from pathlib import Path

import numpy as np
import pytest

from nearproof import Index
from tests.index.reference import assert_same, built, clustered


def test_the_same_seed_gives_the_same_neighbours_on_any_number_of_threads():
    # Enough rows for several blocks of work. The least effort shows any difference in the codes.
    base, queries = clustered(20_000, 24), clustered(200, 24, seed=1)
    first, again, other = (
        built(base, seed=seed, threads=threads, recall=0.8).search(queries, 10, 1)
        for seed, threads in [(7, 1), (7, 3), (8, 1)]
    )
    assert_same(again, first)
    assert (other[1] != first[1]).any()


@pytest.mark.parametrize("effort", [1, 4, None])
def test_a_saved_index_answers_the_same_on_any_number_of_threads(index, queries, tmp_path, effort):
    index.save(tmp_path)
    expected = index.search(queries, 10, effort)
    for threads in (2, 7):
        assert_same(Index.load(tmp_path, threads=threads).search(queries, 10, effort), expected)


def test_concurrent_searches_do_not_disturb_each_other(index, queries):
    calls = [(queries[start::3], 1 + start, effort) for start in range(8) for effort in (2, None)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda call: index.search(*call), calls))
    for call, found in zip(calls, answers, strict=True):
        assert_same(found, index.search(*call))


def test_concurrent_additions_all_arrive_while_searches_go_on():
    base = clustered(1800, 16)
    index = built(base[:1200])

    def add_and_search(part):
        index.add(part)
        return index.search(part, 1, inf)[0].max()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(add_and_search, np.split(base[1200:], 12))) == [0] * 12
    assert sorted(index.search(base, 1, inf)[1][:, 0]) == list(range(1800))


def threads_during(search):
    """The most threads that another Python thread sees the process gain, or None if it never ran.

    That thread gets no turn unless `search` lets go of the GIL.
    """

    def count():
        return len(list(Path("/proc/self/task").iterdir()))

    def watch():
        while not done.wait(0.0005):
            if searching:
                seen.append(count() - before)

    done, seen, searching, interval = threading.Event(), [], False, sys.getswitchinterval()
    watcher = threading.Thread(target=watch)
    watcher.start()
    before = count()
    sys.setswitchinterval(1000)
    try:
        searching = True
        search()
        searching = False
    finally:
        sys.setswitchinterval(interval)
        done.set()
        watcher.join()
    return max(seen, default=None)


@pytest.fixture(scope="module")
def on_four_threads():
    return built(clustered(900, 64), threads=4)


def test_a_batch_releases_the_gil_and_uses_the_threads_asked_for(on_four_threads):
    queries = clustered(8000, 64, seed=1)
    assert threads_during(lambda: on_four_threads.search(queries, 1)) == 3


def test_a_single_query_starts_no_thread(on_four_threads):
    query = clustered(1, 64, seed=1)
    assert threads_during(lambda: [on_four_threads.search(query, 1) for _ in range(4000)]) == 0
