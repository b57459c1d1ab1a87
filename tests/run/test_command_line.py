import json

import pytest
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.sandbox.engines import connection


@pytest.fixture
def nearproof(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return lambda *words: CliRunner().invoke(main, ["run", *data.options, *map(str, words)])


def test_a_passing_run_shows_its_winner_its_limits_and_its_files(nearproof, submit, tmp_path):
    path = submit("def probes(self): return [{'tag': '[/bold]\\x1b[2J'}]")
    result = nearproof("sift1m", "--runner=local", "--submission", path)
    assert result.exit_code == 0
    [out] = (tmp_path / "runs").iterdir()
    [row] = [line for line in result.stdout.splitlines() if "< winner" in line]
    assert "[/bold]" in row and "1.0000" in row
    assert "NOT enforced: memory, swap" in result.stdout
    assert f"runs/{out.name}/run.json" in result.stdout


def test_a_submissions_words_cannot_drive_the_terminal(nearproof, submit):
    hostile = """
    def add(self, xb):
        self.context.progress("step \\x1b[2J", 1, 2)
        raise ValueError("[/red] \\x1b]0;title")
    """
    result = nearproof("sift1m", "--runner=local", "--submission", submit(hostile))
    assert result.exit_code == 1
    assert "\x1b" not in result.output
    assert "step \\x1b[2J 50%" in result.stderr
    assert "CRASHED" in result.stdout and "[/red]" in result.stdout


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--memory=2", "give a unit"),
        ("--memory=10m", "at least 64 MiB"),
        ("--timeout=soon", "not a duration"),
        ("--cpus=nan", "nan CPUs"),
        ("--tier=best", "neither a tier"),
        ("--probe=31", "--probe"),
        ("--submission=absent.py", "does not exist"),
    ],
)
def test_bad_usage_exits_2_and_leaves_no_run(nearproof, submit, tmp_path, option, message):
    result = nearproof("sift1m", "--runner=local", "--submission", submit(), "--out=out", option)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_without_an_engine_a_submission_runs_only_with_the_local_runner_named(
    nearproof, submit, tmp_path, monkeypatch
):
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(connection, "_usual_sockets", lambda: [(tmp_path / "absent", "absent")])
    refused = nearproof("sift1m", "--runner=docker", "--submission", submit())
    assert (refused.exit_code, "no Docker engine answers" in refused.stderr) == (3, True)
    run = ("sift1m", "--submission", submit(), "--out=out", "--no-recheck")
    refused = nearproof(*run)
    assert (refused.exit_code, "is not nearproof's own" in refused.stderr) == (3, True)
    assert nearproof(*run, "--runner=local").exit_code == 0
    assert json.loads((tmp_path / "out" / "run.json").read_text())["runner"] == "local"


def test_tasks_lists_the_limits():
    lines = CliRunner().invoke(main, ["tasks"]).stdout.splitlines()
    [row] = [line.split() for line in lines if line.startswith("laion-task2")]
    assert row[1:6] == ["8", "32", "GiB", "24", "h"]
