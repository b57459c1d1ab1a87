"""Judges the answers to a runbook's searches, and writes and reads their official file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from nearproof.data import Dataset, Stream, Truth
from nearproof.data.formats import own_datasets
from nearproof.data.vectors import Array
from nearproof.neighbours.judge import harness
from nearproof.neighbours.judge.answers import stored_rows
from nearproof.neighbours.judge.faults import Fault, unless_strict
from nearproof.neighbours.judge.probes import ResultFiles
from nearproof.neighbours.judge.reading import array_fault, inspect_result, plain, seconds_in
from nearproof.neighbours.judge.recall import interval
from nearproof.neighbours.judge.validation import CheckedFile, Validation, conclude_on_files
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring.rule import Probe
from nearproof.spec.submission import Params

_CPU_S_PER_ID = 1e-5
_NO_RECHECK = (
    "A file cannot show whether its answers were searched for, or kept from step to step. "
    "Only a run's recheck can."
)


@dataclass(frozen=True)
class Judged:
    step_recalls: list[float]
    recall: float
    recall_interval: tuple[float, float]
    judged: int
    missing: int
    deleted: int


def judge(
    data: Stream,
    answers: Iterable[Array],
    truths: Iterable[Truth] | None = None,
    places: Sequence[Array] | None = None,
) -> Judged:
    """By default the queries are the official ones. Or else `truths` are those of the queries at
    `places` in each batch. No truth lists a row that is not alive, so such an id is a miss."""
    hits, missing, deleted, searches = [], 0, 0, data.runbook.searches
    truths = map(data.truth_at, searches) if truths is None else truths
    for search, (step, ids, truth) in enumerate(zip(searches, answers, truths, strict=True)):
        missing += int((ids < 0).sum())
        deleted += int(((ids >= 0) & (data.runbook.rows_at(step, ids) < 0)).sum())
        judged = ids[places[search]] if places else ids
        hits.append(step_hits(judged, truth, data))
    recalls = np.array(hits) / data.k
    # The interval's unit is the query, and an official one is the same at every step.
    by_query = recalls.ravel() if places else recalls.mean(axis=0)
    steps, mean = recalls.mean(axis=1).tolist(), float(by_query.mean())
    return Judged(steps, mean, interval(by_query), recalls.shape[1], missing, deleted)


def step_hits(ids: Array, truth: Truth, data: Stream) -> Array:
    return harness.hits(ids, truth.counted(data.k, data.metric), data.k)


def stored_answers(file: h5py.File, data: Stream) -> Iterator[Array]:
    return (stored_rows(file[_key(step)][()], data.base.rows) for step in data.runbook.searches)


def write_answers(
    files: ResultFiles,
    data: Stream,
    number: int,
    params: Params,
    answers: Sequence[Array],
    seconds: float,
    peak_bytes: int,
) -> Path:
    """Returns the file, relative to the run. `seconds` are those of the whole pass."""
    folder = files.folder(files.scoring.results_folder)
    file = harness.result_path(folder, data.k, files.algo, number, files.settings, params)
    about = harness.attributes(
        files.algo, params, data.label, data.metric, data.k, 0, [seconds], peak_bytes
    )
    shapes = {_key(step): (data.query_count, data.k) for step in data.runbook.searches}
    blocks = ({key: ids} for key, ids in zip(shapes, answers, strict=True))
    harness.write_result(files.out / file, about | _step_attributes(data), shapes, blocks)
    return file


def validate_streams(
    task: NeighbourTask, paths: Sequence[Path], data: Dataset, strict: bool
) -> Validation:
    assert isinstance(data, Stream)
    cpu_s = _CPU_S_PER_ID * len(data.runbook.searches) * data.query_count * data.k
    files: list[CheckedFile] = []
    for path in paths:
        name = str(plain(str(path)))
        found: CheckedFile | Fault
        found = inspect_result(path, partial(_check, name, data, strict), cpu_s)
        if isinstance(found, Fault):
            found = CheckedFile(file=name, faults=(found,), probe=None)
        files.append(found)
    return conclude_on_files(files, task.scoring, [*data.notes, _NO_RECHECK], strict)


def _check(name: str, data: Stream, strict: bool, file: h5py.File) -> CheckedFile | Fault:
    """The figures that the harness caches in the file are never read."""
    for key, expected in _step_attributes(data).items():
        if seconds_in(found := file.attrs.get(key)) != expected:
            finding = f"{key} is {plain(found)!r:.60}, and the runbook has {expected}."
            return Fault.error("metadata", finding, "Name its runbook in --dataset DATA:RUNBOOK.")
    stored, shape = own_datasets(file), (data.query_count, data.k)
    keys = [_key(step) for step in data.runbook.searches]
    if fault := next(
        filter(None, (array_fault(k, stored.get(k), shape, data.k) for k in keys)), None
    ):
        return fault
    judged = judge(data, stored_answers(file, data))
    faults = []
    if judged.deleted:
        finding = f"{judged.deleted:,} of its ids were not alive at their step, and are misses."
        faults.append(Fault.error("deleted", finding, "Leave deleted rows out of the answers."))
    if judged.missing:
        finding = f"{judged.missing:,} of its ids are padding, or name no row."
        faults.append(Fault.warning("padding", finding, "Search further, until every query has k."))
    seconds = seconds_in(file.attrs.get("search_times")) or 0
    probe = Probe(
        file=name,
        params={"name": f"{plain(file.attrs.get('name', ''))!s:.1000}"},
        recall=judged.recall,
        recall_tie_aware=None,
        recall_interval=judged.recall_interval,
        querytime=seconds,
        latency_ms=1000 * seconds / (len(keys) * data.query_count),
        missing=judged.missing,
    )
    return CheckedFile(file=name, faults=tuple(unless_strict(faults, strict)), probe=probe)


def _step_attributes(data: Stream) -> dict[str, object]:
    searches = data.runbook.searches
    return {"num_searches": len(searches)} | {f"step_{n}": s for n, s in enumerate(searches)}


def _key(step: int) -> str:
    return f"neighbors_step{step}"
