import hashlib
import time

import pytest

from benchmarks.phases import Phase, timeline_of
from nearproof.index.workers import Workers
from nearproof.progress import silent


@pytest.mark.parametrize(
    ("threads", "pieces", "longest"),
    [(2, [1, 1, 1, 1], 2), (2, [1, 1, 1], 2), (2, [5, 1, 1, 1], 5), (2, [3, 3, 1, 1], 5)],
)
def test_a_thread_that_has_finished_helps_the_others(threads, pieces, longest):
    assert Phase(threads, pieces).longest_s() == longest


def spin(seconds, step):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        step()


def without_gil(data=bytes(1 << 18)):
    hashlib.sha256(data)


def with_gil():
    sum(range(10_000))


@pytest.mark.parametrize(
    ("pieces", "step", "least_s", "most_s"),
    [(16, without_gil, 0.14, 0.22), (2, without_gil, 0.26, 0.34), (16, with_gil, 0.35, 0.6)],
    ids=["shared by eight", "too few pieces", "under the GIL"],
)
def test_the_critical_path_of_known_cpu_times(pieces, step, least_s, most_s):
    def job():
        spin(0.1, step)
        Workers("portable", 8, silent).map(lambda _: spin(0.32 / pieces, step), range(pieces))

    timeline = timeline_of(job)
    assert timeline.work_s == pytest.approx(0.42, abs=0.06)
    assert least_s <= timeline.critical_s <= most_s
