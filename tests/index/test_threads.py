import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from math import inf

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from nearproof import Index
from nearproof.index import knn_graph
from nearproof.index.cpus import usable_cpus
from nearproof.index.workers import Workers, start_workers
from nearproof.progress import silent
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


@pytest.mark.parametrize(
    ("metric", "memory_bytes"), [("l2", None), ("ip", 96 << 20), ("cosine", 24 << 20)]
)
def test_the_saved_bytes_do_not_depend_on_our_threads_or_on_those_of_blas(
    tmp_path, metric, memory_bytes
):
    base, saved = clustered(26_000, 128), set()
    for threads in (1, 54):
        with threadpool_limits(min(threads, 3), "blas"):
            options = {"memory_bytes": memory_bytes, "threads": threads, "recall": 0.7}
            built(base, metric=metric, **options).save(tmp_path)
        saved.add((tmp_path / "index.nearproof").read_bytes())
    assert len(saved) == 1


def test_a_later_add_that_one_thread_has_room_for_is_not_refused_on_many():
    parts, queries = np.split(clustered(24_000, 128), [14_000]), clustered(50, 128, seed=1)
    one, many = (
        built(*parts, memory_bytes=64 << 20, threads=threads, recall=0.7).search(queries, 10)
        for threads in (1, 256)
    )
    assert_same(many, one)


def test_a_graph_in_little_memory_does_not_depend_on_the_threads():
    base = clustered(10_000, 32)
    one, many = (knn_graph(base, 10, memory_bytes=60 << 20, threads=n) for n in (1, 256))
    assert_same(many, one)


def test_of_several_bad_items_the_first_is_reported_even_if_it_fails_last():
    later_has_failed = threading.Event()

    def work(item):
        if item == 90:
            later_has_failed.set()
        if item in (10, 90) and later_has_failed.wait(30):
            raise ValueError(item)
        return -item

    workers = Workers("portable", 4, silent)
    assert workers.map(work, range(10)) == [-item for item in range(10)]
    with pytest.raises(ValueError, match="10"):
        workers.map(work, range(100))


def test_progress_rises_to_the_end_on_the_calling_thread():
    seen = []
    workers = Workers("portable", 4, lambda *told: seen.append((threading.get_ident(), *told)))
    workers.each_block((100_000, 1024), lambda _: time.sleep(0), "Work")
    assert seen == sorted(set(seen))
    assert {told[0] for told in seen} == {threading.get_ident()}
    assert seen[-1][1:] == ("Work", 100_000, 100_000)


V1 = "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "800000 100000"}, 8),
        ("0::/\n", {"cpu.max": "max 100000"}, 54),
        ("0::/\n", {"cpu.max": "9000000 100000"}, 54),
        ("0::/a/b\n", {"a/cpu.max": "125000 50000", "a/b/cpu.max": "800000 100000"}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 54),
        (V1, {"cpu/docker/cpu.cfs_quota_us": "4000", "cpu/docker/cpu.cfs_period_us": "1000"}, 4),
        (None, {}, 54),
    ],
)
def test_the_default_threads_keep_to_the_cpu_quota(monkeypatch, tmp_path, groups, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(54)), raising=False)
    texts = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == expected


def test_blas_stays_on_one_thread_until_the_last_of_two_builds_ends():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = (start_workers("portable", 1, silent) for _ in range(2))
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert blas_threads() == {1}
        assert blas_threads() == before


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


def test_a_search_releases_the_gil():
    index, queries = built(clustered(900, 64)), clustered(8000, 64, seed=1)
    go, interval = threading.Event(), sys.getswitchinterval()
    other = threading.Thread(target=go.wait)
    other.start()
    sys.setswitchinterval(1000)
    try:
        go.set()
        index.search(queries, 1)
        assert not other.is_alive()
    finally:
        sys.setswitchinterval(interval)
