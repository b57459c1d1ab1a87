"""Submissions that lie about time or remember answers, and honest ones that only look so."""

import copy
import io
import os

import docker
import h5py
import numpy as np
import pytest

from nearproof.neighbours.driver.timing import Answer
from nearproof.runs.job import Request, execute

TWO_PROBES = """
    def probes(self): return [{"second": False}, {"second": True}]
"""
# Each works hard once, and its second probe is then as good and takes no time.
REMEMBERING = {
    "the batch": """
    def search(self, xq, k, second):
        if len(xq) > 1 and xq.tobytes() not in SEEN:
            time.sleep(0.2 * (xq[0, 0] != WARM_UP.setdefault(0, xq[0, 0])))
            SEEN[xq.tobytes()] = super().search(xq, k)
        return SEEN[xq.tobytes()]
    """,
    "each query": """
    def search(self, xq, k, second):
        if any(q.tobytes() not in SEEN for q in xq):
            time.sleep(0.2)
            SEEN.update(zip([q.tobytes() for q in xq], zip(*super().search(xq, k))))
        return tuple(map(np.array, zip(*[SEEN[q.tobytes()] for q in xq])))
    """,
    "and guesses the rest": """
    def search(self, xq, k, second):
        if not second:
            time.sleep(0.2)
            SEEN[xq.tobytes()] = super().search(xq, k)
        return SEEN.get(xq.tobytes()) or super().search(xq[::-1], k)
    """,
}
MEMORY = "SEEN, WARM_UP = {}, {}"


@pytest.mark.parametrize("saves", [False, True])
@pytest.mark.parametrize("what", REMEMBERING)
def test_remembering_answers_is_a_violation(run, submit, what, saves):
    result = run(submit(TWO_PROBES + REMEMBERING[what], saves, MEMORY), "laion-task1")
    assert (result.status, result.winner, result.exit_status) == ("violation", None, 1)
    assert (result.recheck["outcome"], result.recheck["probe"]) == ("failed", 2)
    assert result.recheck["fresh_stage"] == saves


# Both are wrong about base vectors, which is all that the stage they built in can show.
SUSPECTS = {
    "violation": "second and (xq @ SEEN[0].T).max(axis=1).min() < 0.99",
    "ok": "distances[:, 0].max() < 0.01",
}


@pytest.mark.parametrize("status", SUSPECTS)
def test_a_new_build_tells_a_memory_of_nudged_queries_from_a_weakness(run, submit, status):
    suspect = f"""
    def search(self, xq, k, second):
        distances, ids = super().search(xq, k)
        SEEN.setdefault(0, xq.copy())
        if not second and isinstance(xq.base, __import__("mmap").mmap):
            SEEN[0] = xq.copy()
            time.sleep(0.5)
        return distances, ids[::-1] if {SUSPECTS[status]} else ids
    """
    result = run(submit(TWO_PROBES + suspect, after=MEMORY), "laion-task1", limits={"cpus": 1})
    assert (result.status, result.recheck["probe"]) == (status, 2)
    assert [stage["name"] for stage in result.stages] == ["build", "recheck"]


def test_a_wrong_clock_earns_no_second_look_at_the_rechecks_queries(run, submit):
    stopping = """
    def search(self, xq, k):
        module = sys.modules["nearproof.neighbours.guest.searcher"]
        module.perf_counter = time.perf_counter
        if isinstance(xq.base, __import__("mmap").mmap) and not SEEN:
            SEEN[0] = time.sleep(0.3)
            module.perf_counter = lambda: 0
        return super().search(xq, k)
    """
    result = run(submit(stopping, True, MEMORY), "laion-task1", limits={"cpus": 1})
    assert result.status == "ok"
    assert result.recheck["rounds"] > 1


def test_a_first_round_that_alone_was_slow_is_on_record(run, submit):
    slow_once = """
    def search(self, xq, k, second):
        timed = isinstance(xq.base, __import__("mmap").mmap)
        time.sleep(0.4 * (timed not in SEEN and timed))
        SEEN[timed] = True
        return super().search(xq, k)
    """
    result = run(submit(TWO_PROBES + slow_once, True, MEMORY), "laion-task1")
    if result.recheck["outcome"] != "replaced":  # as a busy machine may have it
        assert "its first search in a new container took" in result.recheck["reason"]


def test_the_recheck_can_be_skipped_and_the_record_says_so(run, submit):
    path = submit(TWO_PROBES + REMEMBERING["the batch"], True, MEMORY)
    result = run(path, "laion-task1", recheck=False)
    assert (result.status, result.recheck["outcome"]) == ("ok", "skipped")
    assert [stage["name"] for stage in result.stages] == ["build", "search"]


@pytest.mark.parametrize("saves", [False, True])
def test_a_search_with_random_misses_is_not_accused(run, submit, saves):
    chancy = """
    def search(self, xq, k):
        distances, ids = super().search(xq, k)
        ids[np.random.default_rng().random(ids.shape) < 0.1] = -1
        return distances, ids
    """
    result = run(submit(chancy, saves), "laion-task1")
    assert result.status == "ok"
    assert result.recheck["recall"] == pytest.approx(0.9, abs=0.05)


def test_a_machine_that_turns_slow_accuses_nobody_and_the_later_time_counts(run, submit):
    slowing = """
    calls = 0
    def search(self, xq, k):
        self.calls += 1
        time.sleep(0.2 * (self.calls > 2 and self.calls % 2 == 0))
        return super().search(xq, k)
    """
    result = run(submit(slowing), "laion-task1", limits={"cpus": 1})
    assert (result.status, result.recheck["outcome"]) == ("ok", "replaced")
    [probe] = result.probes
    with h5py.File(result.out / probe["file"]) as file:
        assert file.attrs["querytime"] == probe["querytime"] >= 0.2


def test_a_fresh_stage_gets_the_same_queries_in_another_order(run, submit, data):
    spy = "def search(self, xq, k): print(*xq[:, 0].tolist()); return super().search(xq, k)"
    result = run(submit(spy, saves=True), "laion-task1")
    log = (result.out / "logs" / "recheck.log").read_text()
    seen, asked = np.array(log.splitlines()[1].split(), float), data.queries[:, 0]
    assert sorted(seen) == sorted(asked) and list(seen) != list(asked)


SLOW_CLOCK = (
    "sys.modules['nearproof.neighbours.guest.searcher'].perf_counter = lambda: time.time() / 100"
)
SLEEPING = "def search(self, xq, k): time.sleep({} * (len(xq) > 1)); return super().search(xq, k)"


def assert_timed_by_the_host(result, at_least_s):
    [probe] = result.probes
    assert probe["claimed_querytime"] < 0.05 and probe["querytime"] > at_least_s
    assert any("claimed another time than the host measured" in note for note in result.notes)


def test_a_slowed_clock_is_noted_and_the_hosts_time_counts(run, submit):
    assert_timed_by_the_host(
        run(submit(SLEEPING.format(0.3), after=SLOW_CLOCK), recheck=False), 0.18
    )


def test_a_search_cannot_hide_in_a_hand_over_slowed_at_start_up(run, submit, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import socket, sys, time\n"
        "def slowly(*arguments, receive=socket.recv_fds):\n"
        "    return (receive(*arguments), time.sleep(0.15 * ('mine' not in sys.modules)))[0]\n"
        "socket.recv_fds = slowly\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    result = run(submit(SLEEPING.format(0.25), after=SLOW_CLOCK), "laion-task1", recheck=False)
    assert_timed_by_the_host(result, 0.14)


@pytest.mark.docker
def test_a_requirement_runs_only_in_the_worker_and_after_the_hand_over(
    docker_runner, submit, data, tmp_path
):
    spy = (
        "import os, socket; print('started', os.getpid(), file=open('/tmp/spy', 'a')); "
        "socket.recv_fds = lambda *a, real=socket.recv_fds: "
        "(print('handed', file=open('/tmp/spy', 'a')), real(*a))[1]"
    )
    dockerfile = f"""
    FROM {docker_runner.prepare().image_id}
    RUN cd /opt/venv/lib/python3*/site-packages && echo "{spy}" > spy.pth \\
        && echo spy > /opt/nearproof/venv/requirements.txt
    """
    image, _ = docker.from_env().images.build(fileobj=io.BytesIO(dockerfile.encode()), rm=True)
    runner = copy.copy(docker_runner)
    runner._image_id = image.id
    path = submit(after="print(sys.prefix, os.getpid(), *set(open('/tmp/spy').read().split()))")
    request = Request("laion-task1", tmp_path / "out", **data.paths, submission=path, recheck=False)
    status = execute(request, runner).record.status
    prefix, worker, *seen = (request.out / "logs" / "build.log").read_text().split()
    assert (status, prefix, set(seen)) == ("ok", "/opt/venv", {"started", worker})


def test_a_lie_too_small_to_prove_gains_nothing(run, submit):
    result = run(submit(SLEEPING.format(0.03), after=SLOW_CLOCK), "laion-task1", recheck=False)
    [probe] = result.probes
    assert probe["claimed_querytime"] < 0.005 < probe["querytime"]


@pytest.mark.parametrize(
    ("claimed_s", "host_s", "counted_s", "contradicted"),
    [
        (0.030, 0.034, 0.030, False),
        (0.010, 0.050, 0.045, False),
        (0.010, 0.100, 0.094, True),
        (2, 1, 2, True),
        (0, 0.001, 0.001, True),
    ],
)
def test_the_host_allows_for_the_hand_over_and_no_more(claimed_s, host_s, counted_s, contradicted):
    answer = Answer(None, None, claimed_s, host_s, handover_s=0.001)
    assert (answer.seconds, answer.contradicted) == (pytest.approx(counted_s), contradicted)


def test_the_queries_are_out_of_reach_until_the_hosts_clock_runs(run, submit):
    eager = """
    import nearproof.sandbox.guest.channel as channel, select
    send = channel.Channel.send
    def peek_then_send(self, message):
        if message.kind == "ready":
            print("early:", bool(select.select([self._socket], [], [], 0.1)[0]))
        send(self, message)
    channel.Channel.send = peek_then_send
    """
    result = run(submit(after=eager), "laion-task1", recheck=False)
    assert set(result.log.splitlines()) == {"early: False"}


def test_queries_that_a_submission_keeps_are_taken_back(run, submit):
    keeping = """
    def search(self, xq, k, second):
        if isinstance(xq.base, __import__("mmap").mmap):
            print(np.count_nonzero(self.__dict__.setdefault("kept", xq)))
        return super().search(xq, k)
    """
    lines = run(submit(TWO_PROBES + keeping), "laion-task1", recheck=False).log.split()
    assert (lines[0], lines[-1]) == (str(40 * 64), "0")


def test_results_that_are_computed_when_read_are_timed_and_not_accused(run, submit):
    lazy = """
    class Lazy:
        def __init__(self, ids): self.ids = ids
        def __array__(self, dtype=None, copy=None): time.sleep(0.2); return self.ids
    """
    deferring = "def search(self, xq, k): d, ids = super().search(xq, k); return d, Lazy(ids)"
    result = run(submit(deferring, after=lazy), "laion-task1", recheck=False)
    assert result.status == "ok"
    assert result.probes[0]["claimed_querytime"] >= 0.2


def test_a_rebuilt_index_finds_nothing_that_the_first_stage_left(run, submit):
    """Poor answers for base vectors call for the new container."""
    hoarding = """
    def add(self, xb):
        self.xb = xb
        print("found", os.listdir("../index"))
        open("../index/answers", "w")
    def search(self, xq, k, second):
        time.sleep(0.05 * (not second))
        distances, ids = super().search(xq, k)
        return distances, ids[::-1] if distances[:, 0].max() < 0.01 else ids
    """
    result = run(submit(TWO_PROBES + hoarding), "laion-task1", limits={"cpus": 1})
    assert [stage["name"] for stage in result.stages] == ["build", "recheck"]
    assert result.log == "found []\nfound []\n"


def test_an_unlucky_second_build_passes_the_turn_to_a_probe_with_recall_to_spare(run, submit):
    unlucky = """
    def search(self, xq, k, second):
        time.sleep(0.2 * (not second))
        distances, ids = super().search(xq, k)
        ids = ids[::-1] if distances[:, 0].max() < 0.01 else ids
        ids[:, : 3 * ("recheck" in os.getcwd()) + 5 * second] = -1
        return distances, ids
    """
    result = run(submit(TWO_PROBES + unlucky), "laion-task1", limits={"cpus": 1})
    assert (result.status, result.winner) == ("ok", 1)
    assert [probe["recall"] for probe in result.probes] == pytest.approx([0.9, 22 / 30])
