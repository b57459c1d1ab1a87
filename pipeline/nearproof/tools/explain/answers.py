"""A probe's result file, query by query, counted as its task counts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, singledispatch
from pathlib import Path

import h5py
import numpy as np

from nearproof.data import Dataset, Stream, Truth
from nearproof.data.graph import GraphData, row_blocks, without_self
from nearproof.data.vectors import Array
from nearproof.neighbours.evaluators import evaluator_of
from nearproof.neighbours.judge.answers import as_rows
from nearproof.neighbours.judge.recall import columns_in
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.judge.stream_answers import step_hits, stored_answers
from nearproof.neighbours.judge.tally import counted_columns, only_others, sampled_in
from nearproof.neighbours.rules import NeighbourTask


@dataclass(frozen=True)
class ProbeAnswers:
    """To the dataset's `queries`, at one time."""

    ids: Array
    truth: Truth
    hits: Array
    name: Callable[[int], str] = "query {}".format
    rows_of: Callable[[Array], Array] = np.asarray
    """The rows of the dataset that some ids stand for, or -1."""
    queries_by_hits: Array | None = None
    """Where these queries are a sample, and all were judged: how many of all had 0 to k hits."""


def are_found(wanted: Array, ids: Array) -> Array:
    return np.asarray((columns_in(wanted, ids) >= 0) & (wanted >= 0))


@singledispatch
def read_answers(data: Dataset, task: NeighbourTask, path: Path) -> Iterator[ProbeAnswers]:
    """For a file that the task's `validate` has found sound."""
    evaluator = evaluator_of(task)
    ids = as_rows(evaluator.stored_ids(path)[:, : data.k], data.base.rows)
    yield ProbeAnswers(ids, data.truth, evaluator.hits(ids, Reference.from_dataset(data)))


@read_answers.register
def _of_graph(data: GraphData, task: NeighbourTask, path: Path) -> Iterator[ProbeAnswers]:
    sampled, counts, k = [], np.zeros(data.k + 1, int), data.k
    with h5py.File(path, locking=False) as file:
        for rows in row_blocks(data.base.rows, k):
            stored = file["knns"][rows.start : rows.stop, : k + 1]
            others = only_others(as_rows(stored, data.base.rows, 1), rows)
            ids = np.take_along_axis(others, counted_columns(others, k), 1)
            sampled.append(ids[sampled_in(data, rows)])
            if data.listed:
                wanted = without_self(data.listed.block(rows), np.array(rows), k)
                counts += np.bincount(are_found(wanted, ids).sum(axis=1), minlength=k + 1)
    ids, of_all = np.concatenate(sampled), counts if data.listed else None
    hits = are_found(data.truth.ids[:, :k], ids).sum(axis=1)
    yield ProbeAnswers(
        ids, data.truth, hits, lambda n: f"row {data.sample[n]}", queries_by_hits=of_all
    )


@read_answers.register
def _of_stream(data: Stream, task: NeighbourTask, path: Path) -> Iterator[ProbeAnswers]:
    with h5py.File(path, locking=False) as file:
        for step, ids in zip(data.runbook.searches, stored_answers(file, data), strict=True):
            truth = data.truth_at(step)
            name, rows_of = f"step {step}, query {{}}".format, partial(data.runbook.rows_at, step)
            yield ProbeAnswers(ids, truth, step_hits(ids, truth, data), name, rows_of)
