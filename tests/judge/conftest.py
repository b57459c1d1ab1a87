from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.data import load_dataset


@pytest.fixture
def nearproof():
    return lambda *words: CliRunner().invoke(main, [str(word) for word in words])


@pytest.fixture
def laion(tmp_path, monkeypatch):
    """A small SISAP dataset in the current folder, and every row ranked for each query."""
    monkeypatch.setenv("NEARPROOF_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    points = np.random.default_rng(0).normal(0.3, size=(1050, 16)).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    table = 1 - np.float64(points[1000:]) @ np.float64(points[:1000]).T
    ranked, distances = np.argsort(table, axis=1), np.float32(np.sort(table, axis=1))
    gold = "gold-standard-dbsize=1K--queries.h5"
    for name, arrays in {
        "clip-n=1K.h5": {"emb": points[:1000]},
        "queries.h5": {"emb": points[1000:]},
        gold: {"knns": ranked[:, :100] + 1, "dists": distances[:, :100]},
    }.items():
        with h5py.File(name, "w") as file:
            file.update(arrays)
    dataset = load_dataset("clip-n=1K.h5", metric="ip", k=30)
    return SimpleNamespace(dataset=dataset, gold=gold, ids=ranked, distances=distances)
