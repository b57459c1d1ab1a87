import json
import signal
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from nearproof.cli import main


@pytest.fixture
def nearproof(tmp_path, monkeypatch):
    """Calls the command line in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*words, status=0):
        result = CliRunner().invoke(main, list(map(str, words)))
        assert result.exit_code == status, result.output
        return result.output

    return call


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Options for a quick local job."""
    folder, random = tmp_path_factory.mktemp("small"), np.random.default_rng(0)
    vectors = random.normal(size=(2400, 8)) @ random.normal(size=(8, 32))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    np.save(folder / "base.npy", vectors[:2000].astype(np.float16))
    np.save(folder / "queries.npy", vectors[2000:].astype(np.float32))
    return [f"--dataset={folder}/base.npy", f"--queries={folder}/queries.npy", "--runner=local"]


@pytest.fixture(scope="session")
def patient(tmp_path_factory):
    """A tier with a recall gate of 0.8, in which no verdict depends on the machine's load."""
    path = tmp_path_factory.mktemp("tier") / "patient.json"
    scoring = {"mode": "recall_gated_latency_linear", "recall_gate": 0.8, "latency_max_ms": 1e6}
    baseline = {"recall_at_1": 0.9914, "avg_query_time_ms": 3.85}
    path.write_text(json.dumps({"baseline": baseline, "scoring": scoring}))
    return f"--tier={path}"


@pytest.fixture
def last_run():
    return lambda: json.loads(max(Path("runs").glob("*/run.json"), key=_written).read_text())


def _written(path):
    return path.stat().st_mtime_ns
