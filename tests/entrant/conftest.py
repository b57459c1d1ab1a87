from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from nearproof.cli import main


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    vectors = np.random.default_rng(0).normal(size=(540, 16)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    base, queries = vectors[:500], vectors[500:]
    np.save(folder / "base.npy", base)
    np.save(folder / "queries.npy", queries)
    options = f"--dataset={folder}/base.npy", f"--queries={folder}/queries.npy"
    return SimpleNamespace(base=base, queries=queries, options=options)


@pytest.fixture
def nearproof(tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, [*map(str, words)])
