"""Ground truth: read from a file and verified against the vectors, or computed, and cached."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil, comb
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nearproof.data import vectors
from nearproof.data.bigann import stored_distances, write_bin
from nearproof.data.cache import atomic_write, cache_path, stored_arrays
from nearproof.data.formats import Location, Matrix, matrix_keys, open_matrix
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
_HARNESS_TIE = 1e-6
_HARNESS_COLUMNS = 100
_LISTS_CHECKED = 64
_QUERIES_CHALLENGED = 1024
_BLOCKS_CHALLENGING = 16


@dataclass(frozen=True)
class Truth:
    """Each query's nearest rows, from 0 and nearest first, and their L2 or 1 - dot distances.

    Where a filter or a runbook leaves too few rows, a list ends in -1, at infinity.
    """

    ids: Array
    distances: Array
    ties: Array | None = None
    """If it came from a file of big-ann: each query's `tie_ends` by the distances stored there."""

    def __getitem__(self, queries: Array | slice) -> "Truth":
        ties = None if self.ties is None else self.ties[queries]
        return Truth(self.ids[queries], self.distances[queries], ties)

    def counted(self, k: int, metric: Metric) -> Array:
        """The ids that big-ann's harness takes for hits, and -1 in place of the others.

        A row that is clearly farther is no hit, whatever the file says or the data's scale is.
        """
        ends = tie_ends(self.published(metric), k) if self.ties is None else self.ties
        is_near = self.distances <= farthest_tie(self.distances[:, k - 1 : k], metric)
        is_near[:, :k] = True
        return np.where(is_near & (np.arange(self.ids.shape[1]) < ends[:, None]), self.ids, -1)

    def published(self, metric: Metric) -> Array:
        """The distances as big-ann stores them."""
        return (self.distances**2 if metric == "l2" else 1 - self.distances).astype(np.float32)

    def trimmed(self, k: int, metric: Metric) -> "Truth":
        """Without the columns in which no query has a hit."""
        width = np.flatnonzero((self.counted(k, metric) >= 0).any(axis=0)).max(initial=k - 1) + 1
        return Truth(self.ids[:, :width].copy(), self.distances[:, :width].copy(), self.ties)

    def with_lists(self, queries: Array, new: "Truth") -> "Truth":
        """A copy in which some queries have new lists, of any length."""
        shape = len(self.ids), max(self.ids.shape[1], new.ids.shape[1])
        ids, distances = np.full(shape, -1), np.full(shape, np.inf)
        for rows, truth in (slice(None), self), (queries, new):
            width = truth.ids.shape[1]
            ids[rows, :width], distances[rows, :width] = truth.ids, truth.distances
            ids[rows, width:], distances[rows, width:] = -1, np.inf
        return Truth(ids, distances)


@dataclass(frozen=True)
class TruthFile:
    """What a file claims: its ids may count from 0 or 1, and its distances may be of any kind."""

    location: Location
    ids: Array
    distances: Array | None
    stored: Array | None = None
    """The distances of a file of big-ann."""
    ties: Array | None = None

    @property
    def counted(self) -> Array | None:
        """As `Truth.counted`, on the file's word alone."""
        if self.ties is None:
            return None
        return np.where(np.arange(self.ids.shape[1]) < self.ties[:, None], self.ids, -1)


class UnfitTruth(InputError):
    """The file is sound, but does not list the neighbours that the task asks for."""


def tie_ends(stored: Array, k: int) -> Array:
    """For each query, the columns that big-ann's harness counts: k, and the ties that follow."""
    with np.errstate(invalid="ignore"):
        is_tied = np.abs(stored[:, k:] - stored[:, k - 1 : k]) < _HARNESS_TIE
    return np.asarray(k + np.logical_and.accumulate(is_tied, axis=1).sum(axis=1))


def farthest_tie(kth: Array, metric: Metric) -> Array:
    """The distance beyond which no rounding can make a row the equal of the k-th."""
    return np.asarray(kth + _TOLERANCES[metric] * np.abs(kth - (metric == "ip")))


def most_columns(k: int) -> int:
    return max(_HARNESS_COLUMNS, k + SPARE_COLUMNS)


def past_ties(
    search: Callable[[Array, int], Truth], count: int, k: int, spare: int, metric: Metric
) -> Truth:
    """Searches `count` queries, and again, as deep as big-ann's files, where a tie goes on.

    `search` takes the queries' numbers and a width.
    """
    found = search(np.arange(count), k + spare)
    if len(tied := np.flatnonzero(found.counted(k, metric)[:, -1] >= 0)):
        return found.with_lists(tied, search(tied, most_columns(k)).trimmed(k, metric))
    return found


def write_truth(path: Path, truth: Truth, metric: Metric) -> None:
    """In big-ann's format."""
    write_bin(path, truth.ids.shape[1], [truth.ids.astype("<i4")], truth.published(metric))


def _open_truth(location: Location, k: int) -> tuple[Matrix, Array | None, Array | None, int]:
    """The ids, big-ann's distances and `tie_ends` if it has them, and the columns worth keeping."""
    matrix = open_matrix(location, TRUTH_KEYS, ids=True)
    location = matrix.location
    if matrix.dtype.kind == "f":
        raise InputError(f"{location} holds {matrix.dtype}, expected the neighbours' integer ids.")
    if matrix.rows * matrix.dim > MAX_QUERY_VALUES:
        raise InputError(f"{location} holds over {MAX_QUERY_VALUES:,} ids, the limit for truth.")
    if not (matrix.is_truth and matrix.alone and matrix.dim >= k):
        return matrix, None, None, k + SPARE_COLUMNS
    ends = tie_ends(stored := stored_distances(matrix.alone), k)
    return matrix, stored, ends, max(k + SPARE_COLUMNS, min(int(ends.max()), _HARNESS_COLUMNS))


def read_padded(location: Location, queries: int, k: int) -> TruthFile:
    """Lists that may be shorter than k. Ids count from 0, except under SISAP's key."""
    matrix, stored, ends, width = _open_truth(location, k)
    location = matrix.location
    if matrix.rows != queries or matrix.dim < k:
        raise UnfitTruth(
            f"{location} lists {matrix.dim} neighbours for {matrix.rows:,} queries, expected at "
            f"least {k} for {queries:,}."
        )
    ids = matrix.block(0, matrix.rows)[:, :width].astype(np.int64)
    ids = np.maximum(-1, ids - (location.key or "").endswith("knns"))
    if len(repeats := np.flatnonzero(has_repeats(ids))):
        raise UnfitTruth(f"{location} lists an id twice for query {repeats[0]:,}.")
    return TruthFile(location, ids, None, None if stored is None else stored[:, :width], ends)


def require_alike(
    where: object,
    numbers: Array,
    measured: Array,
    exact: Truth,
    base: VectorFile,
    queries: Array,
    metric: Metric,
) -> None:
    """`measured` are the distances to the ids that a file lists for the queries `numbers`."""
    right = exact.distances[:, : measured.shape[1]]
    finite = np.where(np.isfinite(right), right, 0)
    margins = tie_margins(finite, base, queries, metric, _TOLERANCES[metric])
    if len(wrong := np.argwhere(~np.isclose(measured, right, rtol=0, atol=margins))):
        place, column = wrong[0]
        found = exact.ids[place, column]
        raise UnfitTruth(
            f"{where} is not the ground truth of this data: neighbour {column + 1} of query "
            f"{numbers[place]:,} is {f'the id {found:,}' if found >= 0 else 'missing'}, and it "
            "lists another."
        )


def read_truth(location: Location, k: int, rows: int | None = None) -> TruthFile:
    matrix, _, ends, columns = _open_truth(location, k)
    location = matrix.location
    ids = without_padding(matrix.block(0, matrix.rows), columns, rows)
    if (width := ids.shape[1]) < k:
        padded = "" if width == matrix.dim else " before its padding begins"
        raise UnfitTruth(f"{location} lists {width} neighbours a query{padded}, and k is {k}.")
    key = PurePosixPath(location.key or "none")
    key = key.with_name(_DISTANCE_KEYS.get(key.name, "distances"))
    if str(key) in matrix_keys(location.path):
        stored = open_matrix(Location(location.path, str(key)))
        if (stored.rows, stored.dim) == (matrix.rows, matrix.dim):
            return TruthFile(location, ids, stored.block(0, stored.rows)[:, :width].astype(float))
    return TruthFile(location, ids, None, ties=ends)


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
    return Truth(ids, distances_to(base, queries, ids, metric, progress), claim.ties)


def truth_path(name: str) -> Path:
    return cache_path("truth", f"{name}-{_VERSION}.npz")


def cached_truth(name: str, make: Callable[[], Truth]) -> Truth:
    if stored := stored_arrays(truth_path(name)):
        return Truth(stored["ids"], stored["distances"], stored.get("ties"))
    store_truth(name, truth := make())
    return truth


def store_truth(name: str, truth: Truth) -> None:
    arrays: dict[str, Any] = {key: each for key, each in vars(truth).items() if each is not None}
    with atomic_write(truth_path(name)) as file:
        np.savez(file, **arrays)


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
