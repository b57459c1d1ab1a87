"""What `init` writes, as its teams meet it."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from click.testing import CliRunner

from nearproof.cli import main
from nearproof.runs.kind import load_task


def test_a_team_tries_an_entry_with_only_the_rules_and_the_sites_files(contest, monkeypatch):
    contest.home = contest.top / "example"
    contest.command("init")
    contest.command("publish")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (contest.home / "rules.md").read_text(), re.S))
    board = contest.home / "site/development/nearest"
    (contest.top / "team").mkdir()
    monkeypatch.chdir(contest.top / "team")
    for name in re.findall(r'href="[^"]*?([^"/]+)" download', (board / "index.html").read_text()):
        shutil.copy(board / name, name)
    assert load_task("task.yaml") == load_task(str(contest.home / "tasks/nearest.yaml"))

    Path("solution.py").write_text(blocks["python"])
    unpack, run = map(shlex.split, blocks["sh"].splitlines())
    subprocess.run(unpack, check=True)
    result = CliRunner().invoke(main, [*run[1:], "--runner=local", "--no-recheck"])
    assert result.exit_code == 0, result.output


def test_a_team_that_names_no_file_of_its_repository_is_told_how(contest):
    contest.enter("bare", contest.commit("bare", {"entry.py": contest.exact}))
    assert "#subdirectory=" in contest.judge()
