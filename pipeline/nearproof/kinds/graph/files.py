"""Judges anyone's graph files, in either official shape and in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from nearproof.data import Dataset
from nearproof.data.formats import own_datasets
from nearproof.data.truth import has_repeats
from nearproof.data.vectors import Array
from nearproof.kinds.graph.data import GraphData, others_first, row_blocks
from nearproof.kinds.graph.tally import Tally, sampled_in
from nearproof.neighbours.judge.answers import PADDING
from nearproof.neighbours.judge.faults import Fault
from nearproof.neighbours.judge.reading import array_faults, inspect_result, read_metadata
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.judge.validation import (
    CheckedFile,
    Validation,
    conclude_on_files,
    count_faults,
    distance_faults,
    numbering_fault,
)
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring import Scoring
from nearproof.runs.results import ids_from_0

_CPU_S_PER_ID = 5e-6
"""Over ten times what judging takes. A reader that needs more has hung."""
_ID_FAULTS = {
    "outside": Fault.error("id_out_of_range", "an id that is no row", "Write row numbers, from 1."),
    "twice": Fault.error("duplicate_ids", "an id twice", "List each neighbour once."),
    "padding": Fault.warning("padding", "padding (0 or -1), a miss", "Search further."),
    "itself": Fault.warning(
        "lists_itself", "the row itself, a miss", "Leave it out, or write k + 1 columns."
    ),
}


def validate_graphs(
    task: NeighbourTask, paths: Sequence[Path], data: Dataset, strict: bool
) -> Validation:
    """A file's time is its buildtime and its querytime together."""
    assert isinstance(data, GraphData)
    files = []
    for number, path in enumerate(paths, 1):
        name = str(path).encode(errors="replace").decode()
        found = inspect_result(
            path,
            partial(_check, name=name, data=data, scoring=task.scoring, strict=strict),
            _CPU_S_PER_ID * data.base.rows * data.k,
        )
        faults, probe = (
            ((found,), None) if isinstance(found, Fault) else (found.faults, found.probe)
        )
        faults += tuple(count_faults(number, task.scoring))
        files.append(CheckedFile(file=name, faults=faults, probe=probe))
    return conclude_on_files(files, task.scoring, data.notes)


def _check(
    file: h5py.File, name: str, data: GraphData, scoring: Scoring, strict: bool
) -> CheckedFile:
    datasets, rows, k = own_datasets(file), data.base.rows, data.k
    has_self = "knns" in datasets and datasets["knns"].shape == (rows, k + 1)
    unread = array_faults(datasets, (rows, k + has_self))
    about = read_metadata(file, strict, counts_build=True)
    faults = [*unread.values(), *about.faults]
    if "knns" in unread:
        return CheckedFile(file=name, faults=tuple(faults), probe=None)

    tally, counts = Tally(data, scoring.edition), dict.fromkeys(_ID_FAULTS, (0, 0))
    sampled_ids, sampled_distances = [], []
    for block in row_blocks(rows, k):
        places, stored = sampled_in(data, block), datasets["knns"][block.start : block.stop]
        ids = ids_from_0(stored)
        for key, wrong_ids in _wrong_ids(ids, block, rows, has_self):
            (count, first), is_wrong = counts[key], wrong_ids.any(axis=1)
            counts[key] = count + int(is_wrong.sum()), first if count else block[is_wrong.argmax()]
        tally.add(block, np.where((ids >= 0) & (ids < rows), ids, PADDING))
        kept = others_first(ids[places], places + block.start)[:, :k]
        sampled_ids.append(np.take_along_axis(stored[places], kept, 1))
        if "dists" not in unread:
            distances = datasets["dists"][block.start : block.stop][places]
            sampled_distances.append(np.take_along_axis(distances, kept, 1))

    reference = replace(Reference.from_dataset(data), numbers=data.sample)
    if from_0 := numbering_fault(np.concatenate(sampled_ids).astype(np.int64), reference, rows):
        faults.append(from_0)
    else:
        for key, (count, first) in counts.items():
            finding = f"{count:,} of the rows list {_ID_FAULTS[key].finding}, row {first} first."
            faults += [_ID_FAULTS[key].model_copy(update={"finding": finding})] * bool(count)
        if sampled_distances:
            distances = np.concatenate(sampled_distances)
            faults += distance_faults(distances, tally.sampled_ids, reference, scoring, strict)
    probe = None
    if about.querytime_s is not None:
        probe = tally.probe(name, {"params": about.params}, about.querytime_s)
    return CheckedFile(file=name, faults=tuple(faults), probe=probe)


def _wrong_ids(ids: Array, block: range, rows: int, has_self: bool) -> Iterator[tuple[str, Array]]:
    yield "outside", (ids < -2) | (ids >= rows)
    yield "twice", has_repeats(ids)[:, None]
    yield "padding", np.isin(ids, (-2, -1))
    if not has_self:
        yield "itself", ids == np.array(block)[:, None]
