"""Judges anyone's result files, and names each fault with its fix."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from nearproof.data import Dataset
from nearproof.data.locate import rows_in
from nearproof.data.truth import has_repeats
from nearproof.data.vectors import Array, distances_to
from nearproof.errors import InputError
from nearproof.neighbours.judge.answers import PADDING, is_descending, steps
from nearproof.neighbours.judge.faults import Fault
from nearproof.neighbours.judge.probes import Probe, measure
from nearproof.neighbours.judge.reading import read_result
from nearproof.neighbours.judge.recall import columns_in, strict_recall
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.judge.scores import Verdict, by_2026_evaluator, decide
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring import Scoring
from nearproof.runs.results import ids_from_0
from nearproof.spec.submission import Params

_QUERIES_MEASURED = 100


class CheckedFile(BaseModel, frozen=True):
    """`probe` is what the file scores as it stands, where its ids and time can be read."""

    file: str
    faults: tuple[Fault, ...]
    probe: Probe | None

    @property
    def errors(self) -> list[str]:
        return [f"{each.finding} {each.fix}" for each in self.faults if each.severity == "error"]

    @property
    def is_valid(self) -> bool:
        return not self.errors


class Validation(BaseModel, frozen=True):
    """`verdict.winner` indexes `files`."""

    format_version: int = 1
    files: tuple[CheckedFile, ...]
    notes: tuple[str, ...]
    verdict: Verdict


Validate = Callable[[NeighbourTask, Sequence[Path], Dataset, bool], Validation]
"""Judges an entry's files against a task's data, strictly or not."""


def find_results(paths: Sequence[Path]) -> list[Path]:
    """The files named, and the HDF5 files below the folders named, with probe-2 before probe-10."""
    files: dict[Path, None] = {}
    for path in paths:
        if path.is_dir():
            below = [file for file in path.rglob("*") if file.suffix in (".h5", ".hdf5")]
            files |= dict.fromkeys(sorted(below, key=natural_order))
        else:
            files[path.resolve() if path.is_symlink() else path] = None
    if not files:
        raise InputError(f"There is no .h5 file in {', '.join(map(str, paths))}.")
    return list(files)


def validate_files(
    paths: Sequence[Path], reference: Reference, scoring: Scoring, *, strict: bool = False
) -> Validation:
    """Takes the files as the probes of one entry, in the order given.

    Unless `strict`, a departure from the rules that an official evaluator allows is a warning.
    """
    files = [
        _check(path, number, reference, scoring, strict) for number, path in enumerate(paths, 1)
    ]
    return conclude_on_files(files, scoring, reference.notes)


def validate_searches(
    task: NeighbourTask, paths: Sequence[Path], data: Dataset, strict: bool
) -> Validation:
    return validate_files(paths, Reference.from_dataset(data), task.scoring, strict=strict)


def conclude_on_files(
    files: Sequence[CheckedFile], scoring: Scoring, notes: Sequence[str]
) -> Validation:
    if faulty := sum(not file.is_valid for file in files):
        verdict = Verdict(passed=False, reason=f"Files with errors: {faulty} of {len(files)}.")
    else:
        probes = [file.probe for file in files if file.probe]
        verdict = decide(scoring, probes)
        figures = [(n, p.recall_2026, p.querytime) for n, p in enumerate(probes, 1)]
        notes = [*notes, *by_2026_evaluator(scoring.recall_gate, figures)]
    return Validation(files=tuple(files), notes=tuple(notes), verdict=verdict)


def _check(
    path: Path, number: int, reference: Reference, scoring: Scoring, strict: bool
) -> CheckedFile:
    result = read_result(path, (len(reference.ids), reference.k), strict=strict)
    faults, probe = list(result.faults), None
    name = str(path).encode(errors="replace").decode()  # JSON cannot hold what is not UTF-8.
    faults += count_faults(number, scoring)
    if result.knns is not None:
        stored = result.knns.astype(np.int64)
        limit = _id_limit(reference, result.size)
        ids = meant = _known(ids_from_0(stored), limit)
        if from_0 := numbering_fault(stored, reference, limit):
            faults.append(from_0)
            meant, stored = _known(stored, limit), stored + 1
        faults += _id_faults(stored, meant, limit)
        if result.dists is not None:
            faults += distance_faults(result.dists, meant, reference, scoring, strict)
        if result.querytime_s is not None:
            params: Params = {"params": result.params}
            probe = measure(name, params, ids, result.querytime_s, reference, scoring.edition)
    return CheckedFile(file=name, faults=tuple(faults), probe=probe)


def count_faults(number: int, scoring: Scoring) -> Iterator[Fault]:
    if number > scoring.max_probes:
        finding = f"It is beyond the {scoring.max_probes} probes that an entry may have."
        yield Fault.error("too_many_probes", finding, "Validate one run, and keep fewer.")


def numbering_fault(stored: Array, reference: Reference, limit: int) -> Fault | None:
    recall, from_0 = (
        strict_recall(_known(ids, limit), reference.ids, reference.k)[0]
        for ids in (ids_from_0(stored), stored)
    )
    finding = f"Its ids count from 0, so its recall is {recall:.4f} instead of {from_0:.4f}."
    return (
        Fault.error("ids_from_0", finding, "Add 1 to every id.") if from_0 > recall + 0.02 else None
    )


def distance_faults(
    dists: Array, ids: Array, reference: Reference, scoring: Scoring, strict: bool
) -> list[Fault]:
    dists = dists.astype(float)
    found = list(_distance_faults(dists, ids, reference))
    if not strict and _ranks_its_ids(dists, ids, reference):
        found = [_tolerated(fault) if fault.severity == "error" else fault for fault in found]
    # The task's own evaluator never reads distances where nearproof recomputes them.
    waived = {"severity": "warning"} if scoring.recompute_distances else {}
    return [fault.model_copy(update=waived) for fault in found]


def _id_limit(reference: Reference, size: str) -> int:
    """The number of rows or, failing that, the most that the file's rounded `size` allows."""
    if reference.rows is not None:
        return reference.rows
    most = np.iinfo(np.int32).max
    return max(min(most, 3 * (rows_in(size) or most) // 2), int(reference.ids.max()) + 1)


def _known(ids: Array, limit: int) -> Array:
    return np.where((ids >= 0) & (ids < limit), ids, PADDING)


def _id_faults(stored: Array, ids: Array, limit: int) -> Iterator[Fault]:
    if len(outside := np.argwhere((stored < -1) | (stored > limit))):
        query, column = outside[0]
        finding = f"Query {query} has the id {stored[query, column]}, outside 1 to {limit:,}."
        yield Fault.error("id_out_of_range", finding, "Write row numbers of this dataset, from 1.")
    if len(repeats := np.flatnonzero(has_repeats(ids))):
        finding = f"{len(repeats):,} of the queries list an id twice, query {repeats[0]} first."
        yield Fault.error("duplicate_ids", finding, "List each neighbour once: a repeat is a miss.")
    if padded := int(np.isin(stored, (-1, 0)).sum()):
        finding = f"{padded:,} of the ids are padding (0 or -1), each counted as a miss."
        yield Fault.warning("padding", finding, "Search further, until every query has k.")


def _distance_faults(dists: Array, ids: Array, reference: Reference) -> Iterator[Fault]:
    listed = ids != PADDING
    numbers = range(len(ids)) if reference.numbers is None else reference.numbers
    wanted = "1 - dot" if reference.metric == "ip" else "the L2 distance"
    if len(broken := np.argwhere(listed & ~np.isfinite(dists))):
        query, column = broken[0]
        finding = f"Query {numbers[query]} has the distance {dists[query, column]}."
        yield Fault.error("not_finite", finding, f"Write {wanted} for every neighbour.")
    elif is_descending(dists, listed):
        fix = f"Write {wanted}, nearest first, and not a similarity."
        yield Fault.error("distance_order", "Its distances descend, as similarities do.", fix)
    else:
        if len(falls := np.argwhere(steps(dists, listed) < -1e-6 * np.abs(dists[:, 1:]))):
            finding = f"The distances of query {numbers[falls[0, 0]]} are not ascending."
            yield Fault.error("distance_order", finding, "Sort each query's neighbours.")
        yield from _compare_distances(*_claimed_and_true(dists, ids, reference), wanted)


def _ranks_its_ids(dists: Array, ids: Array, reference: Reference) -> bool:
    """Whether the values are a score of some kind, and the ids beside them start at the nearest."""
    listed = ids != PADDING
    values, rises = dists[listed], steps(dists, listed)
    if not len(values) or not np.isfinite(values).all() or values.min() == values.max():
        return False
    rounding = 1e-6 * np.abs(dists[:, 1:])
    if (rises < -rounding).any() and (rises > rounding).any():
        return False
    true_ranks = columns_in(ids, reference.ids)
    return not is_descending(true_ranks, true_ranks >= 0)


def _tolerated(fault: Fault) -> Fault:
    finding = f"{fault.finding} The rules forbid that, but no official evaluator would object."
    return Fault.warning(fault.kind, finding, fault.fix)


def _claimed_and_true(dists: Array, ids: Array, reference: Reference) -> tuple[Array, Array]:
    """For a sample of queries if there are vectors, else for the ids that the truth lists."""
    if dataset := reference.dataset:
        sample = slice(None, None, max(1, len(ids) // _QUERIES_MEASURED))
        dists = dists[sample]
        true = distances_to(dataset.base, dataset.queries[sample], ids[sample], dataset.metric)
    elif reference.distances is not None:
        columns = columns_in(ids, reference.ids)
        true = np.where(columns >= 0, np.take_along_axis(reference.distances, columns, 1), np.inf)
    else:
        true = np.full(dists.shape, np.inf)
    return dists[np.isfinite(true)], true[np.isfinite(true)]


def _compare_distances(claimed: Array, true: Array, wanted: str) -> Iterator[Fault]:
    """Estimated distances may be rough. Those of another kind, or of no kind, may not."""
    if not len(true):
        return
    typical, error = max(np.median(np.abs(true)), 1e-3), np.median(np.abs(claimed - true))
    if error <= 0.1 * typical:
        return
    mistakes = {"similarities": 1 - true, "negated dot products": true - 1, "squared": true**2}
    for name, mistaken in mistakes.items():
        if np.median(np.abs(claimed - mistaken)) < 0.1 * error:
            yield Fault.error("wrong_distances", f"Its distances are {name}.", f"Write {wanted}.")
            return
    finding = f"Its distances are typically {error:.3g} from the true ones, of about {typical:.3g}."
    if error < 0.9 * typical:
        fix = "That is expected if they are estimated from quantized vectors."
        yield Fault.warning("wrong_distances", finding, fix)
    else:
        yield Fault.error("wrong_distances", finding, f"Write {wanted} for each id.")


def natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
