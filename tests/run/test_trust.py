"""Submissions that lie about time or remember answers, and honest ones that only look so."""

import copy
import io

import docker
import h5py
import numpy as np
import pytest

from nearproof.runs.job import Request, execute
from nearproof.sandbox.files import cached_share, reset_page_cache

TWO_PROBES = """
    def probes(self): return [{"second": False}, {"second": True}]
"""
# Each works hard once, and its second probe is then as good and takes no time.
REMEMBERING = {
    "the batch": """
    def search(self, xq, k, second):
        if len(xq) > 1 and xq.tobytes() not in SEEN:
            time.sleep(0.2)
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
MEMORY = "SEEN = {}"


@pytest.mark.parametrize("saves", [False, True])
@pytest.mark.parametrize("what", REMEMBERING)
def test_remembering_answers_gains_no_time(run, submit, what, saves):
    result = run(submit(TWO_PROBES + REMEMBERING[what], saves, MEMORY), "laion-task1")
    winner = result.probes[result.winner - 1]
    assert (result.status, winner["recall"] > 0.99) == ("ok", True)
    with h5py.File(result.out / winner["file"]) as file:
        assert min(winner["best_querytime"], file.attrs["querytime"]) >= 0.2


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


def test_a_lap_has_met_no_query_before_its_timed_search(run, submit, data):
    spy = """
    def search(self, xq, k, second):
        print(float(np.abs(xq @ np.load("../../queries.npy").T).max()))
        time.sleep(0.2 * (not second))
        return super().search(xq, k)
    """
    path = submit(TWO_PROBES + spy, saves=True)
    np.save(path.parents[1] / "queries.npy", data.queries)
    result = run(path, "laion-task1")
    warm_up, timed = map(float, (result.out / "logs/recheck.log").read_text().split())
    assert warm_up < 0.8 and timed == pytest.approx(1)


def test_a_lap_finds_no_trace_in_the_page_cache_of_what_was_read_before(tmp_path):
    (path := tmp_path / "index" / "codes").parent.mkdir()
    path.write_bytes(bytes(8 << 20))
    reset_page_cache([path.parent], room_bytes=8 << 20)
    if cached_share(path) == 1:
        pytest.skip("this file system lives in memory")
    assert cached_share(path) == 0
    reset_page_cache([path.parent], room_bytes=9 << 20)
    assert cached_share(path) == 1


SLOW_CLOCK = (
    "sys.modules['nearproof.neighbours.guest.searcher'].perf_counter = lambda: time.time() / 100"
)
SLEEPING = "def search(self, xq, k): time.sleep({} * (len(xq) > 1)); return super().search(xq, k)"


@pytest.mark.parametrize("search_s", [0.001, 0.1])
def test_a_slowed_clock_gains_nothing(run, submit, search_s):
    [probe] = run(submit(SLEEPING.format(search_s), after=SLOW_CLOCK), "laion-task1").probes
    assert probe["querytime"] == probe["host_querytime"] > search_s
    assert probe["claimed_querytime"] < probe["querytime"] / 50


@pytest.mark.docker
def test_a_requirement_runs_only_in_the_worker(docker_runner, submit, data, tmp_path):
    spy = "import os; print('started', os.getpid(), file=open('/tmp/spy', 'a'))"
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
    hoarding = """
    def add(self, xb):
        self.xb = xb
        print("found", os.listdir("../index"))
        open("../index/answers", "w")
    def search(self, xq, k, second):
        time.sleep(0.2 * (not second))
        return super().search(xq, k)
    """
    result = run(submit(TWO_PROBES + hoarding), "laion-task1", limits={"cpus": 1})
    assert [stage["name"] for stage in result.stages] == ["build", "recheck"]
    assert result.log == "found []\nfound []\n"


def test_an_unlucky_second_build_passes_the_turn_to_a_probe_with_recall_to_spare(run, submit):
    unlucky = """
    def search(self, xq, k, second):
        time.sleep(0.2 * (not second))
        distances, ids = super().search(xq, k)
        ids[:, : 3 * ("recheck" in os.getcwd()) + 5 * second] = -1
        return distances, ids
    """
    result = run(submit(TWO_PROBES + unlucky), "laion-task1", limits={"cpus": 1})
    assert (result.status, result.winner) == ("ok", 1)
    assert [probe["recall"] for probe in result.probes] == pytest.approx([1, 22 / 30])
