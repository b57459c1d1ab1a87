import json
import signal
from pathlib import Path
from types import SimpleNamespace

import h5py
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
        result = CliRunner().invoke(main, list(map(str, words)), env={"COLUMNS": "200"})
        assert status in (result.exit_code, None), result.output
        return result.output

    return call


@pytest.fixture
def run(nearproof):
    """Runs a task, locally unless told otherwise. Returns run.json, with `said` and `out`."""

    def run_it(task, *words, status=0):
        out = Path(f"run-{len(list(Path().glob('run-*')))}")
        said = nearproof("run", task, "--runner=local", "--out", out, *words, status=status)
        return SimpleNamespace(**json.loads((out / "run.json").read_text()), said=said, out=out)

    return run_it


def _nearest(queries, base):
    return np.argsort(-(queries.astype(float) @ base.astype(float).T), axis=1, kind="stable")


@pytest.fixture(scope="session")
def official(tmp_path_factory):
    """A folder as the organisers lay one out, with the truth of its queries and of its graph."""
    folder, random = tmp_path_factory.mktemp("official"), np.random.default_rng(0)
    vectors = random.normal(size=(1700, 8)) @ random.normal(size=(8, 24))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    base, queries = vectors[:1500], vectors[1500:]
    truth, graph = _nearest(queries, base)[:, :100], _nearest(base, base)[:, :32]
    with h5py.File(folder / "tiny.h5", "w") as file:
        file["train"], file["allknn/knns"] = base, (graph + 1).astype(np.int32)
        file["held/asked"], file["held/answers"] = queries, truth + 1
    config = {"task": "task2", "data": "train", "queries": "held/asked", "k": 30}
    config |= {"gt_I": ["held", "answers"], "dataset_name": "tiny-dev", "filename": "tiny.h5"}
    (folder / "config.json").write_text(json.dumps(config))
    facts = {"base": base, "queries": queries, "truth": truth, "graph": graph, "config": config}
    return SimpleNamespace(folder=folder, option=f"--dataset={folder}", **facts)
