"""Made-up entries in the forms that the 2026 leaderboard shows, and what its organisers did."""

import h5py
import numpy as np
import pytest

from nearproof.neighbours.kind import kind_of
from nearproof.neighbours.rules import load_neighbour_task
from nearproof.progress import silent


@pytest.fixture
def judge(official, tmp_path):
    def judge_files(name, *files):
        """Each file is its ids from 0, and its attributes."""
        task, paths = load_neighbour_task(name), []
        for ids, attributes in files:
            paths.append(tmp_path / f"{len(paths)}.h5")
            with h5py.File(paths[-1], "w") as file:
                file["knns"], file["dists"] = ids + 1, np.zeros(ids.shape, "f4")
                file.attrs.update({"algo": np.bytes_("a"), "task": "config.json"} | attributes)
        validate = kind_of(task).validate
        return validate(task, paths, task.load(str(official.folder), progress=silent), False)

    return judge_files


def test_a_graph_wins_by_its_total_time_at_the_gate(judge, official):
    at_gate = np.hstack([official.graph[:, :13], official.graph[:, 16:19]])
    under = at_gate.copy()
    under[0, 1] = official.graph[0, 19]
    found = judge(
        "sisap26-task1",
        (official.graph[:, :20], {"buildtime": 1.0, "querytime": 1.0}),
        (official.graph[:200, :16], {"buildtime": 1.0, "querytime": 1.0}),
        (under, {"buildtime": 1.0, "querytime": 1.0}),
        (official.graph[:, 1:16], {"buildtime": 9.0, "querytime": 0.0}),
        (at_gate, {"buildtime": 4.0, "querytime": 4.0}),
        (official.graph[:, :16], {"buildtime": 0.0, "querytime": 8.5}),
    )
    assert [file.is_valid for file in found.files] == [False, False, True, True, True, True]
    assert (found.verdict.passed, found.verdict.winner) == (True, 4)


def test_a_search_wins_by_its_querytime_alone_in_any_order(judge, official):
    nearest = np.argsort(-official.queries.astype(float) @ official.base.T, axis=1)
    found = judge(
        "sisap26-task2",
        (nearest[:, :30], {"buildtime": 0.0, "querytime": 0.5}),
        (nearest[:, 35:5:-1], {"buildtime": 900.0, "querytime": 0.4}),
        (nearest[:, 7:37], {"buildtime": 0.0, "querytime": 0.1}),
    )
    assert [file.probe.recall for file in found.files] == [1, 0.8, 23 / 30]
    assert (found.verdict.passed, found.verdict.winner) == (True, 1)
