"""Runs that are stopped, and runs that meet."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from nearproof.errors import InputError
from nearproof.runs.ranking import Standing
from nearproof.runs.stored import load_runs

# It tells what it does, and hangs at the step that the file `hang` names.
# Its first probe misses the gate: as the winner, that would be its own lap and need no recheck.
STEPS = """
    def probes(self): return [{"n": n} for n in (1, 2, 3)]
    def add(self, xb): step("build"); self.xb = xb
    def search(self, xq, k, n):
        step("recheck" if "recheck" in os.getcwd() else f"probe{n}")
        return super().search(xq if n > 1 else -xq, k)
"""
STEP = """
def step(name):
    print(name)
    if os.path.exists("../../hang") and open("../../hang").read() == name: time.sleep(120)
"""
OPTIONS = ("laion-task1", "--runner=local")


@pytest.fixture
def stuck(start, submit, wait_for, tmp_path):
    """A run that hangs at a step, which a later one will pass."""

    def begin(step, saves=True):
        (tmp_path / "hang").write_text(step)
        path = submit(STEPS, saves, STEP)
        process = start(*OPTIONS, "--submission", path, "--out", tmp_path / "out")
        stage = step if step in ("build", "recheck") else "search" if saves else "build"
        wait_for(tmp_path / "out" / "logs" / f"{stage}.log", step, process)
        return process, path

    return begin


def stop(process, number, tmp_path):
    os.kill(process.pid, number)
    process.join()
    (tmp_path / "hang").unlink()
    return json.loads((tmp_path / "out" / "run.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("number", "step", "saves", "builds", "kept"),
    [
        (signal.SIGINT, "build", True, 2, 0),
        (signal.SIGTERM, "probe3", True, 1, 2),
        (signal.SIGKILL, "probe2", True, 1, 1),
        (signal.SIGKILL, "recheck", True, 1, 3),
        (signal.SIGKILL, "probe3", False, 2, 2),
    ],
)
def test_a_stopped_run_resumes_where_it_was(
    stuck, run, tmp_path, number, step, saves, builds, kept
):
    process, path = stuck(step, saves)
    before = stop(process, number, tmp_path)
    assert process.exitcode == (-9 if number == signal.SIGKILL else 130)
    assert (before["status"], len(before["probes"])) == ("interrupted", kept)
    assert (before["reason"] == "The run was interrupted.") == (number != signal.SIGKILL)

    result = run(path, "laion-task1", resume=True, recheck=False)
    assert (result.status, result.resumes, len(result.probes)) == ("ok", 1, 3)
    unranked = {"querytime_interval": None}  # the winner gets a new one at the end
    after = [probe | unranked for probe in result.probes[:kept]]
    assert after == [probe | unranked for probe in before["probes"]]
    assert result.log.split().count("build") == builds
    left = {path.name for path in result.out.iterdir()}
    assert left == {"run.json", "logs", "results-task1", "submitted"}
    assert len(list(result.out.rglob("*.h5"))) == 3


def test_a_resume_of_something_else_is_refused_and_changes_nothing(stuck, run, data, tmp_path):
    process, path = stuck("probe2")
    stop(process, signal.SIGTERM, tmp_path)
    before = contents(tmp_path / "out")
    np.save(tmp_path / "other.npy", data.queries[::-1])
    changes = {
        "data": {"queries": str(tmp_path / "other.npy")},
        "--seed": {"seed": 1},
        "--cpus, --memory": {"limits": {"memory_bytes": 1 << 30}},
        r"task or tier \(its rules differ in name, .*limits": {"task": "laion-task2"},
    }
    for name, change in changes.items():
        with pytest.raises(InputError, match=f"had another {name}"):
            run(path, **{"task": "laion-task1", **change}, resume=True)
    path.write_text(path.read_text() + "# edited")
    with pytest.raises(InputError, match="had another submission"):
        run(path, "laion-task1", resume=True)
    assert contents(tmp_path / "out") == before


def test_resuming_starts_a_new_run_and_leaves_a_judged_one_as_it_is(run, submit):
    path = submit("def add(self, xb): print('built'); 1 / 0")
    before = contents(run(path, resume=True).out)
    again = run(path, resume=True)
    assert (again.status, again.exit_status, contents(again.out)) == ("crashed", 1, before)


def test_someone_elses_run_json_is_not_resumed(run, submit, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "run.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="not the record of a run"):
        run(submit(), resume=True)
    assert (tmp_path / "out" / "run.json").read_text() == '{"mine": 1}'


def test_a_run_that_is_going_cannot_be_taken_over(stuck, run):
    process, path = stuck("build")
    with pytest.raises(InputError, match="in use by a run that is still going"):
        run(path, "laion-task1", resume=True)
    assert process.is_alive()


def test_two_runs_at_once_share_a_cold_cache_and_get_a_folder_each(
    start, submit, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NEARPROOF_CACHE", str(tmp_path / "cache"))
    path = submit()
    for process in [start(*OPTIONS, "--submission", path) for _ in range(2)]:
        process.join()
        assert process.exitcode == 0
    assert len(list(Path("runs").glob("*/results-task1/*/*/probe-01.h5"))) == 2


# Each build misses more neighbours than the one before it, and its second probe misses none.
UNLUCKY = """
    def probes(self): return [{"n": 1}, {"n": 2}, {"n": 3}]
    def add(self, xb):
        self.xb, self.missed = xb, 7 if os.path.exists("../../built") else 3
        open("../../built", "w")
    def search(self, xq, k, n):
        step(f"probe{n}")
        distances, ids = super().search(xq, k)
        ids[:, k - self.missed :] = ids[:, k - self.missed :] * (n > 1) - (n == 1)
        time.sleep(0.1 * (n - 1))
        return distances, ids
"""


def test_a_second_build_is_not_held_to_the_first_ones_answers(
    start, submit, wait_for, run, tmp_path
):
    (tmp_path / "hang").write_text("probe3")
    path = submit(UNLUCKY, after=STEP)
    process = start(*OPTIONS, "--submission", path, "--out", tmp_path / "out")
    wait_for(tmp_path / "out" / "logs" / "build.log", "probe3", process)
    assert stop(process, signal.SIGTERM, tmp_path)["probes"][0]["recall"] == 0.9
    result = run(path, "laion-task1", resume=True)
    assert (result.status, result.winner) == ("ok", 2)
    assert result.probes[0]["recall"] == pytest.approx(23 / 30)


def test_a_run_that_is_going_is_reported_as_running(stuck, tmp_path):
    def verdict():
        return Standing(*load_runs([tmp_path / "out"]), "", None).verdict

    process, _ = stuck("build")
    assert verdict() == "running"
    stop(process, signal.SIGKILL, tmp_path)
    assert verdict() == "interrupted"
