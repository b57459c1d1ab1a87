"""Checks what a submission's `search` returned, and puts it in the form of a result file.

Only the ids are judged, as by the official evaluators.
"""

import numpy as np

from nearproof.data import Dataset
from nearproof.data.truth import has_repeats
from nearproof.data.vectors import Array, distances_to
from nearproof.errors import InvalidOutput
from nearproof.neighbours.judge.recall import columns_in, strict_recall

PADDING = -1
_CHANCE_RECALL = 0.05
_ORDER_HINT = "return (distances, ids), in that order"


def accept(
    distances: Array | None, ids: Array, dataset: Dataset, *, recompute_distances: bool
) -> tuple[Array, Array]:
    """Returns (distances, ids from 0), ascending per query, with padding last at infinity."""
    require_order(distances, ids, dataset)
    ids = checked_ids(ids, dataset)
    if recompute_distances or (distances := usable(distances, ids)) is None:
        distances = _true_distances(ids, dataset)
    return ascending(distances, ids)


def require_order(distances: Array | None, ids: Array, dataset: Dataset) -> None:
    if _are_swapped(distances, ids, dataset):
        raise InvalidOutput(f"search returned its ids in place of the distances: {_ORDER_HINT}.")


def usable(distances: Array | None, ids: Array) -> Array | None:
    """As float32, or None if they cannot stand in a result file, as similarities cannot."""
    if distances is None or distances.shape != ids.shape or distances.dtype.kind not in "fiu":
        return None
    with np.errstate(over="ignore"):
        distances, listed = distances.astype(np.float32), ids != PADDING
    is_sound = np.isfinite(distances[listed]).all() and not is_descending(distances, listed)
    return distances if is_sound else None


def ascending(distances: Array, ids: Array) -> tuple[Array, Array]:
    distances = np.where(ids < 0, np.inf, distances)
    order = np.argsort(distances, axis=1, kind="stable")
    return np.take_along_axis(distances, order, 1), np.take_along_axis(ids, order, 1)


def steps(distances: Array, listed: Array) -> Array:
    """How much each distance exceeds the one before it, or 0 beside padding."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(listed[:, 1:] & listed[:, :-1], np.diff(distances, axis=1), 0)


def is_descending(distances: Array, listed: Array) -> bool:
    """Whether rows fall all but everywhere, as similarities do. Mere disorder does not count."""
    rises = steps(distances, listed)
    return bool((rises < 0).sum() > 10 * (rises > 0).sum())


def _true_distances(ids: Array, dataset: Dataset) -> Array:
    """Reads only the rows that the truth does not list for that query."""
    columns = columns_in(ids, dataset.truth.ids)
    unlisted = np.where(columns < 0, ids, PADDING)
    measured = distances_to(dataset.base, dataset.queries, unlisted, dataset.metric)
    return np.where(columns < 0, measured, np.take_along_axis(dataset.truth.distances, columns, 1))


def as_rows(ids: Array, rows: int, first: int = 0) -> Array:
    """As int64 from 0, where `ids` count from `first`. Whatever names no row becomes padding."""
    wide = ids.astype(float)
    is_row = (wide >= first) & (wide < rows + first) & (wide == np.trunc(wide))
    return np.where(is_row, wide - first, PADDING).astype(np.int64)


def stored_rows(stored: Array, rows: int) -> Array:
    """As `as_rows`, but what names no row is below `PADDING`, to which big-ann gives a hit."""
    ids = as_rows(stored, rows)
    return np.where((ids == PADDING) & (stored != PADDING), PADDING - 1, ids)


def returned_rows(ids: Array, rows: int, method: str) -> Array:
    """As `as_rows`, but raises `InvalidOutput` if what that method returned cannot be ids."""
    returned = f"{method} returned ids of type {ids.dtype.name}"
    if ids.dtype.kind not in "fiu":
        raise InvalidOutput(f"{returned}, expected integers.")
    if ids.dtype.kind == "f":
        if not _are_whole(ids[np.isfinite(ids)]):
            raise InvalidOutput(f"{returned} that are not whole numbers: {_ORDER_HINT}.")
        if rows - 1 > (highest := 2 ** (np.finfo(ids.dtype).nmant + 1)):
            raise InvalidOutput(
                f"{returned}, which rounds those above {highest:,}, and there are {rows:,} rows: "
                "return integers."
            )
    return as_rows(ids, rows)


def shaped_ids(ids: Array, dataset: Dataset) -> Array:
    """As int64, with -1 for padding."""
    if ids.shape != (shape := (len(dataset.queries), dataset.k)):
        hint = ": drop the transpose" if ids.shape == shape[::-1] else ""
        raise InvalidOutput(
            f"search returned ids of shape {ids.shape}, expected (queries, k) = {shape}{hint}."
        )
    return returned_rows(ids, dataset.base.rows, "search")


def checked_ids(ids: Array, dataset: Dataset) -> Array:
    """The same, where no query may list an id twice."""
    ids = shaped_ids(ids, dataset)
    if len(repeats := np.flatnonzero(has_repeats(ids))):
        raise InvalidOutput(
            f"search returned the same id twice for query {repeats[0]}: "
            "list each neighbour once, and pad with -1."
        )
    return ids


def numbering_hint(ids: Array, dataset: Dataset) -> str:
    """A sentence if the ids are off by one, or else nothing."""

    def recall(shift: int) -> float:
        moved = np.where(ids == PADDING, PADDING, ids + shift)
        return strict_recall(as_rows(moved, dataset.base.rows), dataset.truth.ids, dataset.k)[0]

    as_given = recall(0)
    for shift, fix in ((-1, "subtract 1"), (1, "add 1")):
        if as_given < 0.5 and (found := recall(shift)) > 2 * as_given + _CHANCE_RECALL:
            return f"The ids seem off by one: {fix}, and recall is {found:.4f}. Ids count from 0."
    return ""


def _are_whole(values: Array) -> bool:
    return bool(np.all(values == np.trunc(values)))


def _are_swapped(distances: Array | None, ids: Array, dataset: Dataset) -> bool:
    """Distances can be whole numbers too, as SIFT's squared ones are, so the truth has to tell."""
    shape, k = (len(dataset.queries), dataset.k), dataset.k
    if ids.dtype.kind != "f" or distances is None or distances.dtype.kind not in "fiu":
        return False
    if not (ids.shape == distances.shape == shape and _are_whole(distances)):
        return False

    def recall(values: Array) -> float:
        return strict_recall(as_rows(values, dataset.base.rows), dataset.truth.ids, k)[0]

    return recall(distances) > recall(ids) + _CHANCE_RECALL
