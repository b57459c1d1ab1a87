"""The other commands, on the streaming task."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
import yaml

from nearproof import api
from nearproof.tools.plan import stream as planning
from tests.streaming.conftest import write_stream

TASK = "bigann-streaming"
STORED = Path(__file__).with_name("format-1")


def test_the_starter_runs_and_is_reported_and_reproduced(nearproof, stream):
    assert nearproof("init", TASK, "mine").exit_code == 0
    given = f"--dataset={stream.folder}", "--submission=mine", "--runner=local"
    assert nearproof("run", TASK, *given, "--out=runs/mine").exit_code == 0
    assert "the mean recall@10" in nearproof("report", "runs", "--out=page").output
    page = "".join(path.read_text() for path in Path("page").glob("*.html"))
    assert "Recall over the steps" in page and "Time over the steps" in page
    assert nearproof("reproduce", "runs/mine", "--runner=local").exit_code == 0


def test_the_starter_meets_too_few_rows_and_only_padding_is_a_hit_there(nearproof, run, stream):
    spans = ("insert", 0, 0), ("insert", 0, 4), ("delete", 0, 4), ("insert", 0, 20)
    changes = [dict(zip(("operation", "start", "end"), span, strict=True)) for span in spans]
    data = write_stream(Path.cwd(), stream.base, stream.queries, changes).folder
    nearproof("init", TASK, "mine")
    job = run(Path("mine"), dataset=data)
    assert [step.recall for step in job.record.counted.fresh.steps] == [0.1, 0.5, 0.1, 1]
    assert any("Too few rows are alive at 3 of the searches" in note for note in job.record.notes)
    with h5py.File(path := job.out / job.record.counted.file, "r+") as file:
        file["neighbors_step2"][:] = 10**9
    assert "recall, 0.4000" in nearproof("validate", path, "--task", TASK, "--dataset", data).output


def test_a_forged_recheck_is_not_reproduced_even_on_another_machine(nearproof, run, submit):
    job = run(submit(probes=[{"every": 2}]))
    probe = (record := job.record).counted

    def reproduce():
        record.save(job.out)
        result = nearproof("reproduce", job.out, "--runner=local")
        return result.exit_code, " ".join(result.output.split())

    probe.recall = 1
    status, said = reproduce()
    assert status == 1 and "not the mean of its searches" in said and "reached 1.0000" in said
    steps = [step.model_copy(update={"recall": 1}) for step in probe.fresh.steps]
    probe.fresh, probe.querytime = probe.fresh.model_copy(update={"steps": steps}), 3500
    record.machine = record.machine.model_copy(update={"cpu": "a faster one"})
    status, said = reproduce()
    assert status == 4 and "its recall depends on the machine" in said


def test_validate_gives_the_official_recall_whatever_the_file_has_cached(
    nearproof, run, submit, stream
):
    job = run(submit(probes=[{"every": 2}]), recheck=False)
    path = job.out / job.record.counted.file

    def validate(*more):
        words = path, f"--task={TASK}", f"--dataset={stream.folder}", "--json", *more
        [file] = json.loads(nearproof("validate", *words).stdout)["files"]
        return file["probe"] and file["probe"]["recall"], [f["kind"] for f in file["faults"]]

    with h5py.File(path, "r+") as file:
        file.create_group("metrics/knn").attrs["mean"] = 0.985
    assert validate("--strict") == (job.record.counted.recall, [])
    with h5py.File(path, "r+") as file:
        file["neighbors_step6"][:] = 150
    lost = job.record.counted.official.steps[2].recall / 6
    assert validate() == (pytest.approx(job.record.counted.recall - lost), ["deleted"])
    with h5py.File(path, "r+") as file:
        del file["neighbors_step12"]
    assert validate() == (None, ["missing_array"])
    with h5py.File(path, "r+") as file:
        file.attrs["num_searches"] = 1
    assert validate() == (None, ["metadata"])


def test_tune_takes_the_most_thorough_probe_that_fits_the_time(
    nearproof, submit, stream, monkeypatch
):
    from nearproof.neighbours.driver.streaming import PausedStream

    def trial(self, params, queries, real=PausedStream.trial):
        return real(self, params, queries)[0], 12_000 / params["every"]

    monkeypatch.setattr(PausedStream, "trial", trial)
    folder = submit(parameters={"every": [1, 2, 3, 6]})
    given = f"--dataset={stream.folder}", f"--submission={folder}", "--runner=local"
    result = nearproof("tune", TASK, *given)
    # 600 queries share the hour, so each has 6 s, of which three quarters are spent.
    assert result.exit_code == 0 and "67% of the time" in result.output
    assert yaml.safe_load((folder / "submission.yaml").read_text())["probes"] == [{"every": 3}]


def test_plan_projects_the_final_runbook(nearproof, stream, monkeypatch):
    monkeypatch.setattr(planning, "TRIAL_ROWS", 5200)
    monkeypatch.setattr(planning, "_QUERIES", 20)
    given = f"--dataset={stream.folder}", "--runner=local", "--memory=64m", "--json"
    result = nearproof("plan", TASK, *given)
    outlook = json.loads(result.stdout)
    assert (outlook["rows"], outlook["queries"], result.exit_code) == (29_998_994, 10_000, 1)
    assert (
        "1,300 and 5,200 rows" in outlook["trial"] and outlook["needs"]["least_s"]["limit"] == 3600
    )
    assert any("10,292,043 rows alive" in note for note in outlook["notes"])


def test_the_shell_has_a_script_that_calls_the_class(submit, stream, tmp_path):
    methods = "def search(self, xq, k, every): return print('GOT', len(self.ids), xq.shape), None"
    words = [TASK, f"--dataset={stream.folder}", "--runner=local", "--command=python try.py"]
    words += ["--submission", submit(methods, probes=[{"every": 2}])]
    command = [sys.executable, "-m", "nearproof", "shell", *words]
    ended = subprocess.run(command, input="", capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode == 0 and "GOT 540 (100, 12)" in ended.stdout


def test_a_stored_run_and_its_result_file_still_open(nearproof, stream):
    """They are of a search through every second row, on the `stream` of these tests."""
    [stored] = api.load_runs(shutil.copytree(STORED, "stored"))
    assert stored.rank == 1 and stored.recall == pytest.approx(0.5, abs=0.03)
    words = "stored/result.hdf5", f"--task={TASK}", f"--dataset={stream.folder}", "--strict"
    official = json.loads((STORED / "run.json").read_text())["probes"][0]["official"]["recall"]
    assert f"highest mean recall, {official:.4f}" in nearproof("validate", *words).output
