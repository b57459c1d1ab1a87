"""`nearproof shell`, typed at through a real terminal."""

import os
import select
import subprocess
import sys
import time

import numpy as np
import pytest
from click.testing import CliRunner

from nearproof.cli import main

PAUSES = """
def search(self, xq, k):
    secret = 6 * 7
    breakpoint()
    return super().search(xq, k)
"""
RUNNERS = ["local", pytest.param("docker", marks=pytest.mark.docker)]


class Session:
    def __init__(self, words, cwd):
        self.outer, inner = os.openpty()
        command = [sys.executable, "-m", "nearproof", "shell", *map(str, words)]
        self.process = subprocess.Popen(command, stdin=inner, stdout=inner, stderr=inner, cwd=cwd)
        os.close(inner)
        self.unread = ""

    def until(self, text):
        deadline = time.monotonic() + 300
        while text not in self.unread:
            assert time.monotonic() < deadline and self.process.poll() is None, self.unread
            if select.select([self.outer], [], [], 0.1)[0]:
                self.unread += os.read(self.outer, 1 << 16).decode(errors="replace")
        seen, _, self.unread = self.unread.partition(text)
        return seen

    def type(self, line, until):
        os.write(self.outer, f"{line}\r".encode())
        return self.until(until)


@pytest.fixture
def shell(data, tmp_path):
    sessions = []

    def open_it(*words):
        sessions.append(Session(["sift1m", *words, *data.options], tmp_path))
        sessions[-1].until("are kept.")
        return sessions[-1]

    yield open_it
    for session in sessions:
        session.process.terminate()
        session.process.wait()
        os.close(session.outer)


@pytest.mark.parametrize("runner_name", RUNNERS)
def test_a_breakpoint_an_edit_and_a_profile(shell, submit, tmp_path, runner_name):
    session = shell("--submission", submit(PAUSES), "--runner", runner_name, "--memory", "700m")
    session.type("python try.py", "(Pdb)")
    session.type("p secret, xq.shape", "(42, (40, 64))")
    session.type("continue", "{}: ")
    if runner_name == "docker":
        limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
        session.type(limit, str(700 << 20))

    submit("def add(self, xb):\n    self.xb = xb\n    print('EDI' + 'TED')")
    session.type("mkdir kept; python -m cProfile -o kept/all.prof try.py; echo end$?", "EDITED")
    session.until("end0")
    session.type("echo asleep$?; sleep 999", "asleep0")
    time.sleep(0.2)
    session.type("\x03", "\n")  # Ctrl-C stops the command, and not nearproof
    session.type("exit 7", "The files are in")
    assert session.process.wait() == 7
    [profile] = tmp_path.glob("runs/sift1m-shell-*/kept/build/all.prof")
    assert b"mine.py" in profile.read_bytes()
    assert not list(tmp_path.glob(".nearproof-*"))


def test_with_a_kept_index_it_is_the_search_stage(run, submit, data, tmp_path):
    kept = run(submit(saves=True), keep_index=True).out
    path = submit("def add(self, xb):\n    raise SystemExit('built again')", saves=True)
    words = ["sift1m", "--submission", path, "--index-from", kept, *data.options, "--runner=local"]
    command = [sys.executable, "-m", "nearproof", "shell", *words, "--command", "python try.py"]
    ended = subprocess.run(command, input="", capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode == 0 and "{}: " in ended.stdout
    assert "Starting the search stage" in ended.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("method", ["search", "graph"])
def test_the_script_makes_a_graph_by_either_method(submit, data, tmp_path, method):
    methods = {
        "search": "def search(self, xq, k): print('BY search', k); return super().search(xq, k)",
        "graph": "def graph(self, k): print('BY graph', k); return None, np.ones((200, k), int)",
    }
    np.save(tmp_path / "few.npy", data.base[:200])
    words = ["sisap26-task1", "--submission", submit(methods[method]), "--dataset=few.npy"]
    words += ["--runner=local", "--command", "python try.py"]
    command = [sys.executable, "-m", "nearproof", "shell", *words]
    ended = subprocess.run(command, input="", capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode == 0, ended.stdout
    assert f"BY {method} {15 + (method == 'search')}" in ended.stdout


def test_a_folder_that_could_not_take_the_kept_files_is_refused_first(tmp_path):
    (tmp_path / "earlier").touch()
    result = CliRunner().invoke(main, ["shell", "sift1m", "--runner=local", f"--out={tmp_path}"])
    assert result.exit_code == 2 and "is not empty" in result.output
