import numpy as np
import yaml

from benchmarks.streaming import runbook
from benchmarks.streaming.recall import recall_of
from nearproof.data import load_stream
from tests.index.reference import clustered, scores

BASE, QUERIES = clustered(1500, 8), clustered(200, 8, seed=1)
CHANGES = [("insert", 0, 900), ("delete", 100, 700), ("insert", 900, 1500), ("insert", 300, 400)]


def write_stream(folder):
    for name, rows in [("base", BASE), ("query", QUERIES)]:
        (folder / f"{name}.fbin").write_bytes(
            np.array(rows.shape, "<u4").tobytes() + rows.tobytes()
        )
    book = {"max_pts": 1000}
    for number, (operation, start, end) in enumerate(CHANGES):
        book[2 * number + 1] = {"operation": operation, "start": start, "end": end}
        book[2 * number + 2] = {"operation": "search"}
    (folder / "runbook.yaml").write_text(yaml.safe_dump({"tiny": book}, sort_keys=False))
    return load_stream(str(folder), metric="l2", k=10)


def test_a_deleted_or_repeated_id_is_a_miss(tmp_path):
    stream, alive = write_stream(tmp_path), np.zeros(1500, bool)
    for number, (operation, start, end) in zip(stream.runbook.searches, CHANGES, strict=True):
        kth = stream.truth_at(number).distances[:, 9] ** 2
        alive[start:end] = operation == "insert"
        nearest = np.argsort(np.where(alive, scores(BASE, QUERIES, "l2"), np.inf))
        assert recall_of(nearest[:, :10], QUERIES, BASE, kth, alive) == 1
        assert recall_of(nearest[:, 5:15], QUERIES, BASE, kth, alive) == 0.5
    assert recall_of(nearest[:, [0] * 10], QUERIES, BASE, kth, alive) == 0.1
    assert recall_of(nearest[:, :10], QUERIES, BASE, kth, np.zeros_like(alive)) == 0


def test_a_projected_time_is_called_one(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(runbook, "isolated", lambda _, work, threads: work())
    runbook.report(write_stream(tmp_path), ["faiss"], 1, runbook.Rules(60, np.inf))
    _, ours, theirs, ratio = capsys.readouterr().out.splitlines()
    assert "project" not in ours and "mean recall 1.0000" in ours
    assert "with 60 queries each, projected for all to" in theirs
    assert "projected" in ratio
