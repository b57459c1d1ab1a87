"""What runs on a machine with no engine, by every way in."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from nearproof import api
from nearproof.cli import main
from nearproof.errors import MachineError
from nearproof.paths import TASKS
from nearproof.runs import fallback
from nearproof.runs.request import Request
from nearproof.sandbox import engines
from nearproof.sandbox.engines.local import LocalRunner
from nearproof.spec.submission import builtin_baselines
from nearproof.spec.task import builtin_tasks


@pytest.fixture(autouse=True)
def no_engine(tmp_path, monkeypatch):
    def make(name):
        if name != "local":
            raise engines.NoEngine(f"there is no {name}")
        return LocalRunner()

    def prepare(*_):
        raise MachineError("the local runner was reached")

    monkeypatch.setattr(engines, "_make", make)
    monkeypatch.setattr(LocalRunner, "prepare", prepare)
    monkeypatch.chdir(tmp_path)
    for name in ("theirs", "faiss-lsh"):
        shutil.copytree(TASKS / "sift1m/submission", name)
    shutil.copytree(TASKS / "sisap26-task1", "their-task")
    Path("matrix.yaml").write_text("submissions: [theirs]\ntasks: [sift1m]")


@pytest.mark.parametrize(
    ("command", "foreign"),
    [
        ("run sift1m --submission theirs", "submission theirs"),
        ("run sift1m --submission faiss-lsh", "submission faiss-lsh"),
        ("run sift1m --submission theirs/*.py", "submission theirs/entry.py"),
        ("run sift1m --submission faiss-flat theirs", "submission theirs"),
        ("run sift1m --requirement left-pad", "requirement left-pad"),
        ("run sift1m --index-from theirs", "index in theirs"),
        ("run their-task", "submission their-task/submission"),
        ("tune sift1m --submission theirs", "submission theirs"),
        ("shell sift1m --submission theirs", "submission theirs"),
        ("export sift1m --submission theirs", "submission theirs"),
        ("plan their-task", "submission their-task/submission"),
    ],
)
def test_a_command_refuses_what_is_not_ours(command, foreign):
    result = CliRunner().invoke(main, command.split())
    assert result.exit_code == 3
    assert f"the {foreign} is not nearproof's own" in " ".join(result.output.split())
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "command", ["run --matrix matrix.yaml", f"reproduce {TASKS.parent}/tests/reference/records"]
)
def test_a_matrix_and_a_rerun_never_fall_back(command):
    result = CliRunner().invoke(main, command.split(maxsplit=1 + command.count("--")))
    assert (result.exit_code, "there is no docker" in result.output) == (3, True)


def test_a_cluster_is_told_to_use_docker(monkeypatch):
    sent = []
    monkeypatch.setattr("nearproof.cli.matrix.run_jobs", lambda *given: sent.extend(given[1:3]))
    CliRunner().invoke(main, ["run", "--matrix=matrix.yaml", "--cluster=local:1"])
    assert sent == ["local:1", "docker"]


def test_python_refuses_it_too():
    with pytest.raises(MachineError, match="--runner local"):
        api.run("sift1m", "theirs")


@pytest.mark.parametrize("options", [[], ["--submission=theirs", "--runner=local"]])
def test_our_entry_starts_with_a_warning_and_another_when_asked(options):
    result = CliRunner().invoke(main, ["run", "sift1m", *options])
    assert "the local runner was reached" in result.output
    assert ("No container engine is here" in result.output) == (not options)


def test_all_that_we_ship_falls_back():
    shutil.rmtree("faiss-lsh")
    Path("their-task/submission").rename("aside")
    requests = [Request(task) for task in [*builtin_tasks(), "their-task"]]
    requests += [Request("sift1m", submission=Path(name)) for name in builtin_baselines()]
    assert fallback.runner_for(None, requests, print).name == "local"


def test_an_entry_is_not_ours_for_lying_among_ours(monkeypatch):
    monkeypatch.setattr(fallback, "TASKS", Path())
    placed = shutil.copytree("theirs", Path("baselines/theirs"))
    with pytest.raises(MachineError, match="is not nearproof's own"):
        fallback.runner_for(None, [Request("sift1m", submission=placed)], print)
