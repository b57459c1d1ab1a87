"""What a probe's answers show when they are held against the truth."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from nearproof.data import Dataset
from nearproof.data.vectors import Array, distances_to
from nearproof.errors import InputError
from nearproof.neighbours.driver.inputs import describe_data
from nearproof.neighbours.explanation import Explanation, Group
from nearproof.neighbours.kind import kind_of
from nearproof.neighbours.record import SearchProbe
from nearproof.neighbours.rules import NeighbourTask
from nearproof.progress import Progress
from nearproof.runs.folder import StoredRun
from nearproof.runs.stored_data import Sources, loading_again, require_same_data, sources_of
from nearproof.tools.explain.answers import Answers, are_found, read_answers
from nearproof.tools.explain.hardness import Contrast

_GROUPS = 10
_OTHER_SAMPLE = (
    "The graph was judged on another secret sample of rows than this machine's cache has, "
    "and had recall {:.4f} there."
)


@dataclass(frozen=True)
class BadQuery:
    name: str
    hits: int
    contrast: float
    missed: list[tuple[int, int, float]]
    """The id, the rank from 1 and the distance of each true neighbour that it lacks."""
    instead: tuple[int, float] | None
    """The nearest of the other rows that it gave, and its distance."""


@dataclass(frozen=True)
class Findings:
    explanation: Explanation
    found_by_rank: Array
    """For each rank, the share of the true neighbours that were found."""
    recall_by_search: list[float]
    worst: list[BadQuery]
    notes: list[str]


def examine(
    run: StoredRun, probe: SearchProbe, moved: Sources, worst: int, progress: Progress
) -> Findings:
    """Raises `InputError` unless the probe's file and the run's data still give its recall."""
    task, recorded = run.task, run.record.data
    assert isinstance(task, NeighbourTask) and recorded
    path = run.folder / (probe.file or "")
    if not path.is_file():
        raise InputError(
            f"{run.folder} no longer has {probe.file}, the answers of probe {probe.number}. "
            "`nearproof reproduce` makes a run that has them."
        )
    sources = list(sources_of(run, recorded, moved))
    with loading_again():
        data = task.load(*sources, progress=progress)
    require_same_data(sources[0], describe_data(data), recorded)
    progress("Reading the answers", 0, None)
    [file] = kind_of(task).validate(task, [path], data, False).files
    if not file.probe:
        raise InputError(f"{path} has changed since the run. {' '.join(file.errors)}")
    answers = read_answers(data, task, path)
    findings = _sum_up(data, answers, run.record.started, probe.number, worst)
    if not abs(findings.explanation.recall - probe.file_recall) < 1e-9:
        if data.query_count == findings.explanation.queries or task.has_queries:
            raise InputError(
                f"{path} has recall {findings.explanation.recall:.6f} here, and "
                f"{probe.file_recall:.6f} on record: the file or its data has changed."
            )
        findings.notes.append(_OTHER_SAMPLE.format(probe.file_recall))
    return findings


def _sum_up(
    data: Dataset, searches: Iterable[Answers], started: datetime, probe: int, most: int
) -> Findings:
    k, contrast_of = data.k, Contrast(data).of
    counts, by_rank = np.zeros(k + 1, int), np.zeros((2, k))
    hits, contrasts, worst, notes = [], [], list[BadQuery](), []
    for answers in searches:
        hits.append(answers.hits)
        contrasts.append(contrast := contrast_of(answers.truth))
        if answers.queries_by_hits is None:
            counts += np.bincount(answers.hits, minlength=k + 1)
        else:
            counts += answers.queries_by_hits
        wanted = answers.truth.ids[:, :k]
        by_rank += are_found(wanted, answers.ids).sum(axis=0), (wanted >= 0).sum(axis=0)
        # Of equally bad ones, the easiest have least excuse.
        order = np.lexsort((-contrast, answers.hits))[:most]
        worst += (_bad_query(data, answers, n, contrast[n]) for n in order if answers.hits[n] < k)
        worst = sorted(worst, key=lambda query: (query.hits, -query.contrast))[:most]
    all_hits, all_contrasts = np.concatenate(hits), np.concatenate(contrasts)
    if len(all_hits) < counts.sum():
        notes.append(f"All but the spread is from a sample of {len(all_hits):,} rows.")
    groups = [
        Group(
            queries=len(members),
            contrast=(all_contrasts[members[0]], all_contrasts[members[-1]]),
            recall=all_hits[members].mean() / k,
        )
        for members in np.array_split(np.argsort(all_contrasts), min(_GROUPS, len(all_hits)))
    ]
    return Findings(
        Explanation(
            started=started, probe=probe, queries_by_hits=counts.tolist(), by_hardness=groups
        ),
        by_rank[0] / by_rank[1].clip(1),
        [float(each.mean()) / k for each in hits],
        worst,
        notes,
    )


def _bad_query(data: Dataset, answers: Answers, number: int, contrast: float) -> BadQuery:
    given, truth = answers.ids[number], answers.truth
    wanted, distances = truth.ids[number, : data.k], truth.distances[number]
    lacking = np.flatnonzero(~np.isin(wanted, given) & (wanted >= 0))
    missed = [(int(wanted[rank]), int(rank) + 1, float(distances[rank])) for rank in lacking]
    others = given[~np.isin(given, wanted) & (given >= 0)]
    query, rows = data.queries[number : number + 1], answers.rows_of(others)
    measured = distances_to(data.base, query, rows[None], data.metric)[0]
    instead = (int(others[measured.argmin()]), float(measured.min())) if len(others) else None
    return BadQuery(answers.name(number), int(answers.hits[number]), contrast, missed, instead)
