"""A new sort of search is one file and one task, and the core runs, reports and reproduces it."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from nearproof import api
from nearproof.cli import main
from nearproof.neighbours import workloads

TASK = """
name: colours
space: coloured
metric: l2
k: 5
limits: {build_timeout: 1m, search_timeout: 1m}
scoring: {rule: fastest_at_gate, recall_gate: 0.9}
"""
ENTRY = """
import numpy as np

class Index:
    def __init__(self, dim): ...
    def add(self, xb, colours): self.xb, self.colours = xb, colours
    def search(self, xq, k, wanted):
        distances = np.linalg.norm(xq[:, None] - self.xb, axis=2)
        distances += {penalty} * (wanted != self.colours.T)
        return np.sort(distances)[:, :k], np.argsort(distances)[:, :k]
"""


def nearproof(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folders = [*workloads.__path__, str(Path(__file__).with_name("workloads"))]
        patch.setattr(workloads, "__path__", folders)  # as if the file lay in the package
        patch.setattr("signal.signal", lambda *_: None)
        patch.chdir(tmp_path_factory.mktemp("workload"))
        Path("colours.yaml").write_text(TASK)
        vectors = np.random.default_rng(0).normal(size=(530, 4)).astype(np.float32)
        np.save("rows.npy", vectors[30:])
        np.save("queries.npy", vectors[:30])
        results = {}
        for name, penalty in {"filtering": 100, "heedless": 0}.items():
            Path(f"{name}.py").write_text(ENTRY.format(penalty=penalty))
            inputs = "--dataset=rows.npy", "--queries=queries.npy", f"--submission={name}.py"
            results[name] = nearproof(
                "run", "colours.yaml", *inputs, "--runner=local", f"--out=runs/{name}"
            )
        yield results


def test_only_the_entry_that_heeds_the_filter_passes(runs):
    assert [result.exit_code for result in runs.values()] == [0, 1]
    filtering, heedless = api.load_runs("runs")
    assert (filtering.rank, filtering.recall) == (1, 1)
    assert heedless.rank is None and heedless.recall < 0.5


def test_it_is_reported(runs):
    result = nearproof("report", "runs", "--out=out")
    assert "colours on rows. Ranked by the fastest probe with recall@5 of 0.9" in result.output


def test_it_reproduces_and_a_forged_recall_does_not(runs):
    assert (
        nearproof(
            "reproduce", "--ignore-time", "runs/heedless", "--runner=local", "--out=again"
        ).exit_code
        == 0
    )
    record = json.loads(Path("again/run.json").read_text())
    record["probes"][0]["recall"] = 0.8
    Path("again/run.json").write_text(json.dumps(record))
    assert (
        nearproof(
            "reproduce", "--ignore-time", "again", "--runner=local", "--out=once-more"
        ).exit_code
        == 1
    )


def test_a_space_that_has_no_file_is_refused_with_those_that_have_one(runs):
    Path("other.yaml").write_text(TASK.replace("coloured", "os"))
    result = nearproof("run", "other.yaml")
    assert result.exit_code == 2
    assert "'coloured' or 'dense' or 'filtered' or 'foreign' or 'sparse'" in result.output
