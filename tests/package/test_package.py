import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from nearproof.cli import main

REFERENCE = Path(__file__).parents[1] / "reference"
OWN_TASK = """
name: my-contest
metric: l2
k: 5
demo: sift-demo
limits: {memory: 1g, build_timeout: 5m, search_timeout: 5m}
scoring: {rule: fastest_at_gate, recall_gate: 0.995}
"""


@pytest.mark.parametrize(
    "code",
    ["import nearproof", "from nearproof.cli import main; main(['-h'], standalone_mode=False)"],
)
def test_importing_and_asking_for_help_load_nothing_heavy(code):
    command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
    loaded = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert "nearproof" in loaded
    heavy = {"docker", "nearproof.sandbox.runner", "distributed", "numpy", "pydantic", "rich"}
    assert not heavy & {*loaded}


def test_one_yaml_file_is_a_task_that_is_run_and_ranked_by_its_own_rule(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").write_text(OWN_TASK)
    files = {"dataset": "data/base.npy", "queries": "data/queries.npy", "submission": "leading.py"}
    options = [f"--{option}={REFERENCE / file}" for option, file in files.items()]
    for arguments in (
        ["run", "mine.yaml", *options, "--runner=local", "--no-recheck"],
        ["report", "runs"],
    ):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
    assert "Ranked by the fastest probe with recall@5 of 0.995 or more." in result.output
    [board] = json.loads(Path("runs/report.json").read_text())["boards"]
    assert (board["task"], board["entries"][0]["probe"]) == ("my-contest", 1)
