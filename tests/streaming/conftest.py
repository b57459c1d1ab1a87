import textwrap
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.runs.job import Request, execute
from nearproof.sandbox.engines.local import LocalRunner
from nearproof.spec.limits import Overrides

EXACT = """
import os, time
import numpy as np

class _Exact:
    def __init__(self, dim, context):
        self.context, self.xb, self.ids = context, np.empty((0, dim), "f4"), np.empty(0, int)
    def insert(self, xb, ids):
        assert not np.isin(ids, self.ids).any()
        self.xb, self.ids = np.vstack([self.xb, xb]), np.append(self.ids, ids)
    def delete(self, ids):
        stays = ~np.isin(self.ids, ids)
        self.xb, self.ids = self.xb[stays], self.ids[stays]
    def nearest(self, xq, k, every=1):
        xb, ids = self.xb[::every].astype(float), self.ids[::every]
        return ids[np.argsort((xb**2).sum(1) - 2 * xq @ xb.T, axis=1)[:, :k]]
    def search(self, xq, k, every=1):
        return None, self.nearest(xq, k, every)
"""
CHANGES = [
    {"operation": "insert", "start": 0, "end": 600},
    {"operation": "insert", "start": 1000, "end": 1400},
    {"operation": "delete", "start": 0, "end": 300},
    {
        "operation": "replace",
        "tags_start": 300,
        "tags_end": 400,
        "ids_start": 2000,
        "ids_end": 2100,
    },
    {"operation": "delete", "start": 1000, "end": 1200},
    {"operation": "insert", "start": 0, "end": 100},
]


def write_stream(folder, base, queries, changes):
    """A search follows each change."""
    for name, rows in {"base": base, "query": queries}.items():
        suffix = {"float32": "fbin", "uint8": "u8bin"}[rows.dtype.name]
        (folder / f"{name}.{suffix}").write_bytes(np.uint32(rows.shape).tobytes() + rows.tobytes())
    steps = [step for change in changes for step in (change, {"operation": "search"})]
    book = {"tiny": {"max_pts": 1000, **dict(enumerate(steps, 1))}}
    (folder / "book.yaml").write_text(yaml.safe_dump(book, sort_keys=False))
    return SimpleNamespace(folder=str(folder), base=base, queries=queries)


@pytest.fixture(scope="session")
def stream(tmp_path_factory):
    vectors = np.random.default_rng(0).normal(size=(3100, 12)).astype(np.float32)
    folder = tmp_path_factory.mktemp("streams") / "tiny"
    folder.mkdir()
    return write_stream(folder, vectors[:3000], vectors[3000:], CHANGES)


@pytest.fixture
def submit(tmp_path):
    """Writes a submission whose class is exact search, but for the methods given."""

    def write(methods="pass", name="mine", **manifest):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        body = textwrap.indent(textwrap.dedent(methods), "    ")
        (folder / "mine.py").write_text(f"{EXACT}\nclass Mine(_Exact):\n{body}\n")
        manifest |= {"name": name, "entry": "mine.py:Mine"}
        (folder / "submission.yaml").write_text(yaml.safe_dump(manifest))
        return folder

    return write


@pytest.fixture
def run(tmp_path, stream):
    def run_it(submission, runner=None, dataset=stream.folder, limits=None, **options):
        out, overrides = tmp_path / "runs" / submission.name, Overrides(**limits or {})
        options |= {"submission": submission, "overrides": overrides}
        job = execute(Request("bigann-streaming", out, dataset, **options), runner or LocalRunner())
        job.log = "".join((out / stage.log).read_text() for stage in job.record.stages)
        return job

    return run_it


@pytest.fixture
def nearproof(tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)))
