"""Judges anyone's result files, and names each fault with its fix.

What the official evaluators score is scored, unless that would favour the entry.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from nearproof.data import Dataset
from nearproof.data.locate import rows_in
from nearproof.data.truth import has_repeats
from nearproof.data.vectors import Array, distances_to
from nearproof.errors import InputError
from nearproof.neighbours.judge.answers import PADDING, as_rows, is_descending, steps
from nearproof.neighbours.judge.faults import Fault, unless_strict
from nearproof.neighbours.judge.probes import measure
from nearproof.neighbours.judge.reading import read_result
from nearproof.neighbours.judge.recall import columns_in, strict_recall
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.scoring import Scoring
from nearproof.neighbours.scoring.fastest import by_2026_evaluator
from nearproof.neighbours.scoring.rule import Probe, Verdict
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


Validate = Callable[[Any, Sequence[Path], Dataset, bool], Validation]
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


def conclude_on_files(
    checked: Sequence[CheckedFile], scoring: Scoring, notes: Sequence[str], strict: bool
) -> Validation:
    files = list(checked)
    valid = [index for index, file in enumerate(files) if file.is_valid]
    for index in valid[scoring.max_probes :]:
        finding = f"It is beyond the {scoring.max_probes} probes that an entry may have."
        surplus = Fault.error("too_many_probes", finding, "Validate one run, and keep fewer.")
        files[index] = files[index].model_copy(update={"faults": (*files[index].faults, surplus)})
    if is_refused(files, scoring, strict):
        faulty = sum(not file.is_valid for file in files)
        verdict = Verdict(passed=False, reason=f"Files with errors: {faulty} of {len(files)}.")
    else:
        probes = {n: file.probe for n, file in enumerate(files, 1) if file.is_valid and file.probe}
        verdict = scoring.decide(probes)
        if verdict.winner is not None:
            verdict = verdict.model_copy(update={"winner": valid[verdict.winner]})
        figures = [(number, p.recall_2026, p.querytime) for number, p in probes.items()]
        notes = [*notes, *by_2026_evaluator(scoring.recall_gate, figures)]
    return Validation(files=tuple(files), notes=tuple(notes), verdict=verdict)


def is_refused(files: Sequence[CheckedFile], scoring: Scoring, strict: bool) -> bool:
    """Whether errors leave nothing to judge. The organisers skip a bad file and score the rest."""
    are_valid = [file.is_valid for file in files]
    if strict:
        return not all(are_valid)
    return not any(are_valid[:1] if scoring.scores_first_probe else are_valid)


def check_file(path: Path, reference: Reference, scoring: Scoring, strict: bool) -> CheckedFile:
    k, edition = reference.k, scoring.edition
    result = read_result(path, (len(reference.ids), k), strict=strict, edition=edition)
    faults, probe = list(result.faults), None
    name = str(path).encode(errors="replace").decode()  # JSON cannot hold what is not UTF-8.
    if result.knns is not None:
        stored, limit = result.knns[:, :k], _id_limit(reference, result.size)
        from_0 = numbering_faults(stored, reference, limit, strict)
        first = 0 if from_0 else 1
        meant = as_rows(stored, limit, first)
        faults += from_0 + _id_faults(stored, meant, limit, first, strict)
        if result.dists is not None:
            faults += distance_faults(result.dists[:, :k], meant, reference, scoring, strict)
        if result.querytime_s is not None:
            params: Params = {"params": result.params}
            ids = as_rows(result.knns, limit, 1)
            probe = measure(name, params, ids, result.querytime_s, reference, edition)
    return CheckedFile(file=name, faults=tuple(faults), probe=probe)


def numbering_faults(stored: Array, reference: Reference, limit: int, strict: bool) -> list[Fault]:
    recall, from_0 = (
        strict_recall(as_rows(stored, limit, first), reference.ids, reference.k)[0]
        for first in (1, 0)
    )
    finding = f"Its ids count from 0, so its recall is {recall:.4f} instead of {from_0:.4f}."
    fault = Fault.error("ids_from_0", finding, "Add 1 to every id.")
    return unless_strict([fault] * (from_0 > recall + 0.02), strict)


def distance_faults(
    dists: Array, ids: Array, reference: Reference, scoring: Scoring, strict: bool
) -> list[Fault]:
    # A task whose distances nearproof recomputes has no rule for them.
    is_ruled = strict and not scoring.recompute_distances
    return unless_strict(_distance_faults(dists.astype(float), ids, reference), is_ruled)


def is_padding(stored: Array) -> Array:
    return np.asarray((stored == 0) | (stored == -1))


def _id_limit(reference: Reference, size: str) -> int:
    """The number of rows or, failing that, the most that the file's rounded `size` allows."""
    if reference.rows is not None:
        return reference.rows
    most = np.iinfo(np.int32).max
    return max(min(most, 3 * (rows_in(size) or most) // 2), int(reference.ids.max()) + 1)


def _id_faults(stored: Array, ids: Array, limit: int, first: int, strict: bool) -> list[Fault]:
    faults, is_padded = [], (ids == PADDING) & is_padding(stored)
    if len(outside := np.argwhere((ids == PADDING) & ~is_padded)):
        query, column = outside[0]
        finding = (
            f"Query {query} has the id {stored[query, column]}, outside {first} to "
            f"{limit - 1 + first:,}, which is a miss."
        )
        fix = "Write row numbers of this dataset, from 1."
        faults += unless_strict([Fault.error("id_out_of_range", finding, fix)], strict)
    if len(repeats := np.flatnonzero(has_repeats(ids))):
        finding = f"{len(repeats):,} of the queries list an id twice, query {repeats[0]} first."
        faults.append(Fault.error("duplicate_ids", finding, "List each once, and pad with 0."))
    if padded := int(is_padded.sum()):
        finding = f"{padded:,} of the ids are padding (0 or -1), each counted as a miss."
        faults.append(Fault.warning("padding", finding, "Search further, until every query has k."))
    return faults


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
        finding = "Its distances descend, as similarities do, or a list from the farthest."
        yield Fault.error("distance_order", finding, fix)
    else:
        if len(falls := np.argwhere(steps(dists, listed) < -1e-6 * np.abs(dists[:, 1:]))):
            finding = f"The distances of query {numbers[falls[0, 0]]} are not ascending."
            yield Fault.error("distance_order", finding, "Sort each query's neighbours.")
        yield from _compare_distances(
            *_claimed_and_true(dists, ids, reference), wanted, reference.metric == "l2"
        )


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


def _compare_distances(claimed: Array, true: Array, wanted: str, is_l2: bool) -> Iterator[Fault]:
    """Estimated distances may be rough. Those of another kind, or of no kind, may not."""
    if not len(true):
        return
    typical, error = np.median(np.abs(true)), np.median(np.abs(claimed - true))
    # Where most neighbours are copies of their query, the typical distance is rounding alone.
    rounding = 1e-3 * np.abs(true).max() if is_l2 else 1e-4
    if error <= max(0.1 * typical, rounding):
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
