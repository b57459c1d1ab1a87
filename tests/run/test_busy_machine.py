"""An entry is blamed only on evidence that a busy or changed machine cannot explain."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from nearproof.neighbours.driver.timing import Answer
from nearproof.sandbox.clock import Spent
from nearproof.sandbox.guest import contention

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


def test_a_gate_that_rivals_made_it_miss_is_the_machines_fault_and_resumes(
    run, submit, gate, tmp_path
):
    gate(0.5)
    path = submit(GET_BUSY + WORKING.format(0.1), saves=True, after=WORK)
    with busy(tmp_path, rivals=8):
        result = run(path, limits=ONE_CPU)
    assert (result.status, result.exit_status, result.score) == ("interrupted", 3, None)
    assert "a busy machine took" in result.reason
    for _ in range(5):  # other tests may keep this CPU busy as well
        result = run(path, limits=ONE_CPU, resume=True, recheck=False)
        if result.exit_status != 3:
            break
    assert (result.status, result.score) == ("ok", 100)


def test_an_entry_that_is_too_slow_anyway_is_blamed_on_a_busy_machine(run, submit, gate, tmp_path):
    gate(0.1)
    sleeping = (
        "def search(self, xq, k): time.sleep(0.8 * (len(xq) > 1)); return super().search(xq, k)"
    )
    with busy(tmp_path):
        result = run(submit(GET_BUSY + sleeping), limits=ONE_CPU)
    assert (result.status, result.exit_status) == ("below_gate", 1)


def test_a_disturbed_probe_is_repeated(run, submit, tmp_path):
    calming = """def search(self, xq, k):
    work(0.15 * (len(xq) > 1))
    if isinstance(xq.base, __import__("mmap").mmap):
        print("timed")
        __import__("pathlib").Path("../../busy").unlink(missing_ok=True)
    return super().search(xq, k)
"""
    with busy(tmp_path, rivals=9):
        result = run(submit(GET_BUSY + calming, after=WORK), limits=ONE_CPU, recheck=False)
    assert result.log.count("timed") > 1
    assert result.probes[0]["querytime"] < 0.9  # beside the rivals it took about 1.5 s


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


def test_a_host_that_is_stopped_again_and_again_accuses_nobody(start, submit, wait_for, tmp_path):
    sleeping = (
        "def search(self, xq, k): print('go'); time.sleep(0.02); return super().search(xq, k)"
    )
    out = tmp_path / "out"
    path = submit("def probes(self): return [{}] * 2\n" + sleeping)
    process = start(
        "laion-task1", "--runner=local", "--no-recheck", "--submission", path, "--out", out
    )
    wait_for(out / "logs" / "build.log", "go", process)
    done = threading.Event()

    def stutter():
        while not done.is_set():
            os.kill(process.pid, signal.SIGSTOP)
            time.sleep(0.15)
            os.kill(process.pid, signal.SIGCONT)
            time.sleep(0.002)

    (thread := threading.Thread(target=stutter)).start()
    deadline = time.monotonic() + 8
    while time.monotonic() < deadline and (out / "logs/build.log").read_text().count("go") < 7:
        time.sleep(0.05)
    done.set()
    thread.join()
    process.join()
    record = json.loads((out / "run.json").read_text())
    assert record["status"] == "ok"
    assert "The machine was busy, so some probes were repeated." in record["notes"]


@pytest.mark.parametrize(
    ("spent", "lost_s"),
    [(Spent(), 0), (Spent(host_late_s=9), 0.7), (Spent(lost_s=2), 2), (Spent(lost_s=50), 9.8)],
)
def test_a_late_host_explains_only_the_time_that_was_not_claimed(spent, lost_s):
    answer = Answer(None, None, 9.1, 10.004, 0.001, spent)
    assert (answer.seconds, answer.lost_s) == pytest.approx((9.8, lost_s), abs=1e-3)


@pytest.mark.parametrize(
    ("own", "waited", "unseen", "idle", "stolen", "stalled", "lost"),
    [
        (2, 14, 0, 0, 0, 0, 0),  # 16 threads of its own on two CPUs
        (1, 0, 0, 0, 0, 0, 0),  # a rival on the CPU that it does not use
        (0.4, 0.6, 0, 0, 0, 0, 0.6),
        (1.6, 14, 0, 0, 0, 0, 0.4),  # crowded, and with a rival
        (1.6, 0, 1.6, 0, 0, 0, 0.4),  # its threads have gone, and their counters with them
        (0.7, 0, 0, 1, 0.3, 0, 0.3),
        (0, 0, 0, 0, 0.3, 0, 0),  # asleep
        (0.5, 0, 0, 1.5, 0, 0.5, 0.5),
    ],
)
def test_what_a_second_on_two_cpus_has_lost(own, waited, unseen, idle, stolen, stalled, lost):
    meter = contention.Meter()
    meter._cpus, meter._machine = {"cpu0", "cpu1"}, (0, 0, 0, 0, 0)
    meter._read_machine = lambda: (1, idle, stolen, stalled, 0)
    meter._read_stage = lambda: (own, waited, unseen)
    meter.update()
    assert meter.lost_s == pytest.approx(lost)


def test_an_entry_that_crowds_its_own_cpu_is_not_disturbed(run, submit, gate):
    gate(0.1)
    crowding = """
    def search(self, xq, k):
        for _ in range(8 * (len(xq) > 1)):
            if os.fork() == 0: work(0.1); os._exit(0)
        for _ in range(8 * (len(xq) > 1)): os.wait()
        return super().search(xq, k)
    """
    result = run(submit(crowding, after=WORK), limits=ONE_CPU)
    [probe] = result.probes
    assert result.status == "below_gate"
    assert probe["querytime"] - probe["lost_s"] > 0.6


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
