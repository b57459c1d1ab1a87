"""`make test-engines`: this machine's Compose against the virtual machine's Docker.

That stands in for Docker Desktop. The project's folder is shared by SSHFS, from a server that is
not root, so it has no sockets and no hard links, and its files cannot change their owner.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from tests.compose.test_up import ENTRY
from tests.engines.vm.machine import SFTP_SERVER

NOBODY = 65534
SERVICES = ["setup", *(f"laion-task1{stage}" for stage in ("", "-build", "-search", "-recheck"))]


@pytest.fixture(scope="module")
def project(machine):
    machine.run("root", "systemctl start docker")
    with TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(Path(__file__).parents[3] / "docker-compose.yml", folder)
        share = f"mkdir {folder}; sshfs -o passive,allow_other,disable_hardlink :{folder} {folder}"
        ssh = [*machine.ssh("root", "-L", f"{folder}/engine:/var/run/docker.sock"), share]
        server = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with (
            subprocess.Popen(SFTP_SERVER, **server, **pipes) as files,
            subprocess.Popen(ssh, stdin=files.stdout, stdout=files.stdin) as link,
        ):
            try:
                os.chown(folder, NOBODY, NOBODY)
                machine.run(
                    "root", f"timeout 60 sh -c 'until mountpoint {folder}; do sleep 1; done'"
                )
                yield folder
            finally:
                link.kill()
                files.kill()


def run(project, *command):
    settings = {"DOCKER_HOST": f"unix://{project}/engine", "NEARPROOF_CACHE": f"{project}/cache"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(command, cwd=project, env=os.environ | settings, timeout=1800, **options)
    print(f"\n$ {' '.join(command)}\n{done.stdout}")
    return done


def test_nearproof_run_says_what_to_do_in_seconds(project):
    started = time.monotonic()
    done = run(project, sys.executable, "-m", "nearproof", "run", "sift1m")
    assert (done.returncode, "`docker compose up`" in done.stdout) == (3, True)
    assert time.monotonic() - started < 20


def test_compose_runs_and_judges_an_entry(project):
    data = project / "data"
    data.mkdir()
    vectors = np.random.default_rng(0).normal(size=(210, 8)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    np.save(data / "base.npy", vectors[10:])
    np.save(data / "queries.npy", vectors[:10])
    (data / "entry.py").write_text(ENTRY)
    inputs = [f"--dataset={data}/base.npy", f"--queries={data}/queries.npy"]
    inputs += [f"--submission={data}/entry.py"]
    env = run(
        project, sys.executable, "-m", "nearproof.tools.compose", "env", "laion-task1", *inputs
    )
    assert env.returncode == 0
    run(project, "chown", "-R", f"{NOBODY}:{NOBODY}", "data", "cache", "runs", "docker-compose.yml")

    run(project, "docker", "compose", "up", "--no-deps", *SERVICES)
    (path,) = project.glob("runs/laion-task1-*/run.json")
    record = json.loads(path.read_text())
    assert record["status"] == "ok"
    assert any("no hard links" in note for note in record["notes"])
    assert all(limit["enforced"] for limit in record["stages"][0]["limits"].values())
