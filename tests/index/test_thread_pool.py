"""The threads that outlast a call. Each test has a process of its own, whose pool starts empty."""

import os
from textwrap import dedent

import pytest

START = """
    import os, resource, signal, threading, time
    import numpy as np
    from nearproof import Index

    signal.alarm(60)
    rows = np.random.default_rng(0).random((900, 16), np.float32)
    index = Index(16, threads=1)
    index.add(rows)
    expected = index.search(rows, 3)[1]
    before = set(os.listdir("/proc/self/task"))

    def search(threads):
        index.threads = threads
        assert (index.search(rows, 3)[1] == expected).all()

    def helpers():
        return {int(task) for task in set(os.listdir("/proc/self/task")) - before}

    def soon(holds):
        while not holds():
            time.sleep(0.002)

    def search_for_ever():
        while True:
            search(4)
"""


@pytest.fixture
def check(in_new_process):
    return lambda script: in_new_process(dedent(START) + dedent(script))


def test_the_threads_start_once_when_a_batch_needs_them_and_sleep_between_calls(check):
    check("""
        index.threads = 4
        index.search(rows[0], 3)
        assert not helpers()
        search(4)
        first = helpers()
        assert len(first) == 3
        for threads in (4, 2, 4):
            search(threads)
        assert helpers() == first

        def is_asleep(task):
            return open(f"/proc/self/task/{task}/stat").read().rsplit(") ")[-1][0] == "S"

        soon(lambda: all(map(is_asleep, first)))
    """)


def test_a_child_searches_on_threads_of_its_own_even_if_it_was_forked_during_a_search(check):
    check("""
        def fork_and_search():
            if not (child := os.fork()):
                signal.alarm(30)
                search(4)
                os._exit(len(os.listdir("/proc/self/task")))
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4

        search(4)
        fork_and_search()
        search(4)
        threading.Thread(target=search_for_ever, daemon=True).start()
        for _ in range(10):
            fork_and_search()
    """)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_the_threads_follow_the_callers_affinity(check):
    check("""
        search(4)
        for cpu in sorted(os.sched_getaffinity(0))[:2]:
            os.sched_setaffinity(0, {cpu})
            search(4)
            assert [os.sched_getaffinity(task) for task in helpers()] == [{cpu}] * 3
    """)


def test_at_the_process_limit_a_search_makes_do_and_then_frees_its_threads(check):
    check("""
        search(3)
        if os.getuid() == 0:  # who has no such limit
            os.setuid(65534)
        resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
        search(8)
        soon(lambda: not helpers())
    """)


def test_many_callers_at_once_leave_few_threads_behind(check):
    check("""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(12) as pool:
            list(pool.map(search, [4] * 120))
        soon(lambda: len(helpers()) < os.cpu_count() + 3)
    """)


def test_the_interpreter_ends_while_daemon_threads_search_and_build(check):
    check("""
        def build_for_ever():
            while True:
                Index(16, threads=4).add(np.random.default_rng(0).random((30_000, 16)))

        for target in (search_for_ever, build_for_ever):
            threading.Thread(target=target, daemon=True).start()
        soon(lambda: len(helpers()) >= 7)
    """)


def test_the_threads_take_no_signal_that_the_program_waits_for(check):
    check("""
        search(4)
        for task in helpers():
            status = open(f"/proc/self/task/{task}/status").read()
            assert int(status.split("SigBlk:")[1].split()[0], 16) >> signal.SIGTERM - 1 & 1
        assert helpers() and not signal.pthread_sigmask(signal.SIG_BLOCK, [])
    """)
