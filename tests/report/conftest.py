import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from nearproof.cli import main

REFERENCE = Path(__file__).parents[1] / "reference" / "records"


@pytest.fixture
def store(tmp_path):
    """Writes a variant of a reference run. `points` are (recall, queries a second)."""

    def write(name, task="laion-task1", points=((0.9, 1000),), edit=None, **keys):
        record = json.loads((REFERENCE / task / "run.json").read_text())
        record["submission"]["name"] = name
        if task != "multilingual":
            record["probes"] = [
                record["probes"][0]
                | {
                    "number": n,
                    "recall": recall,
                    "latency_ms": 1000 / rate,
                    "querytime": 200 / rate,
                }
                for n, (recall, rate) in enumerate(points, 1)
            ]
        record |= {"winner": 1, **keys}
        if edit:
            edit(record)
        folder = tmp_path / "runs" / f"run-{len(list(tmp_path.glob('runs/*')))}"
        (folder / "logs").mkdir(parents=True)
        (folder / "run.json").write_text(json.dumps(record))
        return folder

    return write


@pytest.fixture
def report(tmp_path):
    def run(*paths):
        out = tmp_path / "out"
        paths = map(str, paths or [tmp_path / "runs"])
        result = CliRunner().invoke(main, ["report", *paths, "--out", str(out)])
        boards = result.exit_code or json.loads((out / "report.json").read_text())["boards"]
        files = {"out": out, "page": out / "report.html"}
        return SimpleNamespace(status=result.exit_code, text=result.output, boards=boards, **files)

    return run
