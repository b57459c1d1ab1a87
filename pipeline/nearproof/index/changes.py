"""What `add` and `remove` do to an index. Each is refused here, or else made as a whole."""

import math
from dataclasses import replace

import numpy as np

from nearproof.errors import InputError
from nearproof.index import edits, reframing, tagging, tuning, upkeep
from nearproof.index.arrays import Longs, Steps, Vectors
from nearproof.index.budget import require_room_to_add, require_room_to_remove
from nearproof.index.built import Built, Edit
from nearproof.index.calibration import centroid_distances
from nearproof.index.config import IndexConfig
from nearproof.index.ids import ID_BYTES, Removal
from nearproof.index.layout import MAX_ROWS
from nearproof.index.originals import CopiedVectors, MappedVectors
from nearproof.index.plans import UNUSUAL_SHARE
from nearproof.index.tag_lists import TagLists
from nearproof.index.workers import Workers, blocks_of, start_workers

_DRIFT_WITHOUT_ORIGINALS = (
    "These vectors are unlike those of the first add, and will be found less well. An index "
    "without originals cannot train again: build a new one from all the vectors in one add."
)
_DRIFT_WITHOUT_MEMORY = (
    "Many added vectors are unlike the first, and memory_bytes leaves no room to train again. "
    "Each search now scans them exactly, which is slow: build a new index in one add."
)


def first_add(
    rows: Vectors, ids: Longs | None, tags: TagLists | None, config: IndexConfig, workers: Workers
) -> Edit:
    _require_at_most(len(rows))
    if ids is not None and config.memory_bytes:
        config = replace(config, memory_bytes=max(config.memory_bytes - ID_BYTES * len(ids), 1))
    with start_workers(**vars(workers)):
        built = reframing.build(rows, tagging.leaving_room(config, None, tags), workers)
        built = tagging.rebuilt(built, None, 0, tags, config, workers)
    if ids is not None:
        built = replace(built, codes=edits.with_ids(built.codes, ids.copy(), int(ids.max()) + 1))
    return Edit(built, [])


def add(
    built: Built,
    more: Vectors,
    ids: Longs | None,
    tags: TagLists | None,
    config: IndexConfig,
    workers: Workers,
) -> Edit:
    """An id that is there is removed first."""
    codes, originals, frame = built.codes, built.originals, built.frame
    if isinstance(originals, MappedVectors):
        raise InputError(
            "This index reads its vectors from the file that they were added from, so it can "
            "take no others. Add them all at once, or pass originals=False."
        )
    removal = None
    if ids is not None and (known := built.rows_of(ids)).max() >= 0:
        removal = Removal.of(known[known >= 0], codes.rows)
    first = removal.rows if removal else codes.rows
    _require_at_most(first + len(more))
    ids = codes.ids.following(codes.rows, len(more)) if ids is None else ids

    moved = frame.rows(more, config.metric)
    dtype = originals.dtype_with(moved) if originals else None
    may_train = require_room_to_add(built, first, len(more), dtype, config)
    workers = workers.within(config.kept_thread_bytes)
    # Training on all the rows takes no longer than the call's own rows would twice.
    is_most = may_train and len(more) >= first
    # Codes alone are trained for good, so a few rows must not take the place of a fair sample.
    starts_anew = not first and (originals or 2 * len(more) >= built.trained_rows)
    if starts_anew or (originals and (is_most or not frame.holds(more))):
        return Edit(_trained_anew(built, removal, more, ids, tags, config, workers), [])

    reframing.require_all_finite(moved)
    warning = None if originals else _drift_warning(built, moved, config, workers)
    tagged = tagging.added(built, removal, moved, tags, config, workers)
    if tagged and tags:
        may_train = require_room_to_add(
            tagging.beside(built, tagged), first, len(more), dtype, config
        )
    built = upkeep.started(replace(built, tags=None) if tagged else built, config, workers)
    steps = Steps()
    if removal:
        built, steps, _ = _without(built, removal)
    rows = np.arange(first, first + len(more), dtype=np.uint32)
    staged = edits.staged(built.codes, moved, rows, workers, held=False)
    codes, inserting = edits.with_entries(built.codes, staged, first + len(more))
    own_ids, naming = codes.ids.extended(first, ids)
    codes, successor = replace(codes, ids=own_ids), built.successor if may_train else None
    steps += inserting + naming
    exact = len(staged.outliers) if originals else 0
    if originals and dtype is not None:
        originals, copying = originals.extended(first, moved, dtype)
        steps += copying
    if exact:
        codes = codes.with_exact_rows(np.append(codes.exact_rows, staged.outliers))
        if not may_train and upkeep.has_many_exact_rows(codes):
            warning = _DRIFT_WITHOUT_MEMORY
    if successor:
        staged = edits.staged(successor, moved, rows, workers, held=False)
        successor, inserting = upkeep.taking(successor, staged, codes.rows)
        steps += inserting
    wear = upkeep.after_adding(built, moved, ids, exact, workers)
    built = replace(built, codes=codes, originals=originals, successor=successor, wear=wear)
    return Edit(replace(built, tags=tagged) if tagged else built, steps, warning)


def remove(built: Built, ids: Longs, config: IndexConfig, workers: Workers) -> Edit:
    require_room_to_remove(built, len(ids), config)
    removal = Removal.of(known_rows(built, ids), built.codes.rows)
    edit = _without(upkeep.started(built, config, workers), removal)
    return edit._replace(built=tagging.tidied(edit.built, config))


def known_rows(built: Built, ids: Longs) -> Longs:
    rows = built.rows_of(ids)
    if len(rows) and rows.min() < 0:
        raise InputError(f"The index has no vector with the id {ids[rows.argmin()]}.")
    return rows


def _require_at_most(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"An index holds at most {MAX_ROWS:,} vectors.")


def _without(built: Built, removal: Removal) -> Edit:
    ids, originals, successor = built.codes.ids, built.originals, built.successor
    codes, steps = edits.without(built.codes, removal, ids)
    if successor:
        successor, more = edits.without(successor, removal, ids)
        steps += more
    if originals:
        originals, more = originals.without(removal)
        steps += more
    ids, more = ids.without(removal)
    codes, wear = replace(codes, ids=ids), upkeep.after_removing(built, removal)
    built = replace(built, codes=codes, originals=originals, successor=successor, wear=wear)
    return Edit(
        replace(built, tags=built.tags.without(removal)) if built.tags else built, steps + more
    )


def _trained_anew(
    former: Built,
    removal: Removal | None,
    more: Vectors,
    ids: Longs,
    tags: TagLists | None,
    config: IndexConfig,
    workers: Workers,
) -> Built:
    """Its rows have the numbers that they would have got without the training."""
    codes = former.codes
    kept = np.arange(removal.rows if removal else codes.rows)
    if removal:
        kept[removal.holes] = removal.movers
    held = more[:0]
    if isinstance(former.originals, CopiedVectors):
        held = former.originals.take(kept if removal else slice(codes.rows))
    with start_workers(**vars(workers)):
        built = reframing.rebuild(
            former, held, more, tagging.leaving_room(config, former.tags, tags), workers
        )
        if removal and former.tags:
            former = replace(former, tags=former.tags.without(removal))
        built = tagging.rebuilt(built, former, len(kept), tags, config, workers)
    next_id = max(codes.rows, codes.ids.next_id, int(ids.max()) + 1)
    own = np.concatenate([former.ids_of(kept), ids])
    return replace(built, codes=edits.with_ids(built.codes, own, next_id))


def _drift_warning(
    built: Built, more: Vectors, config: IndexConfig, workers: Workers
) -> str | None:
    with_empty_lists, trained = replace(built.codes, churn=None), built.row_centroid_distances
    runner = tuning.start_runner(with_empty_lists, None, config, workers)
    blocks = (more[block].astype(np.float32, order="C") for block in blocks_of(*more.shape))
    distances = np.concatenate([centroid_distances(runner, block) for block in blocks])
    noise = 1.5 / math.sqrt(len(more))
    are_unusual = (distances > trained.usual).mean() > 2 * UNUSUAL_SHARE + noise
    return (
        _DRIFT_WITHOUT_ORIGINALS if are_unusual or (distances > trained.far).mean() > 0.1 else None
    )
