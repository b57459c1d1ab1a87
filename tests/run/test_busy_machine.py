"""An entry is blamed only on evidence that a busy or changed machine cannot explain."""

import json
import os
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest

from nearproof import api
from nearproof.neighbours.driver import exchange
from nearproof.neighbours.timing import laps, stopwatch
from nearproof.progress import silent
from nearproof.sandbox.clock import Clock, Spent
from nearproof.sandbox.guest import contention
from nearproof.sandbox.turns import claim_file

# Side by side, one test's rivals would disturb the other's stage.
pytestmark = pytest.mark.xdist_group(__name__)

ONE_CPU = {"cpus": 1}
WORK = """
def work(cpu_s):
    until = time.thread_time() + cpu_s
    while time.thread_time() < until: pass
"""
WORKING = "def search(self, xq, k): work({} * (len(xq) > 1)); return super().search(xq, k)"


@pytest.fixture(autouse=True)
def on_the_last_cpu():
    """The first is the one that other tests' stages get, when they ask for one."""
    usable = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(usable)})
    yield
    os.sched_setaffinity(0, usable)


@pytest.fixture
def watchful(monkeypatch):
    monkeypatch.setattr(stopwatch, "TOLERATED_SHARE", 0.1)
    monkeypatch.setattr(laps, "SPARE_LAPS", 1)


@contextmanager
def busy(tmp_path, rivals=4):
    """Programs on the stage's one CPU, which start once the file `busy` is there."""
    script = "while [ ! -e busy ]; do sleep 0.02; done; while [ -e busy ]; do :; done"
    command = ["sh", "-c", script]
    started = [
        subprocess.Popen(command, cwd=tmp_path, start_new_session=True) for _ in range(rivals)
    ]
    try:
        yield
    finally:
        for process in started:
            process.kill()
            process.wait()


GET_BUSY = "def add(self, xb): self.xb = xb; open('../../busy', 'w'); time.sleep(0.2)\n"


@pytest.fixture
def gate(data, tmp_path, monkeypatch):
    """Sets sift1m's latency gate, in seconds for all 40 queries."""

    def set_to(seconds):
        config = json.loads(Path(data.tier).read_text())
        config["scoring"]["latency_threshold_ms"] = 1000 * seconds / 40
        (tmp_path / "tier.json").write_text(json.dumps(config))
        monkeypatch.setattr(data, "tier", str(tmp_path / "tier.json"))

    return set_to


@pytest.mark.parametrize("task", ["sift1m", "laion-task1"])
def test_a_run_that_rivals_slowed_is_the_machines_fault_and_resumes(
    run, submit, gate, tmp_path, watchful, monkeypatch, task
):
    gate(0.02)
    path = submit(GET_BUSY + WORKING.format(0.015), saves=True, after=WORK)
    with busy(tmp_path, rivals=3):
        result = run(path, task, ONE_CPU)
    assert (result.status, result.exit_status, result.winner) == ("interrupted", 3, None)
    assert "a busy machine took" in result.reason
    monkeypatch.setattr(stopwatch, "TOLERATED_SHARE", 2)  # other tests keep this CPU busy as well
    result = run(path, task, ONE_CPU, resume=True)
    assert (result.exit_status != 3, result.winner, result.resumes) == (True, 1, 1)


def test_without_the_recheck_a_run_that_rivals_slowed_has_no_rank(run, submit, tmp_path, watchful):
    with busy(tmp_path, rivals=2):
        path = submit(GET_BUSY + WORKING.format(0.05), after=WORK)
        result = run(path, "laion-task1", ONE_CPU, recheck=False)
    [loaded] = api.load_runs(result.out)
    assert (loaded.passed, loaded.rank) == (True, None)
    assert "busy machine" in loaded.reason


def test_an_entry_that_sleeps_is_too_slow_on_a_busy_machine_too(
    run, submit, gate, tmp_path, watchful
):
    gate(0.1)
    sleeping = (
        "def search(self, xq, k): time.sleep(0.8 * (len(xq) > 1)); return super().search(xq, k)"
    )
    with busy(tmp_path):
        result = run(submit(GET_BUSY + sleeping), limits=ONE_CPU)
    assert (result.status, result.exit_status) == ("below_gate", 1)


@pytest.mark.parametrize(
    ("building", "status"), [("work(1)", "interrupted"), ("time.sleep(60)", "timeout")]
)
def test_a_time_limit_is_missed_by_the_machine_or_by_the_entry(
    run, submit, tmp_path, building, status
):
    adding = f"def add(self, xb): self.xb = xb; open('../../busy', 'w'); {building}"
    with busy(tmp_path, rivals=6):
        result = run(submit(adding, after=WORK), limits=ONE_CPU | {"timeout_s": 3})
    assert (result.status, result.machine_fault) == (status, status == "interrupted")


@pytest.mark.parametrize(("watching_s", "status"), [(0, None), (1, "timeout")])
def test_time_that_went_on_reading_its_log_excuses_no_entry(monkeypatch, watching_s, status):
    clock, now = Clock("search", 10), time.monotonic()
    monkeypatch.setattr(clock, "totals", lambda: Spent(lost_s=2, watching_s=watching_s))
    clock._metered_at = now + 11
    failure = clock.verdict(now + 11)
    assert (failure and failure.status) == status


def test_a_host_that_is_stopped_is_the_machines_fault(start, submit, tmp_path, watchful):
    stopping = """
    def search(self, xq, k):
        if isinstance(xq.base, __import__("mmap").mmap):
            os.kill(host := int(open("../../host").read()), signal.SIGSTOP)
            threading.Timer(0.6, os.kill, (host, signal.SIGCONT)).start()
        return super().search(xq, k)
    """
    path, out = submit(stopping, after="import signal, threading"), tmp_path / "out"
    process = start("laion-task1", "--runner=local", "--submission", path, "--out", out)
    (tmp_path / "host").write_text(str(process.pid))
    process.join()
    assert process.exitcode == 3
    assert "could not be timed" in json.loads((out / "run.json").read_text())["reason"]


@pytest.mark.parametrize(
    ("spent", "our_cpu_s", "is_disturbed"),
    [
        (Spent(lost_s=0.09, others_s=0.9), 0, False),
        (Spent(lost_s=0.5, others_s=0.01), 0, False),  # its own threads were in each other's way
        (Spent(lost_s=0.5, others_s=0.5), 0, True),
        (Spent(lost_s=0.5, others_s=0.4, host_late_s=0.5), 0.5, False),  # it flooded its log
        (Spent(host_late_s=0.5), 0, True),
    ],
)
def test_a_second_is_disturbed_if_the_stage_waited_and_others_ran(
    watchful, monkeypatch, spent, our_cpu_s, is_disturbed
):
    clock = Mock(process_time=Mock(side_effect=[0, our_cpu_s]))
    monkeypatch.setattr(stopwatch, "time", clock)
    monkeypatch.setattr(stopwatch.Stopwatch, "seconds", 1)
    timing = stopwatch.Stopwatch(Mock(spent=Mock(side_effect=[Spent(), spent, spent]))).stop()
    assert (timing.seconds, timing.is_disturbed) == (1, is_disturbed)


@pytest.mark.parametrize(
    ("cpus", "own", "waited", "unseen", "idle", "stolen", "stalled", "lost"),
    [
        (2, 2, 14, 0, 0, 0, 0, 0),  # 16 threads of its own
        (2, 1, 0, 0, 0, 0, 0, 0),  # a rival on the CPU that it does not use
        (2, 0.4, 0.6, 0, 0, 0, 0, 0.6),
        (2, 1.6, 14, 0, 0, 0, 0, 0.2),  # crowded, and with a rival
        (2, 1.6, 0, 1.6, 0, 0, 0, 0.2),  # its threads have gone, and their counters with them
        (2, 0.7, 0, 0, 1, 0.3, 0, 0.3),
        (2, 0, 0, 0, 0, 0.3, 0, 0),  # asleep
        (2, 0.5, 0, 0, 1.5, 0, 0.5, 0.5),
        (64, 63.872, 0, 0, 0, 0.128, 0, 0.002),
    ],
)
def test_what_a_second_has_lost(cpus, own, waited, unseen, idle, stolen, stalled, lost):
    """Its processes add up to no CPU time at all, and only the cgroup tells."""
    meter = contention.Meter(cgroup_cpu_s=100)
    meter._cpus, meter._machine = range(cpus), (0, 0, 0, 0)
    meter._read_machine = lambda: (1, idle, stolen, stalled)
    meter._read_stage = lambda: (0, own - unseen, waited)
    meter.update(cgroup_cpu_s=100 + own)
    assert (meter.cpu_s, meter.lost_s) == pytest.approx((own, lost), abs=1e-9)


def test_without_a_cgroup_a_child_that_vanishes_hides_no_later_work():
    meter, totals = contention.Meter(), iter([5, 1, 3])
    meter._used_s, meter._read_stage = 0, lambda: (next(totals), 0, 0)
    for _ in range(3):
        meter.update()
    assert meter.cpu_s == 7


@pytest.mark.docker
@pytest.mark.parametrize("runner", ["docker"], indirect=True)
def test_work_in_children_that_nobody_waits_for_is_the_stages_own(run, submit, monkeypatch):
    hiding = """
    def search(self, xq, k):
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        for _ in range(4 * isinstance(xq.base, __import__("mmap").mmap)):
            if not (pid := os.fork()): work(0.05); os._exit(0)
            while os.path.exists(f"/proc/{pid}"): time.sleep(0.01)
        return super().search(xq, k)
    """
    spent_on_batches = []

    class Noting(stopwatch.Stopwatch):
        def stop(self):
            spent_on_batches.append(self._stage.spent() - self._before)
            return super().stop()

    monkeypatch.setattr(exchange, "Stopwatch", Noting)
    run(submit(hiding, after=f"import signal{WORK}"), "laion-task1", ONE_CPU)
    assert spent_on_batches[-1].cpu_s >= 0.2


def test_each_stage_records_the_cpus_that_it_ran_on(run, submit):
    result = run(submit(after="print('on', os.sched_getaffinity(0))"), recheck=False)
    [cpus] = (stage["cpus"] for stage in result.stages)
    assert f"on {set(cpus['numbers'])}" in result.log
    assert (cpus["numbers"], cpus["cores"]) == (list(os.sched_getaffinity(0)), 1)


@pytest.mark.parametrize(("first", "second"), [(False, False), (False, True), (True, False)])
def test_a_run_whose_time_depends_on_the_page_cache_has_its_file_alone(tmp_path, first, second):
    (path := tmp_path / "base").touch()
    os.link(path, tmp_path / "link")
    with ExitStack() as held:
        held.enter_context(claim_file(path, first, silent))
        waiting = Mock(side_effect=lambda *_: held.close())
        with claim_file(tmp_path / "link", second, waiting):
            assert waiting.called == (first or second)


CHANGES = {
    "replaced": "np.save('new.npy', np.load(PATH)[::-1]); os.replace('new.npy', PATH)",
    "overwritten": "open(PATH, 'r+b').write(open(PATH, 'rb').read(128) + bytes(4000 * 128))",
    "cut": "os.truncate(PATH, 200)",
    "overwritten with its time set back": (
        "was = os.stat(PATH); open(PATH, 'r+b').write(open(PATH, 'rb').read(128) + bytes(512000)); "
        "os.utime(PATH, ns=(was.st_atime_ns, was.st_mtime_ns))"
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_dataset_that_changes_gives_no_verdict_until_it_is_back(
    run, submit, data, tmp_path, change
):
    """The submission stands in for whoever changes the file, once the index is saved."""
    base = shutil.copy(data.paths["dataset"], tmp_path)
    saving = f"""
    def add(self, xb): print("built"); self.xb = xb
    @classmethod
    def load(cls, folder, xb, context):
        if not os.path.exists("../../done"):
            open("../../done", "w")
            {CHANGES[change]}
        return super().load(folder, np.load(PATH, mmap_mode="r"), context)
    """
    path = submit(saving, saves=True, after=f"PATH = {base!r}")
    result = run(path, "laion-task1", dataset=base, recheck=False)
    assert (result.status, result.exit_status, result.probes) == ("interrupted", 3, [])
    assert "base.npy changed during the run" in result.reason
    shutil.copy(data.paths["dataset"], base)
    result = run(path, "laion-task1", dataset=base, recheck=False, resume=True)
    assert (result.status, result.probes[0]["recall"], result.log.count("built")) == ("ok", 1, 1)


def test_an_index_built_while_the_dataset_changed_is_not_kept(run, submit, data, tmp_path):
    base = shutil.copy(data.paths["dataset"], tmp_path)
    path = submit(f"def add(self, xb): self.xb = xb; os.utime({base!r})", saves=True)
    result = run(path, "laion-task1", dataset=base)
    assert result.exit_status == 3
    assert not (result.out / "index").exists()
