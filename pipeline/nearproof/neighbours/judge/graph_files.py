"""Judges anyone's graph files, in either official shape and in bounded memory."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from nearproof.data import Dataset
from nearproof.data.graph import GraphData, row_blocks
from nearproof.data.truth import has_repeats
from nearproof.data.vectors import Array
from nearproof.neighbours.judge.answers import PADDING, as_rows
from nearproof.neighbours.judge.faults import Fault, unless_strict
from nearproof.neighbours.judge.reading import Arrays, inspect_result, read_metadata
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.judge.tally import Tally, counted_columns, only_others, sampled_in
from nearproof.neighbours.judge.validation import (
    CheckedFile,
    Validation,
    conclude_on_files,
    distance_faults,
    is_padding,
    numbering_faults,
)
from nearproof.neighbours.rules import NeighbourTask

_CPU_S_PER_ID = 5e-6
"""Over ten times what judging takes. A reader that needs more has hung."""
_ID_FAULTS = {
    "outside": Fault.error(
        "id_out_of_range", "an id that is no row, a miss", "Write row numbers, from 1."
    ),
    "twice": Fault.error("duplicate_ids", "an id twice", "List each neighbour once."),
    "padding": Fault.warning("padding", "padding (0 or -1), a miss", "Search further."),
    "itself": Fault.warning(
        "lists_itself", "the row itself, a miss", "Have it only in column 0 of k + 1."
    ),
}


def validate_graphs(
    task: NeighbourTask, paths: Sequence[Path], data: Dataset, strict: bool
) -> Validation:
    """A file's time is its buildtime and its querytime together."""
    assert isinstance(data, GraphData)
    files = []
    for path in paths:
        name = str(path).encode(errors="replace").decode()
        check = partial(_check, name=name, data=data, task=task, strict=strict)
        found = inspect_result(path, check, _CPU_S_PER_ID * data.base.rows * data.k)
        if isinstance(found, Fault):
            found = CheckedFile(file=name, faults=(found,), probe=None)
        files.append(found)
    return conclude_on_files(files, task.scoring, data.notes, strict)


def _check(
    file: h5py.File, name: str, data: GraphData, task: NeighbourTask, strict: bool
) -> CheckedFile:
    rows, k, scoring = data.base.rows, data.k, task.scoring
    arrays = Arrays(file, (rows, k), strict, scoring.edition, is_graph=True)
    about = read_metadata(file, strict, counts_build=True, needs_time=not task.times_the_container)
    if not arrays.has_ids:
        return CheckedFile(file=name, faults=(*arrays.faults, *about.faults), probe=None)

    tally, counts = Tally(data, scoring.edition), dict.fromkeys(_ID_FAULTS, (0, 0))
    sampled_ids, sampled_distances = [], []
    for block in row_blocks(rows, k):
        places, (stored, distances) = sampled_in(data, block), arrays.rows(block)
        tally.add(block, ids := as_rows(stored, rows, 1))
        others = only_others(ids, block)
        for key, is_wrong in _wrong_rows(stored, ids, others, k).items():
            count, first = counts[key]
            counts[key] = count + int(is_wrong.sum()), first if count else block[is_wrong.argmax()]
        kept = counted_columns(others[places], k)
        sampled_ids.append(np.take_along_axis(stored[places], kept, 1))
        if distances is not None:
            sampled_distances.append(np.take_along_axis(distances[places], kept, 1))

    faults = [*arrays.faults, *about.faults]
    reference = replace(Reference.from_dataset(data), numbers=data.sample)
    from_0 = numbering_faults(np.concatenate(sampled_ids), reference, rows, strict)
    faults += from_0
    for key, (count, first) in counts.items():
        if count and (key == "twice" or not from_0):
            finding = f"{count:,} of the rows list {_ID_FAULTS[key].finding}, row {first} first."
            fault = _ID_FAULTS[key].model_copy(update={"finding": finding})
            faults += unless_strict([fault], strict or key == "twice")
    if not from_0 and sum(map(len, sampled_distances)) == len(data.sample):
        distances = np.concatenate(sampled_distances)
        faults += distance_faults(distances, tally.sampled_ids, reference, scoring, strict)
    probe = None
    if about.querytime_s is not None:
        probe = tally.probe(name, {"params": about.params}, about.querytime_s)
    return CheckedFile(file=name, faults=tuple(faults), probe=probe)


def _wrong_rows(stored: Array, ids: Array, others: Array, k: int) -> dict[str, Array]:
    """For each of `_ID_FAULTS`, whether each row has it."""
    is_padded, is_short = is_padding(stored), (others != PADDING).sum(axis=1) < k
    return {
        "outside": ((ids == PADDING) & ~is_padded).any(axis=1),
        "twice": has_repeats(others),
        "padding": is_padded.any(axis=1) & is_short,
        "itself": (ids != others).sum(axis=1) > ids.shape[1] - k,
    }
