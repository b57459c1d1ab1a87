"""A cluster of containers, each with its own name, address and processes, on a private network.

They borrow this Python, and share only the test's folder.
"""

import json
import os
import secrets
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import docker
import pytest

from nearproof import api
from nearproof.locks import try_folder
from nearproof.paths import PROJECT
from nearproof.progress import silent
from nearproof.sandbox.engines.docker import OWNER_LABEL, DockerRunner
from nearproof.sandbox.images.base import ensure_base

pytestmark = pytest.mark.docker
SCHEDULER = "tcp://head:8786"
ENTRY = """
import socket, time
from pathlib import Path
import numpy as np
HOME = Path({home!r})
def note(event):
    with (HOME / "events").open("a") as events:
        print(event, socket.gethostname(), file=events)
class Entry:
    def __init__(self, dim):
        pass
    def add(self, xb):
        note("build")
        self.xb = xb.astype(float)
    def save(self, folder):
        np.save(folder / "rows.npy", self.xb)
    @classmethod
    def load(cls, folder, xb):
        index = cls(0)
        index.xb = np.load(folder / "rows.npy")
        return index
    def probes(self):
        return [dict(share=0.5), dict(share=1)]
    def search(self, xq, k, share):
        note(share)
        while share == 1 and (HOME / "hold").exists():
            time.sleep(0.05)
        distances = 1 - xq @ self.xb[: int(share * len(self.xb))].T
        return np.sort(distances)[:, :k], np.argsort(distances)[:, :k]
"""


@pytest.fixture
def start(home, tmp_path):
    """Runs a module of Python on a new host."""
    engine = docker.from_env()
    lent = {"/usr", sys.prefix, sys.base_prefix, str(PROJECT)}
    volumes = [f"{path}:{path}:ro" for path in lent] + [f"{tmp_path}:{tmp_path}"]
    image, user = ensure_base(engine, silent), DockerRunner().user
    with ExitStack() as stack:
        network = engine.networks.create(f"nearproof-test-{secrets.token_hex(6)}", internal=True)
        stack.callback(network.remove)

        def start_host(name, *words):
            container = engine.containers.create(
                image,
                [sys.executable, "-m", *map(str, words)],
                hostname=name,
                user=user,
                volumes=volumes,
                working_dir=str(tmp_path),
                environment={"NEARPROOF_CACHE": os.environ["NEARPROOF_CACHE"], "HOME": "/tmp"},
                network=network.name,
                networking_config={network.name: engine.api.create_endpoint_config([name])},
                use_config_proxy=False,
                mem_limit="2g",
            )
            stack.callback(container.remove, force=True)
            container.start()
            return container

        yield start_host


def test_the_run_of_a_host_that_dies_resumes_on_another(home, start):
    (home / "entry.py").write_text(ENTRY.format(home=str(home)))
    (home / "hold").touch()
    matrix = json.loads((home / "matrix.yaml").read_text())
    matrix["submissions"] = ["entry.py", f"git+file://{home}/absent".replace(" ", "%20")]
    (home / "matrix.yaml").write_text(json.dumps(matrix))

    start("head", "distributed.cli.dask_scheduler", "--host=head", "--no-dashboard")
    worker = "distributed.cli.dask_worker", SCHEDULER, "--nthreads=1", "--no-nanny"
    workers = {name: start(name, *worker, "--no-dashboard") for name in ("ada", "ben")}
    command = "nearproof", "run", "--matrix", home / "matrix.yaml", "--out=out", "--runner=local"
    client = start("client", *command, "--cluster", SCHEDULER)

    def events():
        return [tuple(line.split()) for line in (home / "events").read_text().splitlines()]

    def wait_for(condition):
        deadline = time.monotonic() + 300
        while not (value := condition()):
            client.reload()
            assert client.status == "running" and time.monotonic() < deadline, client.logs()
            time.sleep(0.5)
        return value

    dead = wait_for(lambda: dict(events()).get("1"))
    [survivor] = workers.keys() - {dead}
    workers[dead].kill()
    wait_for(lambda: ("1", survivor) in events())
    (home / "hold").unlink()
    assert client.wait(timeout=300)["StatusCode"] == 2, client.logs()

    run, absent = api.load_runs("out")
    assert (run.status, run.record.winner, run.record.resumes) == ("ok", 2, 1), client.logs()
    assert [host for event, host in events() if event == "build"] == [dead]
    assert [probe.recall for probe in run.probes] == [pytest.approx(0.5, abs=0.15), 1]
    assert sorted(Path("out").rglob("*.h5")) == [probe.file for probe in run.probes]
    assert len({probe.file.parent for probe in run.probes}) == 1
    assert not [*Path("out").rglob(".*"), *Path("out").rglob("index")]
    assert (absent.status, absent.board) == ("not_started", run.board)
    assert "cannot be fetched" in absent.reason


def test_the_container_of_a_dead_host_is_removed_and_that_of_a_live_one_stays(tmp_path):
    engine, control = docker.from_env(), tmp_path / "control"
    control.mkdir()
    with try_folder(control, shared=True):
        stage = engine.containers.run(
            ensure_base(engine, silent),
            "true",
            detach=True,
            labels={OWNER_LABEL: "ada:1"},
            volumes=[f"{control}:/mnt/control"],
            network_mode="none",
        )
        stage.wait()
        DockerRunner()._remove_orphans()
        assert engine.api.containers(all=True, filters={"id": stage.id})
    DockerRunner()._remove_orphans()
    assert not engine.api.containers(all=True, filters={"id": stage.id})
    assert not control.exists()
