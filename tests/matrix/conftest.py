import json
import shutil
from pathlib import Path

import pytest

REFERENCE = Path(__file__).parents[1] / "reference"
# It notes when it builds, and for as long as a file `hold` exists it does not finish.
ENTRY = """
import os, time
from pathlib import Path
import numpy as np
HOME = Path({home!r})
class Entry:
    def __init__(self, dim):
        pass
    def search(self, xq, k):
        distances = 1 - xq @ self.xb.T
        return np.sort(distances)[:, :k], np.argsort(distances)[:, :k]
    def add(self, xb):
        with (HOME / "events").open("a") as events:
            print("start", {name!r}, os.getpid(), file=events, flush=True)
            time.sleep(0.3)
            while (HOME / {name!r} / "hold").exists():
                time.sleep(0.05)
            print("end", {name!r}, os.getpid(), file=events)
        self.xb = xb.astype(float)
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder with data and two entries, which is not the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NEARPROOF_CACHE", str(tmp_path / "cache"))
    home = tmp_path / "my contest"
    shutil.copytree(REFERENCE / "data", home)
    for name in ("first", "second"):
        (home / name).mkdir()
        (home / f"{name}.py").write_text(ENTRY.format(home=str(home), name=name))
    column = {"task": "laion-task1", "dataset": "base.npy", "queries": "queries.npy"}
    matrix = {"submissions": ["first.py", "second.py"], "tasks": [column | {"recheck": False}]}
    (home / "matrix.yaml").write_text(json.dumps(matrix))
    (home / "events").touch()
    return home
