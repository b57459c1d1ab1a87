"""Ground truth: read from a file and verified against the vectors, or computed, and cached."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil, comb
from pathlib import PurePosixPath

import numpy as np

from nearproof.data import vectors
from nearproof.data.cache import atomic_write, cache_path, stored_arrays
from nearproof.data.formats import Location, matrix_keys, open_matrix
from nearproof.data.prepare import MAX_QUERY_VALUES
from nearproof.data.sparse import is_sparse
from nearproof.data.vectors import TIE, Array, Metric, VectorFile, distances_to, spread, tie_margins
from nearproof.errors import InputError
from nearproof.progress import Progress

TRUTH_KEYS = ("knns", "neighbors", "test/knns", "otest/knns")
SPARE_COLUMNS = 20
"""Neighbours kept beyond the k-th, so that ties with it are known without reading any vector."""

_DISTANCE_KEYS = {"knns": "dists", "neighbors": "distances"}
_TOLERANCES = {"l2": 1e-3, "ip": 5e-3}
"""For `tie_margins`. Gold files of float16 vectors may have been made before the rounding."""
_MOST_WRONG = 0.05
"""The share of a file that may be wrong by less than that, as rounding errs only now and then."""
_VERSION = 2  # Of what a cached truth has been through.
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


def read_truth(location: Location, k: int, rows: int | None = None) -> TruthFile:
    matrix = open_matrix(location, TRUTH_KEYS, ids=True)
    location = matrix.location
    if matrix.dtype.kind == "f":
        raise InputError(f"{location} holds {matrix.dtype}, expected the neighbours' integer ids.")
    if matrix.rows * matrix.dim > MAX_QUERY_VALUES:
        raise InputError(f"{location} holds over {MAX_QUERY_VALUES:,} ids, the limit for truth.")
    ids = without_padding(matrix.block(0, matrix.rows), k + SPARE_COLUMNS, rows)
    if (width := ids.shape[1]) < k:
        padded = "" if width == matrix.dim else " before its padding begins"
        raise UnfitTruth(f"{location} lists {width} neighbours a query{padded}, and k is {k}.")
    key = PurePosixPath(location.key or "none")
    key = key.with_name(_DISTANCE_KEYS.get(key.name, "distances"))
    if str(key) in matrix_keys(location.path):
        stored = open_matrix(Location(location.path, str(key)))
        if (stored.rows, stored.dim) == (matrix.rows, matrix.dim):
            return TruthFile(location, ids, stored.block(0, stored.rows)[:, :width].astype(float))
    return TruthFile(location, ids, None)


def without_padding(lists: Array, most_columns: int, rows: int | None) -> Array:
    """The first columns as int64, up to where the shortest list ends.

    A list is padded with what is no id, such as -1, or with copies of its last neighbour.
    0 and the number of `rows` may be ids, so they are fillers only if they alone repeat.
    """
    ids = lists[:, : most_columns + 1]
    last, beyond = ids[:, -1], rows or np.iinfo(np.int32).max - 1
    run = np.logical_and.accumulate(ids[:, ::-1] == last[:, None], axis=1).sum(axis=1)
    is_blank = (last < 0) | (last > beyond)
    if np.isin(last[(run > 1) & ~is_blank], (0, beyond)).all():
        is_blank |= run > 1
    padding = int((run - ~is_blank).max())
    return ids[:, : min(most_columns, ids.shape[1] - padding)].astype(np.int64)


def verify_truth(
    claim: TruthFile,
    base: VectorFile,
    queries: Array,
    metric: Metric,
    progress: Progress,
    own_rows: Array | None = None,
    errors: Array | float = 0,
) -> Truth:
    """Finds whether the ids count from 0 or 1, and checks samples of them against the vectors.

    `own_rows` are the queries' row numbers, if they are rows. A list may leave its own row out.
    `errors` are those of `Rounding`, by which the vectors may contradict a right file.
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
    listed = claim.ids[:, : base.rows]  # Any more can only be padding.
    low, high = int(listed.min()), int(listed.max())
    firsts = [first for first in (0, 1) if first <= low and high < base.rows + first]
    if not firsts:
        raise unfit(f"its ids run from {low:,} to {high:,}, and there are {base.rows:,} vectors")
    if len(repeats := np.flatnonzero(has_repeats(listed))):
        raise unfit(f"it lists an id twice for {query(repeats[0])}")

    errors = np.broadcast_to(errors, (len(queries), 1))

    def limits(sample: Array, distances: Array) -> tuple[Array, Array]:
        """Under the first, a row is nearer. Under the second, no rounding can explain that."""
        tie, tolerance = (
            tie_margins(distances, base, queries[sample], metric, share)
            for share in (TIE, _TOLERANCES[metric])
        )
        return distances - tie, distances - tolerance - errors[sample]

    sample = spread(len(queries), _LISTS_CHECKED)
    measured = {f: distances_to(base, queries[sample], listed[sample] - f, metric) for f in firsts}
    first = min(firsts, key=lambda first: measured[first].mean())
    ids, actual = listed - first, measured[first]
    nearer, clearly = limits(sample, actual)
    is_wrong = (actual < np.maximum.accumulate(clearly, axis=1)).any(axis=1)
    swapped = np.triu(actual[:, None, :] < nearer[:, :, None]).sum(axis=(1, 2))
    if is_wrong.any() or swapped.mean() > _MOST_WRONG * comb(ids.shape[1], 2):
        worst = sample[(is_wrong if is_wrong.any() else swapped).argmax()]
        raise unfit(f"the neighbours of {query(worst)} are not in order of distance")

    sample = spread(len(queries), _QUERIES_CHALLENGED)
    known = ids[sample] if own_rows is None else np.column_stack([own_rows, ids])[sample]
    last = distances_to(base, queries[sample], known[:, -1:], metric)
    if missed := _find_missed(known, base, queries[sample], metric, *limits(sample, last)):
        place, row = missed
        raise unfit(f"row {row:,} is nearer to {query(sample[place])} than rows that it lists")
    return Truth(ids, distances_to(base, queries, ids, metric, progress))


def cached_truth(name: str, make: Callable[[], Truth]) -> Truth:
    path = cache_path("truth", f"{name}-{_VERSION}.npz")
    if stored := stored_arrays(path):
        return Truth(stored["ids"], stored["distances"])
    truth = make()
    with atomic_write(path) as file:
        np.savez(file, ids=truth.ids, distances=truth.distances)
    return truth


def has_repeats(ids: Array) -> Array:
    """For each row, whether it holds an id twice. Negative ids are padding and may repeat."""
    ordered = np.sort(ids, axis=1)
    return np.asarray(((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any(axis=1))


def _find_missed(
    ids: Array, base: VectorFile, queries: Array, metric: Metric, nearer: Array, clearly: Array
) -> tuple[int, int] | None:
    """A (query, row) that the lists lack, if it is `clearly` nearer or many others are `nearer`.

    This is what exposes the gold file of a smaller size, whose every entry is right in itself.
    """
    counts, seen, example = np.zeros(len(ids)), 0, None
    for start, distances in _sampled_distances(base, queries, metric):
        owners, columns = np.nonzero((ids >= start) & (ids < start + distances.shape[1]))
        distances[owners, ids[owners, columns] - start] = np.inf
        for limits in (clearly, nearer):
            if len(missed := np.argwhere(distances < limits)):
                example = int(missed[0, 0]), start + int(missed[0, 1])
                if limits is clearly:
                    return example
        counts += (distances < nearer).sum(axis=1)
        seen += distances.shape[1]
    shares = np.minimum(1, counts * base.rows / seen / ids.shape[1])
    return example if shares.mean() > _MOST_WRONG else None


def _sampled_distances(
    base: VectorFile, queries: Array, metric: Metric
) -> Iterator[tuple[int, Array]]:
    """Blocks from all over the file: the first row, and each query's distances, rounded up."""
    length = min(512, vectors.block_rows(base.values_per_row))
    centre = base.centre if metric == "l2" else 0
    queries = queries.astype(float) - centre
    for start in length * spread(ceil(base.rows / length), _BLOCKS_CHALLENGING):
        rows = base.block(start, start + length).astype(float) - centre
        dots = queries @ rows.T
        dots = dots.toarray() if is_sparse(rows) else dots
        if metric == "l2":
            squares = (queries**2).sum(axis=1)[:, None] + (rows**2).sum(axis=1)
            yield int(start), np.sqrt(squares * (1 + (base.dim + 8) * 1e-15) - 2 * dots)
        else:
            yield int(start), 1 - dots
