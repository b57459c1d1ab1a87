"""The core runs, ranks, reports and reproduces a kind that it has never heard of."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.runs.kind import KINDS, load_task
from nearproof.tools.compose.file import compose_file

TASK = "name: sums\nkind: toy\nleast_hits: 2\nlimits: {build_timeout: 1m, search_timeout: 1m}"
GUESSES = {"first": "rows[:, 0]", "adder": "rows.sum(axis=1)", "zeros": "rows[:, 0] * 0"}


def nearproof(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(KINDS, "toy", "toy.kind:TOY")  # the one line of registration
        patch.syspath_prepend(Path(__file__).parent)
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        patch.setattr("signal.signal", lambda *_: None)
        patch.chdir(tmp_path_factory.mktemp("toy"))
        Path("sums.yaml").write_text(TASK)
        np.save("rows.npy", [[1, 0], [2, 0], [3, 4]])
        results = {}
        for name, guess in GUESSES.items():
            Path(name).mkdir()
            Path(name, "guess.py").write_text(f"def guess(rows): return {guess}")
            inputs = "--dataset", Path("rows.npy").absolute(), "--submission", name
            results[name] = nearproof(
                "run", "sums.yaml", *inputs, "--runner=local", f"--out=runs/{name}"
            )
        yield results


def test_it_runs(runs):
    assert [result.exit_code for result in runs.values()] == [0, 0, 1]
    assert "PASSED: It guessed 3 sums." in runs["adder"].output
    assert json.loads(Path("runs/adder/run.json").read_text())["hits"] == 3


def test_it_is_ranked_by_its_own_rule_beside_other_kinds(runs):
    result = nearproof("report", "runs", Path(__file__).parents[1] / "reference", "--out", "out")
    assert result.exit_code == 0, result.output
    assert "sums on rows. Ranked by sums guessed." in result.output
    assert '<th class="number">sums guessed</th>' in Path("out/report.html").read_text()
    rows = csv.DictReader(Path("out/report.csv").read_text("utf-8-sig").splitlines())
    ranks = [(row["submission"], row["rank"], row["hits"]) for row in rows if row["task"] == "sums"]
    assert ranks == [("adder", "1", "3"), ("first", "2", "2"), ("zeros", "", "0")]


def test_it_reproduces_and_a_forged_figure_does_not(runs):
    assert nearproof("reproduce", "runs/first", "--runner=local", "--out=again").exit_code == 0
    record = Path("again/run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"hits": 3}))
    forged = nearproof("reproduce", "again", "--runner=local", "--out=once-more")
    assert forged.exit_code == 1
    assert "The number of hits was 3.0000, and is 2.0000." in forged.output


def test_its_stages_become_compose_services(runs):
    services = yaml.safe_load(compose_file([load_task("sums.yaml")]))["services"]
    assert list(services) == ["setup", "sums", "sums-guess", "summary"]
