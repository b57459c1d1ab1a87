import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from nearproof.paths import TASKS
from nearproof.spec.submission import load_submission

WORKFLOW = ".github/workflows/nearproof.yml"


@pytest.mark.parametrize("task", ["sift1m", "laion-task1", "laion-task2", "laion-task3"])
def test_a_starter_is_a_tunable_submission_whose_workflow_runs_its_task(nearproof, task):
    nearproof("init", task, 'my: "idea"')
    submission, folder = load_submission(Path('my: "idea"'))
    assert (submission.name, list(submission.parameters)) == ("my-idea", ["visit"])
    steps = yaml.safe_load((folder / WORKFLOW).read_text())["jobs"]["judge"]["steps"]
    assert any(step.get("run", "").startswith(f"nearproof run {task} ") for step in steps)


def test_a_task_of_ones_own_travels_with_the_starter(nearproof):
    shutil.copy(TASKS / "sift1m/task.yaml", "mine.yaml")
    assert "nearproof run task.yaml" in nearproof("init", "mine.yaml", "entry")
    assert Path("entry/task.yaml").read_text() == Path("mine.yaml").read_text()


@pytest.mark.parametrize("taken", ["submission.yaml", ".github"])
def test_one_file_in_the_way_stops_all_writing(nearproof, taken):
    Path(taken).write_text("mine")
    assert f"{taken} is in the way" in nearproof("init", "sift1m", status=2)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {taken: "mine"}


def test_a_repositorys_own_gitignore_is_kept(nearproof):
    Path(".gitignore").write_text("mine")
    nearproof("init", "multilingual")
    assert Path(".gitignore").read_text() == "mine"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflow_passes_actionlint(nearproof):
    nearproof("init", "sift1m")
    subprocess.run(["actionlint", WORKFLOW], check=True)
