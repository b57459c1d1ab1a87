"""What the search tasks of 2025 and 2026 have that those of 2024 lack."""

import json
from pathlib import Path

import h5py
import pytest
import yaml

from nearproof.neighbours.record import SearchRecord

EXACT = """
import numpy as np

class Exact:
    def __init__(self, dim, context): self.context = context
    def add(self, xb): self.xb = xb
    def probes(self): return PROBES
    def search(self, xq, k, skip=0):
        distances = 1 - xq.astype(float) @ self.xb.T
        ids = np.argsort(distances, axis=1)[:, skip : skip + k]
        return np.take_along_axis(distances, ids, 1), ids
"""


def entry(probes):
    Path("exact.py").write_text(EXACT.replace("PROBES", probes))
    return "--submission=exact.py"


def test_the_2026_evaluators_figure_stands_beside_the_rules(run, nearproof, official):
    ran = run("sisap26-task2", official.option, entry("[{}, {'skip': 7}]"), "--no-recheck")
    figures = [figure for p in ran.probes for figure in (p["recall"], p["recall_2026"])]
    assert figures == pytest.approx([1, 29 / 30, 23 / 30, 24 / 30])
    assert ran.winner == 1
    assert "By the final 2026 evaluator" in ran.said

    assert ran.probes[0]["file"] == "results/tiny-dev/task2/probe-01.h5"
    with h5py.File(ran.out / ran.probes[0]["file"]) as file:
        assert set(file.attrs) == {"algo", "dataset", "task", "params", "buildtime", "querytime"}
        assert (file.attrs["dataset"], file.attrs["task"]) == ("tiny-dev", "task2")
    said = nearproof("validate", ran.out / "results", "--task=sisap26-task2", official.option)
    assert "0.9667" in said
    nearproof("report", ran.out)
    [board] = json.loads(Path("runs/report.json").read_text())["boards"]
    assert board["entries"][0]["recall_2026"] == pytest.approx(29 / 30)


def test_a_probe_that_lost_the_laps_is_the_2026_choice_only_if_the_winner_fails_there(
    run, official
):
    ran = run("sisap26-task2", official.option, entry("[{}, {'skip': 1}]"), "--no-recheck")
    record = SearchRecord.model_validate_json((ran.out / "run.json").read_text())
    record.winner, (winner, loser) = 1, record.probes
    # The machine slowed down after the loser had dropped out.
    winner.median_querytime, loser.median_querytime = 0.55, 0.51
    assert "probe 1 is the fastest" in list(record.summary())[-1]
    winner.recall_2026 = 0.79
    assert "probe 2 is the fastest" in list(record.summary())[-1]


def test_2025_has_no_such_figure(run, official):
    ran = run("sisap25-task1", official.option, entry("[{}] * self.context.max_probes"))
    assert len(ran.probes) == 16
    assert "recall_2026" not in ran.probes[0]
    assert "2026" not in ran.said.replace(str(ran.started)[:10], "")


def test_more_probes_than_the_task_allows_are_refused(run, nearproof, official):
    ran = run("sisap26-task2", official.option, entry("[{}] * 16"), status=1)
    assert ran.status == "invalid_output"
    assert "16 probes, and sisap26-task2 allows 15" in ran.reason
    manifest = {"name": "many", "entry": "exact.py", "probes": {"skip": list(range(16))}}
    Path("submission.yaml").write_text(json.dumps(manifest))
    said = nearproof("run", "sisap26-task2", "--submission=.", "--runner=local", status=2)
    assert "many lists 16 probes" in said


@pytest.mark.parametrize("submission", ["faiss-ivf", None])
def test_our_entries_keep_to_the_number_and_pass_by_both_counts(run, official, submission):
    chosen = [f"--submission={submission}"] * bool(submission)
    ran = run("sisap26-task2", official.option, "--no-recheck", *chosen)
    assert max(probe["recall_2026"] for probe in ran.probes) >= 0.8


def test_the_starter_is_tuned_within_the_number(nearproof, run, official):
    nearproof("init", "sisap26-task2", "mine")
    nearproof("tune", "sisap26-task2", "--submission=mine", official.option, "--runner=local")
    assert 3 < len(yaml.safe_load(Path("mine/submission.yaml").read_text())["probes"]) <= 15
    ran = run("sisap26-task2", "--submission=mine", official.option, "--probe=1")
    nearproof("reproduce", "--ignore-time", ran.out, "--runner=local")
