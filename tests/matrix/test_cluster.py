"""A real scheduler and two worker processes, all on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

from nearproof.data import VectorFile, checkpoint
from nearproof.tools.matrix.cluster import sharded_neighbours

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@pytest.fixture(scope="module")
def cluster():
    """Workers have no nanny, so one that is killed stays dead."""
    with ExitStack() as stack:
        scheduler = LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **LOOPBACK)
        address = stack.enter_context(scheduler).scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        command += ["--nthreads=2", "--no-dashboard"]
        command += [f"--{key.replace('_', '-')}={value}" for key, value in LOOPBACK.items()]
        workers = [stack.enter_context(subprocess.Popen(command)) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield SimpleNamespace(address=address, client=client, pids={w.pid for w in workers})


@pytest.fixture
def start(cluster, home):
    command = [sys.executable, "-m", "nearproof", "run", "--matrix", home / "matrix.yaml"]
    command += ["--cluster", cluster.address, "--runner", "local", "--out", "out"]
    with ExitStack() as stack:

        def start_it():
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_it


def events(home):
    return [line.split() for line in (home / "events").read_text().splitlines()]


def record(name):
    return json.loads(Path("out/laion-task1", name, "run.json").read_text())


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_sharded_truth_is_exact_and_gives_ties_to_the_lower_id(
    cluster, tmp_path, metric, monkeypatch
):
    monkeypatch.setattr(checkpoint, "SAVE_EVERY_S", 0)
    random = np.random.default_rng(0)
    base, queries = (random.integers(3, size=(n, 4)).astype(np.float32) for n in (1003, 20))
    base.tofile(tmp_path / "base")
    file = VectorFile(tmp_path / "base", 0, len(base), 4, "float32", 16)
    steps = []

    def interrupt_once(_, done, total):
        steps.append(done)
        if len(steps) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sharded_neighbours(cluster.client, file, queries, 30, metric, interrupt_once)
    ids, _ = sharded_neighbours(cluster.client, file, queries, 30, metric, interrupt_once)
    assert steps == sorted(set(steps)) and steps[-1] == len(base)
    distances = -queries @ base.T if metric == "ip" else ((queries[:, None] - base) ** 2).sum(2)
    assert np.array_equal(ids, np.argsort(distances, kind="stable")[:, :30])


def test_stopping_the_client_stops_the_job_on_its_worker(home, start):
    (home / "first/hold").touch()
    client = start()
    [[_, _, pid]] = wait_for(lambda: events(home))
    client.terminate()
    assert client.wait() == 130
    wait_for(lambda: record("first")["reason"] == "The run was interrupted.")
    wait_for(lambda: not psutil.pid_exists(int(pid)))


def test_the_job_of_a_killed_worker_is_rerun_and_the_finished_one_is_kept(cluster, home, start):
    (home / "second/hold").touch()
    client = start()
    wait_for(lambda: len(events(home)) == 3)
    finished = record("first")
    stage = psutil.Process(int(events(home)[-1][2]))
    [worker] = cluster.pids & {parent.pid for parent in stage.parents()}
    os.kill(worker, signal.SIGKILL)
    wait_for(lambda: len(events(home)) == 4)
    assert not stage.is_running()
    (home / "second/hold").unlink()

    output, _ = client.communicate(timeout=120)
    assert client.returncode == 0, output
    # Both workers are on one machine, so no job starts before the other has ended.
    order = ["start first", "end first", "start second", "start second", "end second"]
    assert [" ".join(event[:2]) for event in events(home)] == order
    assert record("first") == finished
    assert [probe["recall"] for probe in record("second")["probes"]] == [pytest.approx(1, abs=0.01)]
