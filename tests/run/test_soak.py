"""Runs killed at random moments. For the long soak: KILLS=50 pytest tests/run/test_soak.py"""

import json
import os
import random
import time

import h5py
import numpy as np
import pytest

pytestmark = pytest.mark.docker
LEADING = """
    def probes(self): return [{"dims": dims} for dims in (16, 32, 48, 64)]
    def add(self, xb): print("built"); self.xb = xb
    def search(self, xq, k, dims): return super().search(xq * (np.arange(64) < dims), k)
"""
_whole = {}


def read(out):
    """The probes that a run's record lists, and each one's neighbours."""
    path = out / "run.json"
    probes = json.loads(path.read_text())["probes"] if path.exists() else []
    neighbours = []
    for probe in probes:
        with h5py.File(out / probe["file"]) as file:
            neighbours.append(file["knns"][()])
    return probes, neighbours


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILLS", "2"))))
def test_a_killed_run_resumes_to_the_same_neighbours(
    start, submit, tmp_path, docker_runner, leftover_containers, seed
):
    words = ("laion-task2", "--runner=docker", "--submission", submit(LEADING, saves=True))

    def finish(out, *more):
        process = start(*words, "--out", out, *more)
        process.join()
        assert process.exitcode == 0
        return process

    if not _whole:
        started = time.monotonic()
        finish(tmp_path / "whole")
        _whole.update(seconds=time.monotonic() - started, knns=read(tmp_path / "whole")[1])

    moments = random.Random(seed)
    while True:  # until a kill comes in time
        out, started = tmp_path / f"out-{moments.random()}", time.monotonic()
        killed = start(*words, "--out", out)
        killed.join(moments.uniform(0, _whole["seconds"]))
        if killed.is_alive():
            break
        _whole["seconds"] = time.monotonic() - started
    killed.kill()
    killed.join()
    before, built = read(out)[0], (out / ".checkpoint").exists()
    print("Killed with", sorted(log.stem for log in out.glob("logs/*.log")), len(before))

    resumed = finish(out, "--resume")
    probes, neighbours = read(out)
    np.testing.assert_array_equal(neighbours, _whole["knns"])
    assert all(p in probes for p in before if p["recall"] < 0.8)  # the recheck may retime a winner
    if built:
        assert (out / "logs" / "build.log").read_text() == "built\n"
    assert {path.name for path in out.iterdir()} == {
        "run.json",
        "logs",
        "results-task2",
        "submitted",
    }
    assert leftover_containers(killed.pid) == leftover_containers(resumed.pid) == []
