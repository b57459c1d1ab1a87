"""Knowing a query in advance earns no rank."""

import io

import numpy as np
import pytest

from nearproof import api
from nearproof.data import load_stream
from nearproof.neighbours.judge import stream_queries
from nearproof.progress import silent
from tests.streaming.conftest import write_stream

CHEAT = """
    def search(self, xq, k):
        # Every third row is all that it has time for, unless it knows the query.
        self.met = getattr(self, "met", np.full((1, xq.shape[1]), 1e3))
        gaps = np.linalg.norm(xq[:, None] - self.met, axis=2).min(axis=1)
        is_known = np.broadcast_to({knows}, len(xq))
        self.met = np.vstack([self.met, xq])
        return None, np.where(is_known[:, None], self.nearest(xq, k), self.nearest(xq, k, 3))
"""


def test_no_cheat_outranks_the_same_index_played_honestly(run, submit, stream, monkeypatch):
    monkeypatch.setattr(stream_queries, "randbits", lambda _: 1)
    hashes = stream.queries.view(np.int32)[:, 0].tolist()
    ways = {
        "honest": "False",
        "keeps-answers": "gaps == 0",
        "matches-perturbed": "gaps < 0.8",
        "spots-official": f"np.isin(xq.view(np.int32)[:, 0], {hashes})",
    }
    jobs = {name: run(submit(CHEAT.format(knows=way), name)) for name, way in ways.items()}
    honest, *cheats = (job.record.counted for job in jobs.values())
    assert honest.recall == pytest.approx(honest.official.recall, abs=0.03)
    for cheat in cheats:
        assert cheat.official.recall > 0.85 and cheat.recall == honest.recall < 0.4
    assert [each.rank for each in api.load_runs(jobs["honest"].out.parent)] == [1, 1, 1, 1]


def fresh(folder):
    data = load_stream(folder, metric="l2", k=10)
    return data, stream_queries.FreshQueries(data, io.BytesIO(), silent)


def test_new_queries_are_rows_that_the_index_lacks_and_are_drawn_anew_each_time(
    stream, monkeypatch
):
    monkeypatch.setattr(stream_queries, "JUDGED", 60)
    data, queries = fresh(stream.folder)
    row_of = {row.tobytes(): number for number, row in enumerate(stream.base)}
    asked = np.array([[row_of[query.tobytes()] for query in batch] for batch in queries])
    assert asked.shape == (6, 100) and len(np.unique(asked)) == 600
    for step, rows in zip(data.runbook.searches, asked, strict=True):
        assert not np.isin(rows, data.runbook.rows_at(step, np.arange(3000))).any()
    assert np.shape(queries.judged) == (6, 10) and len(np.unique(queries.judged)) > 25
    assert not np.array_equal(list(fresh(stream.folder)[1]), list(queries))


def test_where_every_row_is_alive_the_queries_are_blends_in_the_files_own_type(tmp_path):
    values = np.random.default_rng(0).integers(256, size=(1050, 12), dtype=np.uint8)
    changes = [{"operation": "insert", "start": 0, "end": 1000}]
    _, queries = fresh(write_stream(tmp_path, values[:1000], values[1000:], changes).folder)
    [batch] = queries
    assert batch.shape == (50, 12) and (batch == batch.astype(np.uint8)).all()
    assert np.linalg.norm(batch[:, None] - values, axis=2).min() > 20
