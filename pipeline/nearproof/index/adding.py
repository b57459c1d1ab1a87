"""A later `add`: its rows are coded like the first, and watched for drift.

Rows that the lists serve badly join the exact rows, which each search scans. Once those are
many, or the rows have doubled, the index is trained anew.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InputError
from nearproof.index import tuning
from nearproof.index.arrays import Floats, Vectors
from nearproof.index.building import build, most_outliers
from nearproof.index.built import Built, nbytes
from nearproof.index.calibration import centroid_distances
from nearproof.index.config import MAX_THREADS, IndexConfig
from nearproof.index.inputs import require_finite
from nearproof.index.lists import entry_bytes
from nearproof.index.originals import MappedVectors, Originals, narrowest_dtype
from nearproof.index.plans import UNUSUAL_SHARE
from nearproof.index.workers import THREAD_BYTES, Workers, block_bytes, blocks_of

_FEWEST_ROWS_TO_CHECK = 128
_CHECKED_ROWS = 500
_EXACT_SHARE = 1 / 32

_DRIFT_WITHOUT_ORIGINALS = (
    "These vectors are unlike those of the first add, and will be found less well. An index "
    "without originals cannot train again: build a new one from all the vectors in one add."
)
_DRIFT_WITHOUT_MEMORY = (
    "Many added vectors are unlike the first, and memory_bytes leaves no room to train again. "
    "Each search now scans them exactly, which is slow: build a new index in one add."
)


def extend(
    built: Built, more: Vectors, config: IndexConfig, workers: Workers
) -> tuple[Built, str | None]:
    """The index with these rows too, and what the user has to be warned of."""
    if isinstance(built.originals, MappedVectors):
        raise InputError(
            "This index reads its vectors from the file that they were added from, so it can "
            "take no others. Add them all at once, or pass originals=False."
        )
    for block in blocks_of(*more.shape):
        require_finite(more[block], "vectors", range(len(more))[block])
    may_train = _has_room_to_train(built, more, config)
    workers = workers.within(config.kept_thread_bytes)
    first, rows = built.codes.rows, built.codes.rows + len(more)
    originals = built.originals and built.originals.extended(first, more)
    if originals and may_train and rows >= 2 * built.trained_rows:
        return _trained_anew(built, originals.rows[:rows], config, workers), None

    codes, outliers = built.codes.with_rows(more, workers)
    grown = replace(built, codes=codes, originals=originals)
    distances, trained = _to_centroids(grown, more, config, workers), built.row_centroid_distances
    exact_rows = np.union1d(outliers, first + np.flatnonzero(distances > trained.far))
    if not originals:
        noise = 1.5 / math.sqrt(len(more))
        unusual = (distances > trained.usual).mean() > 2 * UNUSUAL_SHARE + noise
        drifted = unusual or len(exact_rows) > 0.1 * len(more)
        return grown, _DRIFT_WITHOUT_ORIGINALS if drifted else None

    grown = _with_exact_rows(grown, originals, exact_rows, config, workers)
    if len(grown.codes.exact_rows) <= most_outliers(rows) + _EXACT_SHARE * rows:
        return grown, None
    if not may_train:
        return grown, _DRIFT_WITHOUT_MEMORY
    del grown, codes
    return _trained_anew(built, originals.rows[:rows], config, workers), None


def _has_room_to_train(built: Built, more: Vectors, config: IndexConfig) -> bool:
    """Raises InputError where there is not even room to add."""
    codes, originals = built.codes, built.originals
    rows = codes.rows + len(more)
    original_bytes = 0
    if originals:
        original_bytes = config.dim * max(originals.rows.itemsize, narrowest_dtype(more).itemsize)
    row_bytes = codes.assignments * entry_bytes(codes.lists.dim) + codes.tails.shape[1]
    row_bytes += original_bytes
    # Arrays grow by a quarter more than they have to, and the old ones live until the new stand.
    needed = nbytes(built) + rows * row_bytes * 5 // 4 + config.working_bytes
    threads = 1 + int(min(config.kept_thread_bytes / THREAD_BYTES, MAX_THREADS))
    # The allocator has also kept about a block's worth of what the last training freed.
    needed += block_bytes(rows, config.dim, threads) + block_bytes(codes.rows, config.dim)
    if (spare := config.spare_bytes(needed)) < 0:
        raise InputError(
            f"Adding {len(more):,} vectors takes about {needed:,} bytes, and memory_bytes is "
            f"{config.memory_bytes:,}. Added all at once, vectors get codes that fit."
        )
    return spare >= rows * original_bytes


def _trained_anew(former: Built, rows: Vectors, config: IndexConfig, workers: Workers) -> Built:
    built, sample = build(rows, config, workers), former.sample_queries
    return built if sample is None else tuning.tuned(built, sample, config, workers)


def _to_centroids(built: Built, rows: Vectors, config: IndexConfig, workers: Workers) -> Floats:
    runner = tuning.start_runner(built.codes, None, config, workers)
    blocks = (rows[block].astype(np.float32, order="C") for block in blocks_of(*rows.shape))
    return np.concatenate([centroid_distances(runner, block) for block in blocks])


def _with_exact_rows(
    built: Built,
    originals: Originals,
    odd: NDArray[np.int64],
    config: IndexConfig,
    workers: Workers,
) -> Built:
    """Adds the `odd` rows to the exact rows, and all new rows if a trial misses them."""
    codes = built.codes
    known = np.union1d(codes.exact_rows, odd)
    built = replace(built, codes=codes.with_exact_rows(known))
    new = np.setdiff1d(np.arange(built.checked_rows, codes.rows), known)
    if len(new) < _FEWEST_ROWS_TO_CHECK:
        return built
    if not _are_found(built, originals, new, config, workers):
        built = replace(built, codes=codes.with_exact_rows(np.append(known, new)))
    return replace(built, checked_rows=codes.rows)


def _are_found(
    built: Built,
    originals: Originals,
    new: NDArray[np.int64],
    config: IndexConfig,
    workers: Workers,
) -> bool:
    """Whether some of the new rows, as queries, get the recall that the curve promises."""
    curve, codes = built.curve, built.codes
    count = min(_CHECKED_ROWS, tuning.query_count(curve.k), len(new))
    chosen = np.random.default_rng([config.seed, codes.rows]).choice(new, count, replace=False)
    queries = originals.rows[chosen].astype(np.float32)
    promised = min(config.recall, curve.points[-1].recall)
    k = curve.k + 1  # each finds itself too
    plan = replace(curve.plan(curve.effort_for(promised), k), exact=True)

    found = tuning.start_runner(codes, originals, config, workers).search_fully(queries, k, plan)
    all_exact = codes.with_exact_rows(np.append(codes.exact_rows, new))
    runner = tuning.start_runner(all_exact, originals, config, workers)
    kth = runner.search_fully(queries, k, plan.widened(4)).distances[:, -1:]
    missed = (found.distances > kth).sum(1) / curve.k
    return bool(missed.mean() <= 1.2 * (1 - promised) + 2 * missed.std() / math.sqrt(count))
