"""Faults of the machine, which end with exit status 3 and never blame the submission."""

import json
import os
import select
import shlex
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

from nearproof.errors import MachineError
from nearproof.sandbox.engines import choose_runner

NAMESPACE = ["unshare", "--user", "--map-root-user", "--mount"]
NOBODY = 65534


@pytest.fixture
def on_small_disk(data, tmp_path):
    """Runs a script in which disk/ is a real file system of 80 MiB, and `run` is the command."""
    if subprocess.run([*NAMESPACE, "mount", "-t", "tmpfs", "none", tmp_path]).returncode:
        pytest.skip("this user cannot mount a tmpfs")

    def run_script(submission, script):
        words = [sys.executable, "-m", "nearproof", "run", "laion-task1", *data.options[:2]]
        words += ["--runner=local", f"--submission={submission}", "--out=disk/out", "--no-recheck"]
        lines = [
            "mkdir disk; mount -t tmpfs -o size=80m none disk",
            f'run() {{ {shlex.join(words)} "$@" >&2; echo $?; }}',
            script,
            "cp disk/out/run.json .",
        ]
        command = [*NAMESPACE, "sh", "-c", "\n".join(lines)]
        said = subprocess.check_output(command, cwd=tmp_path, text=True)
        return said.split(), json.loads((tmp_path / "run.json").read_text())

    return run_script


@pytest.mark.parametrize(
    "saving",
    [
        "(folder / 'x').write_bytes(bytes(90 << 20))",
        "(folder / 'x').write_bytes(bytes(30 << 20))",  # it fits, but into the host's reserve
        "os.posix_fallocate(os.open(folder / 'x', os.O_CREAT | os.O_RDWR), 0, 90 << 20)",
    ],
)
def test_an_index_within_its_limit_that_the_disk_cannot_hold(on_small_disk, submit, saving):
    path = submit(f"def save(self, folder): {saving}", saves=True)
    said, record = on_small_disk(path, "run; ls disk/out")
    assert said == ["3", "logs", "run.json", "submitted"]
    assert (record["status"], record["machine_fault"]) == ("interrupted", True)
    assert "disk" in record["reason"]


def test_a_disk_that_something_else_fills_loses_nothing(on_small_disk, submit):
    neighbour = """
    def probes(self): return [{"n": 1}, {"n": 2}]
    def add(self, xb): print("built"); self.xb = xb
    def search(self, xq, k, n):
        if n == 2 and not os.path.exists("../../other"): os.system("cat /dev/zero > ../../other")
        return super().search(xq, k)
    """
    script = "run; truncate -s 0 disk/other; run --resume; cat disk/out/logs/build.log"
    said, record = on_small_disk(submit(neighbour, saves=True), script)
    assert (said, len(record["probes"])) == (["3", "0", "built"], 2)


@pytest.fixture
def engine_socket(monkeypatch):
    """The path that DOCKER_HOST names. It is short, as a socket's has to be."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/engine")
        yield Path(folder, "engine")


def test_an_engine_that_refuses_the_user_is_an_error_and_no_reason_to_run_locally(
    engine_socket, monkeypatch
):
    monkeypatch.setenv("DOCKER_CONFIG", str(engine_socket.parent))
    user = os.geteuid()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(engine_socket))
        listener.listen()
        engine_socket.chmod(0)
        os.seteuid(user or NOBODY)  # root is never refused
        try:
            with pytest.raises(MachineError, match="refuses this user"):
                choose_runner(None)
        finally:
            os.seteuid(user)


ENGINE = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")


class Relay(socketserver.BaseRequestHandler):
    """Passes a connection on to the engine, until the server's `gone` is set."""

    def handle(self):
        with socket.socket(socket.AF_UNIX) as engine:
            engine.connect(ENGINE)
            other = {self.request: engine, engine: self.request}
            while not self.server.gone.is_set():
                for end in select.select(other, [], [], 0.05)[0]:
                    if not (chunk := end.recv(1 << 16)):
                        return
                    other[end].sendall(chunk)


@pytest.mark.docker
def test_an_engine_that_goes_away_leaves_a_run_to_resume(
    docker_runner,
    engine_socket,
    start,
    submit,
    wait_for,
    leftover_containers,
    tmp_path,
    monkeypatch,
):
    waiting = """
    def add(self, xb):
        print("building")
        while not os.path.exists("go"): time.sleep(0.01)
        self.xb = xb
    """
    out = tmp_path / "out"
    words = ("laion-task1", "--runner=docker", "--submission", submit(waiting), "--out", out)
    with socketserver.ThreadingUnixStreamServer(str(engine_socket), Relay) as relay:
        relay.gone = threading.Event()
        first = start(*words)
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        try:
            wait_for(out / "logs" / "build.log", "building", first)
        finally:
            engine_socket.unlink()
            relay.gone.set()
            relay.shutdown()
    (out / ".scratch-build" / "go").touch()
    first.join()
    record = json.loads((out / "run.json").read_text())
    assert (first.exitcode, record["machine_fault"], len(record["probes"])) == (3, True, 1)
    assert "Docker failed to" in record["reason"]

    monkeypatch.setenv("DOCKER_HOST", f"unix://{ENGINE}")
    deadline = time.monotonic() + 30
    while any(container["State"] == "running" for container in leftover_containers(first.pid)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    second = start(*words, "--resume", "--no-recheck")
    wait_for(out / "logs" / "build.log", "building\nbuilding", second)
    (out / ".scratch-build" / "go").touch()
    second.join()
    assert (second.exitcode, leftover_containers(first.pid)) == (0, [])


def test_a_stage_that_does_not_start_leaves_the_folder_free(run, submit, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "false")
        with pytest.raises(MachineError, match="did not start"):
            run(submit(), "laion-task1")
    assert run(submit(), "laion-task1", recheck=False).status == "ok"
