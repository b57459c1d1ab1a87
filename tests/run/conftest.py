import json
import multiprocessing
import signal
import textwrap
import time
from types import SimpleNamespace

import numpy as np
import pytest

from nearproof.cli import main
from nearproof.runs.job import Request, execute
from nearproof.sandbox.engines.local import LocalRunner
from nearproof.spec.limits import Overrides

EXACT = """
import os, sys, time
import numpy as np

class _Exact:
    def __init__(self, dim, context, **settings):
        self.context, self.settings = context, settings
    def add(self, xb):
        self.xb = xb
    def search(self, xq, k, **probe):
        xb = np.asarray(self.xb, np.float32)
        distances = 1 - xq @ xb.T
        if self.context.metric == "l2":
            distances = np.sqrt(abs(2 * distances - 2 + (xb**2).sum(1) + (xq**2).sum(1)[:, None]))
        ids = np.argsort(distances, axis=1)[:, :k]
        return np.take_along_axis(distances, ids, axis=1), ids

class _Saving(_Exact):
    def save(self, folder):
        np.save(folder / "xb.npy", self.xb)
    @classmethod
    def load(cls, folder, xb, context):
        index = cls(0, context)
        index.xb = np.load(folder / "xb.npy") if xb is None else xb
        return index
"""


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    vectors = np.random.default_rng(0).normal(size=(4040, 64))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    base, queries = vectors[:4000].astype(np.float16), vectors[4000:].astype(np.float32)
    np.save(folder / "base.npy", base)
    np.save(folder / "queries.npy", queries)
    paths = {"dataset": str(folder / "base.npy"), "queries": str(folder / "queries.npy")}
    # With this tier for sift1m, no verdict depends on how busy the machine is.
    scoring = {"latency_threshold_ms": 60_000, "recall_lower_threshold": 0.5}
    config = {
        "baseline": {"recall_at_1": 0.9914, "avg_query_time_ms": 3.85},
        "scoring": {"mode": "latency_gated_recall", **scoring},
    }
    tier = folder / "patient.json"
    tier.write_text(json.dumps(config))
    options = [f"--{name}={path}" for name, path in {**paths, "tier": tier}.items()]
    return SimpleNamespace(base=base, queries=queries, paths=paths, tier=str(tier), options=options)


@pytest.fixture
def submit(tmp_path):
    """Writes a submission whose class `Mine` is exact search, but for the methods given."""

    def write(methods="pass", saves=False, after=""):
        body = textwrap.indent(textwrap.dedent(methods), "    ")
        path = tmp_path / "mine" / "mine.py"
        path.parent.mkdir(exist_ok=True)
        parent = "_Saving" if saves else "_Exact"
        path.write_text(f"{EXACT}\nclass Mine({parent}):\n{body}\n{textwrap.dedent(after)}")
        return path

    return write


@pytest.fixture
def runner(request):
    wants_docker = getattr(request, "param", None) == "docker"
    return request.getfixturevalue("docker_runner") if wants_docker else LocalRunner()


@pytest.fixture
def run(tmp_path, data, runner):
    """Runs a submission, and returns its run.json with `out`, `log` and `exit_status` added."""

    def run_it(submission, task="sift1m", limits=None, **options):
        options = {"out": tmp_path / "out", **data.paths, **options}
        options["tier"] = data.tier if task == "sift1m" else None
        overrides = Overrides(**limits or {})
        job = execute(Request(task, submission=submission, overrides=overrides, **options), runner)
        record = json.loads((job.out / "run.json").read_text())
        log = "".join((job.out / stage["log"]).read_text() for stage in record["stages"])
        return SimpleNamespace(**record, out=job.out, log=log, exit_status=job.record.exit_status)

    return run_it


@pytest.fixture
def start(data):
    """Starts `nearproof run` in a process of its own, forked to spare it the imports."""
    processes = []

    def as_from_a_terminal(arguments):
        # A shell has the jobs that it puts in the background ignore Ctrl-C, and these tests too.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        main(arguments)

    def start_it(*words):
        arguments = ["run", *map(str, words), *data.options[:2]]
        forking = multiprocessing.get_context("fork")
        processes.append(forking.Process(target=as_from_a_terminal, args=[arguments]))
        processes[-1].start()
        return processes[-1]

    yield start_it
    for process in processes:
        process.kill()
        process.join()


@pytest.fixture
def wait_for():
    def wait(log, word, process):
        while not (log.exists() and word in log.read_text()):
            assert process.is_alive()
            time.sleep(0.02)

    return wait
