"""Tasks under the real Compose, on a user's own files. One fails, and the next passes."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.docker

OWNER = 4321 if os.getuid() == 0 else os.getuid()
TASKS = ("laion-task3", "sift1m", "laion-task1")
ENTRY = """
import os, sys, time
import numpy as np

class Exact:
    def __init__(self, dim): ...
    def add(self, xb): self.xb = np.array(xb)
    def save(self, folder): np.save(folder / "xb.npy", self.xb)

    @classmethod
    def load(cls, folder, xb):
        print("user", os.getuid(), "sees", *sorted(os.listdir("/mnt")))
        for mark in ("/tmp/mark", "/dev/shm/mark", "mark"):
            print("found" * os.path.exists(mark), file=sys.stderr, end="")
            open(mark, "w")
        index = cls(xb.shape[1])  # task 3 gives no xb
        index.xb = np.load(folder / "xb.npy")
        return index

    def search(self, xq, k):
        time.sleep(0.5 * (k > 1))  # so that other tests cannot disturb a lap by a tenth
        distances = np.linalg.norm(xq[:, None] - self.xb, axis=2)
        return np.sort(distances)[:, :k], np.argsort(distances)[:, :k]
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    if subprocess.run(["docker", "compose", "version"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Compose v2")
    folder = tmp_path_factory.mktemp("project")
    shutil.copy(Path(__file__).parents[2] / "docker-compose.yml", folder)
    data = folder / 'Ann\'s "$HOME" é #1'
    data.mkdir()
    vectors = np.random.default_rng(0).random((220, 8), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)  # then both metrics agree
    np.save(data / "base.npy", vectors[20:])
    np.save(data / "queries.npy", vectors[:20])
    (data / "entry.py").write_text(ENTRY)

    settings = {"NEARPROOF_CACHE": str(folder / "cache"), "COMPOSE_PROJECT_NAME": uuid.uuid4().hex}

    def run(*command):
        subprocess.run(command, cwd=folder, env=os.environ | settings, check=True, timeout=900)

    for task in TASKS:
        inputs = ["--dataset", data / "base.npy", "--queries", data / "queries.npy"]
        inputs += ["--submission", data / "entry.py"]
        run(sys.executable, "-m", "nearproof.tools.compose", "env", task, *inputs)
    settings["NEARPROOF_USER"] = f"{OWNER}:{os.getgid()}"
    run("chown", "-R", str(OWNER), "cache")
    stages = ("", "-build", "-search", "-recheck")
    services = [task + stage for task in TASKS for stage in stages]
    try:
        run("docker", "compose", "up", "--no-deps", "setup", *services)
    finally:
        run("docker", "compose", "down", "--volumes", "--timeout", "1")
    return folder


def only_run(project, task):
    (folder,) = project.glob(f"runs/{task}-*")
    return folder, json.loads((folder / "run.json").read_text())


def test_a_stage_that_fails_is_judged_and_the_next_task_follows(project):
    (failed_folder, failed), (_, passed) = (only_run(project, task) for task in TASKS[:2])
    assert failed["status"] == "crashed"
    assert "AttributeError" in failed["reason"]
    assert (passed["status"], passed["score"]) == ("ok", 100)
    ended_ns = (failed_folder / "run.json").stat().st_mtime_ns
    assert ended_ns < next(project.glob("runs/sift1m-*/submitted")).stat().st_mtime_ns


def test_task_3_searches_as_the_user_and_without_the_dataset(project):
    log = (only_run(project, "laion-task3")[0] / "logs/search.log").read_text()
    assert f"user {OWNER} sees control index scratch submission\n" in log


def test_each_lap_has_a_container_that_keeps_nothing_of_the_last(project):
    folder, record = only_run(project, "laion-task1")
    logs = [(folder / stage["log"]).read_text() for stage in record["stages"][2:]]
    assert len(logs) >= 4, record["reason"]
    assert set(logs) == {f"user {OWNER} sees control dataset index scratch submission\n"}


def test_the_limits_are_in_force_and_the_weaker_guarantees_are_named(project):
    record = only_run(project, "sift1m")[1]
    for stage in record["stages"]:
        for name in ("memory_bytes", "pids", "no_network", "read_only_root", "no_capabilities"):
            assert stage["limits"][name]["enforced"], name
    assert record["stages"][0]["stored_bytes"] >= 200 * 8 * 4
    assert any("nobody watches a stage from outside" in note for note in record["notes"])


def test_the_run_is_the_users_and_nothing_stays_with_the_services(project):
    folder = only_run(project, "sift1m")[0]
    assert {path.stat().st_uid for path in [folder, *folder.rglob("*")]} == {OWNER}
    assert not list(project.glob("runs/.compose/*/*/*/*"))
