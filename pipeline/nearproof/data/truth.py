"""Ground truth: read from a file and verified against the vectors, or computed, and cached."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from nearproof.data import vectors
from nearproof.data.cache import atomic_write, cache_path
from nearproof.data.formats import Location, matrix_keys, open_matrix
from nearproof.data.prepare import MAX_QUERY_VALUES
from nearproof.data.sparse import is_sparse
from nearproof.data.vectors import Array, Metric, VectorFile, distance_scale, distances_to
from nearproof.errors import InputError
from nearproof.progress import Progress

TRUTH_KEYS = ("knns", "neighbors", "test/knns", "otest/knns")
SPARE_COLUMNS = 20
"""Neighbours kept beyond the k-th, so that ties with it are known without reading any vector."""

_DISTANCE_KEYS = {"knns": "dists", "neighbors": "distances"}
_TOLERANCE = 1e-3  # Gold files of float16 vectors may have been made before the rounding.
_STORED_TOLERANCE = 1e-5  # Coarser distances would make ties of what is not tied.
_LISTS_CHECKED = 64
_QUERIES_CHALLENGED = 1024
_BLOCKS_CHALLENGING = 16


@dataclass(frozen=True)
class Truth:
    """Each query's nearest rows, from 0 and nearest first, and their L2 or 1 - dot distances."""

    ids: Array
    distances: Array


@dataclass(frozen=True)
class TruthFile:
    """What a file claims: its ids may count from 0 or 1, and its distances may be of any kind."""

    location: Location
    ids: Array
    distances: Array | None


class UnfitTruth(InputError):
    """The file is sound, but does not list the neighbours that the task asks for."""


def read_truth(location: Location, k: int) -> TruthFile:
    matrix = open_matrix(location, TRUTH_KEYS, ids=True)
    location = matrix.location
    if matrix.dtype.kind == "f":
        raise InputError(f"{location} holds {matrix.dtype}, expected the neighbours' integer ids.")
    if matrix.rows * matrix.dim > MAX_QUERY_VALUES:
        raise InputError(f"{location} holds over {MAX_QUERY_VALUES:,} ids, the limit for truth.")
    if matrix.dim < k:
        raise UnfitTruth(f"{location} lists {matrix.dim} neighbours a query, and k is {k}.")
    width = k + SPARE_COLUMNS
    ids = matrix.block(0, matrix.rows)[:, :width].astype(np.int64)
    key = PurePosixPath(location.key or "none")
    key = key.with_name(_DISTANCE_KEYS.get(key.name, "distances"))
    if str(key) in matrix_keys(location.path):
        stored = open_matrix(Location(location.path, str(key)))
        if (stored.rows, stored.dim) == (matrix.rows, matrix.dim):
            return TruthFile(location, ids, stored.block(0, stored.rows)[:, :width].astype(float))
    return TruthFile(location, ids, None)


def verify_truth(
    claim: TruthFile,
    base: VectorFile,
    queries: Array,
    metric: Metric,
    progress: Progress,
    own_rows: Array | None = None,
) -> Truth:
    """Finds whether the ids count from 0 or 1, and checks samples of them against the vectors.

    `own_rows` are the queries' row numbers, if they are rows. A list may leave its own row out.
    """

    def query(place: int) -> str:
        return f"query {place:,}" if own_rows is None else f"row {own_rows[place]:,}"

    def unfit(finding: str) -> UnfitTruth:
        return UnfitTruth(
            f"{claim.location} is not the ground truth of these vectors and queries under "
            f"{'L2' if metric == 'l2' else 'the dot product'}: {finding}."
        )

    if len(claim.ids) != len(queries):
        raise unfit(f"it has {len(claim.ids):,} rows for {len(queries):,} queries")
    low, high = int(claim.ids.min()), int(claim.ids.max())
    firsts = [first for first in (0, 1) if first <= low and high < base.rows + first]
    if not firsts:
        raise unfit(f"its ids run from {low:,} to {high:,}, and there are {base.rows:,} vectors")
    if len(repeats := np.flatnonzero(has_repeats(claim.ids))):
        raise unfit(f"it lists an id twice for {query(repeats[0])}")

    sample = _spread(len(queries), _LISTS_CHECKED)
    measured = {
        f: distances_to(base, queries[sample], claim.ids[sample] - f, metric) for f in firsts
    }
    first = min(firsts, key=lambda first: measured[first].mean())
    ids, actual = claim.ids - first, measured[first]
    scale = distance_scale(actual, metric)
    farthest_so_far = np.maximum.accumulate(actual, axis=1)
    if len(wrong := np.argwhere(actual + _TOLERANCE * scale < farthest_so_far)):
        raise unfit(f"the neighbours of {query(sample[wrong[0, 0]])} are not in order of distance")
    known = ids if own_rows is None else np.column_stack([own_rows, ids])
    if missed := _find_missed_neighbour(known, base, queries, metric):
        raise unfit(f"row {missed[1]:,} is nearer to {query(missed[0])} than rows that it lists")

    if claim.distances is not None and np.isfinite(claim.distances).all():
        # Stored distances spare reading every neighbour's row. They may be squares or similarities.
        converted = np.sqrt(np.abs(claim.distances)) if metric == "l2" else 1 - claim.distances
        for stored in (claim.distances, converted):
            if np.all(np.abs(stored[sample] - actual) <= _STORED_TOLERANCE * scale):
                return Truth(ids, stored)
    return Truth(ids, distances_to(base, queries, ids, metric, progress))


def cached_truth(name: str, make: Callable[[], Truth]) -> Truth:
    path = cache_path("truth", f"{name}.npz")
    if path.exists():
        with np.load(path) as stored:
            return Truth(stored["ids"], stored["distances"])
    truth = make()
    with atomic_write(path) as file:
        np.savez(file, ids=truth.ids, distances=truth.distances)
    return truth


def has_repeats(ids: Array) -> Array:
    """For each row, whether it holds an id twice. Negative ids are padding and may repeat."""
    ordered = np.sort(ids, axis=1)
    return np.asarray(((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any(axis=1))


def _spread(count: int, at_most: int) -> Array:
    return np.unique(np.linspace(0, count - 1, at_most).astype(np.int64))


def _find_missed_neighbour(
    ids: Array, base: VectorFile, queries: Array, metric: Metric
) -> tuple[int, int] | None:
    """Looks all over the file for a (query, row) that the lists should hold and do not.

    This is what exposes the gold file of a smaller size, whose every entry is right in itself.
    """
    sample = _spread(len(queries), _QUERIES_CHALLENGED)
    limits = distances_to(base, queries[sample], ids[sample, -1:], metric)
    limits -= _TOLERANCE * distance_scale(limits, metric)
    chosen, length = (
        queries[sample].astype(float),
        min(512, vectors.block_rows(base.values_per_row), base.rows),
    )
    centre = chosen.mean(axis=0) if metric == "l2" else 0
    chosen = chosen - centre
    for start in _spread(base.rows - length + 1, _BLOCKS_CHALLENGING):
        rows = base.block(start, start + length).astype(float) - centre
        dots = chosen @ rows.T
        dots = dots.toarray() if is_sparse(rows) else dots
        if metric == "l2":
            squares = (chosen**2).sum(axis=1)[:, None] + (rows**2).sum(axis=1)
            nearer = squares * (1 + 1e-12) - 2 * dots < limits**2
        else:
            nearer = 1 - dots < limits
        owners, columns = np.nonzero((ids[sample] >= start) & (ids[sample] < start + length))
        nearer[owners, ids[sample[owners], columns] - start] = False
        if len(missed := np.argwhere(nearer)):
            return int(sample[missed[0, 0]]), int(start + missed[0, 1])
    return None
