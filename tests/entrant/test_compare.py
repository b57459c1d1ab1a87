"""How `nearproof compare` runs two entries. No test here looks at a time."""

import json
from itertools import groupby
from pathlib import Path

import pytest

from nearproof.tools.compare import rounds, sides

ENTRY = """
import os, time
from pathlib import Path
import numpy as np

HOME = Path({home!r})

def is_stopped(pid):
    for _ in range(1000):  # a signal takes a moment
        stat = Path(f"/proc/{{pid}}/stat")
        if not stat.exists() or stat.read_text().rpartition(")")[2].split()[0] == "T":
            return True
        time.sleep(0.01)

def say(*words):
    with (HOME / "events").open("a") as events:
        print("{name}", os.getpid(), *words, file=events)

class Entry:
    def __init__(self, dim): pass
    def add(self, xb):
        self.xb = xb
        say("build")
    def probes(self): return [{{"right": right}} for right in {rights}]
    def save(self, folder): (folder / "index").write_text(str({saved}))
    @classmethod
    def load(cls, folder, xb):
        loaded = cls(0)
        loaded.xb = xb
        return loaded
    def search(self, xq, k, right):
        {first}
        others = {{line.split()[1] for line in (HOME / "events").read_text().splitlines()}}
        assert all(map(is_stopped, others - {{str(os.getpid())}})), "the other side is running"
        say("search", *os.sched_getaffinity(0))
        ids = np.argsort(-xq @ self.xb.T)[:, :k]
        ids[:, right:] = -1
        return None, ids
    def graph(self, k, right):
        ids = np.argsort(-self.xb @ self.xb.T)[:, 1 : k + 1]
        ids[:, right:] = -1
        return None, ids
"""


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(rounds, "LEAST_ROUNDS", 4)
    monkeypatch.setattr(sides, "_LEAST_REPEATING_S", 0)
    monkeypatch.setattr("nearproof.tools.compare.estimate._CLEARLY_SLOWER", 1e9)


@pytest.fixture
def entry(tmp_path):
    def write(name, rights=(21, 27), saved=0, first=""):
        facts = {"name": name, "rights": rights, "saved": saved, "first": first}
        (tmp_path / f"{name}.py").write_text(ENTRY.format(home=str(tmp_path), **facts))
        return f"{name}.py"

    return write


@pytest.fixture
def compare(nearproof, data):
    def run(a, b, *more, task="laion-task2"):
        where = data.options[: 1 if task == "sisap25-task2" else 2]
        return nearproof("compare", task, a, b, *where, "--runner=local", "--time=1ms", *more)

    return run


def test_the_sides_take_turns_in_new_stages_and_the_idle_one_is_stopped(entry, compare):
    result = compare(entry("a"), entry("b", (12, 23, 26, 30), "os.getpid()"), "--json", "--cpus=1")
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)
    assert found["at_equal_recall"] and found["recalls"] == pytest.approx([0.8, 0.8])
    numbers = [[[probe["number"] for probe in side] for side in each] for each in found["rounds"]]
    assert numbers == [[[1, 2], [2, 3]]] * 4

    events = [line.split() for line in Path("events").read_text().splitlines()]
    # The first builds the same bytes twice, so it is not built again.
    assert "".join(name for name, _, what, *_ in events if what == "build") == "ababbbb"
    searches = [(name, pid, *cpus) for name, pid, what, *cpus in events if what == "search"]
    assert len({each[2:] for each in searches}) == 1
    stages = list(dict.fromkeys(each[:2] for each in searches))
    assert "".join(name for name, _ in stages) == "ababbaabba"
    turns = [
        stage for stage, _ in groupby(each[:2] for each in searches if each[:2] in stages[-2:])
    ]
    assert len(turns) >= 6
    assert not list(Path().glob(".nearproof-*"))


def test_graphs_whose_recalls_do_not_meet_get_no_verdict_at_equal_recall(entry, compare):
    result = compare(entry("a", [9]), entry("b", [15]), task="sisap25-task2")
    assert result.exit_code == 0, result.output
    assert "but A has recall 0.6000 and B 1.0000" in result.stdout
    assert "No probe of A reaches the gate of 0.8." in result.stdout and "rows/s" in result.stdout


def test_a_failure_names_its_own_side(entry, compare):
    result = compare(entry("a", first="print('last words'); 1 / 0"), entry("b"))
    assert result.exit_code == 1 and not list(Path().glob(".nearproof-*"))
    assert "Error: A failed: The search stage raised ZeroDivisionError" in result.stderr
    assert "last words" in result.stderr


@pytest.mark.parametrize("task", ["multilingual", "bigann-streaming"])
def test_tasks_that_do_not_rank_by_speed_are_refused(nearproof, task):
    result = nearproof("compare", task, "default", "default", "--runner=local")
    assert result.exit_code == 2 and task in result.stderr
