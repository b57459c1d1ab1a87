"""What a probe's answers show when they are held against the truth."""

from collections.abc import Iterable, Iterator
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
from nearproof.tools.explain.answers import ProbeAnswers, are_found, read_answers
from nearproof.tools.explain.hardness import hardness

_GROUPS = 10
_OTHER_SAMPLE = (
    "The graph was judged on another secret sample of rows than this machine's cache has, "
    "and had recall {:.4f} there."
)


@dataclass(frozen=True)
class BadQuery:
    name: str
    hits: int
    hardness: float
    missed: list[tuple[int, int, float]]
    """The id, the rank from 1 and the distance of each true neighbour that it lacks."""
    instead: tuple[int, float] | None
    """The first of the other rows that it gave, and its distance."""
    lost: int
    """How many it could have found, and did not."""
    gap: float
    """How much farther that is than the nearest one that it missed."""


@dataclass(frozen=True)
class Diagnosis:
    explanation: Explanation
    found_by_rank: Array
    """For each rank, the share of the true neighbours that were found."""
    recall_by_search: list[float]
    worst: list[BadQuery]
    notes: list[str]


def examine(
    run: StoredRun, probe: SearchProbe, moved: Sources, worst: int, progress: Progress
) -> Diagnosis:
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
    findings = _sum_up(task, data, answers, run.record.started, probe.number, worst)
    if not abs(findings.explanation.recall - probe.file_recall) < 1e-9:
        if data.query_count == findings.explanation.queries or task.has_queries:
            raise InputError(
                f"{path} has recall {findings.explanation.recall:.6f} here, and "
                f"{probe.file_recall:.6f} on record: the file or its data has changed."
            )
        findings.notes.append(_OTHER_SAMPLE.format(probe.file_recall))
    return findings


def _sum_up(
    task: NeighbourTask,
    data: Dataset,
    searches: Iterable[ProbeAnswers],
    started: datetime,
    probe: int,
    most: int,
) -> Diagnosis:
    k, (measure, measured) = data.k, hardness(task, data)
    counts, by_rank = np.zeros(k + 1, int), np.zeros((2, k))
    hits, figures, worst, notes, short = [], [], list[BadQuery](), [], 0
    for answers in searches:
        hits.append(answers.hits)
        figures.append(of_each := measured(answers.truth))
        if answers.queries_by_hits is None:
            counts += np.bincount(answers.hits, minlength=k + 1)
        else:
            counts += answers.queries_by_hits
        wanted = answers.truth.ids[:, :k]
        by_rank += are_found(wanted, answers.ids).sum(axis=0), (wanted >= 0).sum(axis=0)
        short += int((wanted[:, -1] < 0).sum())
        worst += _worst_of(data, answers, of_each, most)
        worst = sorted(worst, key=lambda query: (-query.lost, -query.gap))[:most]
    all_hits, all_figures = np.concatenate(hits), np.concatenate(figures)
    if len(all_hits) < counts.sum():
        notes.append(f"All but the spread is from a sample of {len(all_hits):,} rows.")
    if short:
        notes.append(f"{short:,} of the queries have fewer than {k} right answers to find.")
    groups = [
        Group(
            queries=len(members),
            between=(all_figures[members[0]], all_figures[members[-1]]),
            recall=all_hits[members].mean() / k,
        )
        for members in np.array_split(np.argsort(all_figures), min(_GROUPS, len(all_hits)))
    ]
    return Diagnosis(
        Explanation(
            started=started,
            probe=probe,
            queries_by_hits=counts.tolist(),
            measure=measure,
            by_hardness=groups,
        ),
        by_rank[0] / by_rank[1].clip(1),
        [float(each.mean()) / k for each in hits],
        worst,
        notes,
    )


def _worst_of(
    data: Dataset, answers: ProbeAnswers, of_each: Array, most: int
) -> Iterator[BadQuery]:
    """Those that lost the most, and all that tie with them. One row is read for each."""
    wanted = answers.truth.ids[:, : data.k]
    is_missed = (wanted >= 0) & ~are_found(wanted, answers.ids)
    # A task may count a tied row as well, and a query may have fewer than k right answers.
    lost = np.minimum(is_missed.sum(axis=1), data.k - answers.hits)
    numbers = np.flatnonzero(lost >= max(np.sort(lost)[::-1][:most].min(initial=data.k + 1), 1))
    if not len(numbers):
        return
    given, truth = answers.ids[numbers], answers.truth[numbers]
    wanted, is_missed = wanted[numbers], is_missed[numbers]
    is_other = (given >= 0) & ~are_found(given, wanted)
    others = np.where(is_other, given, -1)[np.arange(len(numbers)), is_other.argmax(axis=1)]
    rows = answers.rows_of(others)[:, None]
    far = distances_to(data.base, data.queries[numbers], rows, data.metric)[:, 0]
    near = truth.distances[np.arange(len(numbers)), is_missed.argmax(axis=1)]
    gaps = far - np.where(np.isfinite(near), near, 0)
    for n in np.lexsort((-gaps, -lost[numbers]))[:most]:
        ranks, number = np.flatnonzero(is_missed[n]).tolist(), numbers[n]
        missed = [(wanted[n, rank], rank + 1, truth.distances[n, rank]) for rank in ranks]
        instead = (others[n], far[n]) if others[n] >= 0 else None
        facts = answers.name(number), answers.hits[number], of_each[number]
        yield BadQuery(*facts, missed, instead, lost[number], gaps[n])
