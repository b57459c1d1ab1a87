"""Real containers: what the sandbox holds, and how a stage that breaks out of line is judged."""

import csv
import json
import os
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest

from nearproof.neighbours.calls import PROGRAM
from nearproof.progress import silent
from nearproof.sandbox.engines.docker import DockerRunner
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.runner import Mount, StageSpec
from nearproof.sandbox.session import open_stage
from nearproof.spec.limits import Limits
from nearproof.spec.task import find_task
from nearproof.tools.doctor import examine

pytestmark = pytest.mark.docker
MIB = 2**20


@pytest.fixture
def runner(docker_runner):
    return docker_runner


@pytest.mark.parametrize(
    ("action", "timeout_s", "status"),
    [
        ("return np.ones(1 << 30, np.uint8)", 60, "out_of_memory"),
        ("while True: pass", 5, "timeout"),
        ("os._exit(137)", 60, "crashed"),
        ("os.kill(os.getpid(), 9)", 60, "crashed"),
        ("return np.zeros((k, len(xq))), np.zeros((k, len(xq)), int)", 60, "invalid_output"),
    ],
)
def test_each_ending_gets_its_own_verdict_and_leaves_no_container(
    run, submit, leftover_containers, action, timeout_s, status
):
    path = submit(f"def search(self, xq, k):\n    {action}", after="print('was here')")
    result = run(path, limits={"memory_bytes": 200 * MIB, "timeout_s": timeout_s})
    assert (result.status, result.exit_status) == (status, 1)
    assert "was here" in result.log
    assert leftover_containers() == []


def test_a_task_3_submission_that_opens_the_dataset_while_searching_fails(run, submit):
    peeking = """
    def save(self, folder):
        super().save(folder)
        self.context.dataset_path.open().close()
        (folder / "where").write_text(str(self.context.dataset_path))
    @classmethod
    def load(cls, folder, xb, context):
        print("given", xb, context.dataset_path)
        index = super().load(folder, xb, context)
        index.where = (folder / "where").read_text()
        return index
    def search(self, xq, k):
        open(self.where).close()
        return super().search(xq, k)
    """
    result = run(submit(peeking, saves=True), "laion-task3")
    assert (result.status, result.probes) == ("crashed", [])
    assert "search stage raised FileNotFoundError" in result.reason
    assert "given None None" in result.log


def test_an_honest_task_3_submission_passes_under_the_rehearsed_limit(run, submit):
    result = run(submit(saves=True), "laion-task3", {"rehearse": True, "cpus": 1})
    assert result.status == "ok"
    for stage in result.stages:  # 64 GiB x 4,000 / 102,144,212 is 2.6 MiB
        assert stage["limits"]["memory_bytes"]["found"] == (2 + 512) * MIB
        assert stage["limits"]["cpus"]["found"] == 1
        assert all(limit["enforced"] for limit in stage["limits"].values())


def test_a_stage_sees_no_truth_no_network_and_nothing_to_write_on(run, submit, data, tmp_path):
    with h5py.File(tmp_path / "all.hdf5", "w") as file:
        file["train"], file["test"] = data.base.astype(np.float32), data.queries
        squares = ((data.queries[:, None] - data.base.astype(np.float64)) ** 2).sum(axis=2)
        file["neighbors"] = truth = squares.argsort(axis=1)[:, :10].astype(np.int32)
    looking = f"""
    def add(self, xb):
        from pathlib import Path
        self.xb, dataset = xb, self.context.dataset_path
        held = b"".join(path.read_bytes() for path in [dataset, *Path("/mnt").glob("*/*.h*5")])
        print(sorted(os.listdir("/mnt")), os.getuid())
        print({truth[0].tobytes()} in held, {data.queries[0].tobytes()} in held)
        print([os.access(path, os.W_OK) for path in ("/", dataset, __file__, ".")])
        print(len(Path("/proc/net/route").read_text().splitlines()[1:]), "routes")
    """
    result = run(submit(looking), dataset=str(tmp_path / "all.hdf5"), queries=None)
    assert result.status == "ok"
    assert result.log.splitlines() == [
        f"['control', 'dataset', 'index', 'scratch', 'submission'] {os.getuid()}",
        "False False",
        "[False, False, False, True]",
        "0 routes",
    ]


def test_the_dataset_is_evicted_before_each_probe_though_it_is_mapped(run, submit):
    own_mapping = """
    def probes(self): return [{}, {}]
    def search(self, xq, k):
        self.own = getattr(self, "own", []) + [np.memmap(self.context.dataset_path, mode="r")]
        self.own[0].sum()
        return super().search(xq, k)
    """
    result = run(submit(own_mapping), "laion-task2")
    assert [probe["dataset_cached_share"] for probe in result.probes] == [0, 0]


def test_peak_memory_is_split_into_anonymous_memory_and_page_cache(run, submit):
    both = """
    def add(self, xb):
        self.xb, held = xb, np.ones(100 << 20, np.uint8)
        for name in "abc": held.tofile(name)
        time.sleep(0.6)
    """
    result = run(submit(both))
    [stage] = result.stages
    assert 100 * MIB < stage["peak_anonymous_bytes"] < 200 * MIB
    assert 300 * MIB <= stage["peak_cache_bytes"] < stage["peak_memory_bytes"] - 100 * MIB
    with (result.out / stage["memory_samples"]).open() as file:
        series = [int(row["anonymous_bytes"]) for row in csv.DictReader(file)]
    assert series[0] < 100 * MIB < max(series)


def test_forking_stops_at_the_process_limit(run, submit, tmp_path, leftover_containers):
    text = find_task("sift1m").read_text().replace("limits:", "limits:\n  pids: 20")
    (tmp_path / "few.yaml").write_text(text)
    forking = """
    def add(self, xb):
        for _ in range(100):
            if os.fork() == 0: time.sleep(60); os._exit(0)
    """
    result = run(submit(forking), str(tmp_path / "few.yaml"), {"cpus": 1})
    assert (result.status, "BlockingIOError" in result.reason) == ("crashed", True)
    assert leftover_containers() == []


def test_a_fork_bomb_ends_with_its_time_limit(run, submit, tmp_path, leftover_containers):
    text = find_task("sift1m").read_text().replace("limits:", "limits:\n  pids: 20")
    (tmp_path / "few.yaml").write_text(text)
    bomb = """
    def add(self, xb):
        while True:
            try:
                if os.fork() == 0: os.setsid()
            except OSError: time.sleep(0.1)
    """
    result = run(submit(bomb), str(tmp_path / "few.yaml"), {"cpus": 1, "timeout_s": 3})
    assert (result.status, leftover_containers()) == ("timeout", [])


def test_doctor_finds_that_the_limits_hold(runner):
    checkup = examine(runner, silent)
    assert checkup.healthy, checkup


@pytest.fixture
def stuck_run(submit, data, tmp_path, docker_runner):
    """The command line, once its submission has begun to build for ever."""
    path = submit("def add(self, xb): print('stuck'); time.sleep(120)")
    command = [sys.executable, "-m", "nearproof", "run", "sift1m", "--runner=docker", *data.options]
    log = tmp_path / "out" / "logs" / "build.log"
    with subprocess.Popen([*command, f"--submission={path}", f"--out={tmp_path}/out"]) as process:
        while not (log.exists() and log.read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        yield process
        process.kill()


def test_a_second_run_leaves_the_container_alone_and_sigterm_removes_it(
    stuck_run, run, submit, tmp_path, leftover_containers
):
    DockerRunner().prepare("sift1m", (), silent)
    assert run(submit(), out=tmp_path / "second", recheck=False).status == "ok"
    assert [container["State"] for container in leftover_containers(stuck_run.pid)] == ["running"]
    stuck_run.send_signal(signal.SIGTERM)
    assert stuck_run.wait(60) == 130
    record = json.loads((tmp_path / "out" / "run.json").read_text())
    assert (record["status"], record["stages"][0]["name"]) == ("interrupted", "build")
    assert leftover_containers(stuck_run.pid) == []


def test_after_kill_9_the_container_stops_and_the_next_run_clears_it(
    stuck_run, leftover_containers
):
    stuck_run.kill()
    stuck_run.wait()
    deadline = time.monotonic() + 30
    while any(container["State"] == "running" for container in leftover_containers(stuck_run.pid)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    DockerRunner().prepare("sift1m", (), silent)
    assert leftover_containers(stuck_run.pid) == []


def test_a_stage_that_can_reach_the_runs_folder_is_not_called_private(runner, tmp_path):
    records, mounts = [], {"above": Mount(tmp_path)}
    spec = StageSpec("peek", PROGRAM, Limits(1, 128 * MIB, 128 * MIB, 64, 60, 60), 60, mounts)
    (tmp_path / "out").mkdir()
    with open_stage(runner, spec, tmp_path / "out", silent, records.append) as stage:
        stage.request(Message("distances"))
    limits = records[0].limits
    assert (limits["private_mounts"].enforced, limits["no_network"].enforced) == (False, True)
