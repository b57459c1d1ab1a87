"""Checks what a submission's `search` returned, and puts it in the form of a result file."""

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
    if _are_swapped(distances, ids, dataset):
        raise InvalidOutput(f"search returned its ids in place of the distances: {_ORDER_HINT}.")
    ids = checked_ids(ids, dataset)
    if recompute_distances or distances is None:
        distances = _true_distances(ids, dataset)
    else:
        distances = _checked_distances(distances, ids)
    return ascending(distances, ids)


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


def checked_ids(ids: Array, dataset: Dataset) -> Array:
    """As int64, with -1 for padding."""
    rows = dataset.base.rows
    _check_shape("ids", ids, (len(dataset.queries), dataset.k))
    if ids.dtype.kind == "f":
        _check_float_ids(ids, rows)
    elif ids.dtype.kind not in "iu":
        raise InvalidOutput(f"search returned ids of type {ids.dtype}, expected integers.")
    if ids.dtype.kind == "u" and np.iinfo(ids.dtype).max >= rows:
        # -1 as an unsigned type holds it.
        ids = np.where(ids == np.iinfo(ids.dtype).max, PADDING, ids.astype(np.int64))
    ids = ids.astype(np.int64)
    if len(outside := np.argwhere((ids < PADDING) | (ids >= rows))):
        query, column = outside[0]
        raise InvalidOutput(
            f"search returned id {ids[query, column]} for query {query}, expected ids from 0 to "
            f"{rows - 1}, or -1 for none. {numbering_hint(ids, dataset)}".rstrip()
        )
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
        known = np.where((moved >= 0) & (moved < dataset.base.rows), moved, PADDING)
        return strict_recall(known, dataset.truth.ids, dataset.k)[0]

    as_given = recall(0)
    for shift, fix in ((-1, "subtract 1"), (1, "add 1")):
        if as_given < 0.5 and (found := recall(shift)) > 2 * as_given + _CHANCE_RECALL:
            return f"The ids seem off by one: {fix}, and recall is {found:.4f}. Ids count from 0."
    return ""


def _are_whole(values: Array) -> bool:
    """Whether they can be cast to int64 with no loss."""
    return bool(np.all((np.abs(values.astype(float)) < 2**63) & (values == np.trunc(values))))


def _check_float_ids(ids: Array, rows: int) -> None:
    if not _are_whole(ids):
        raise InvalidOutput(
            f"search returned ids of type {ids.dtype.name} that are not whole numbers: "
            f"{_ORDER_HINT}."
        )
    if rows - 1 > (highest := 2 ** (np.finfo(ids.dtype).nmant + 1)):
        raise InvalidOutput(
            f"search returned ids of type {ids.dtype.name}, which rounds those above {highest:,}, "
            f"and there are {rows:,} rows: return integers."
        )


def _are_swapped(distances: Array | None, ids: Array, dataset: Dataset) -> bool:
    """Distances can be whole numbers too, as SIFT's squared ones are, so the truth has to tell."""
    shape, k = (len(dataset.queries), dataset.k), dataset.k
    if ids.dtype.kind != "f" or distances is None or distances.dtype.kind not in "fiu":
        return False
    if not (ids.shape == distances.shape == shape and _are_whole(distances)):
        return False

    def recall(values: Array) -> float:
        wide = values.astype(float)
        rows = np.where((wide >= 0) & (wide < dataset.base.rows), wide, PADDING).astype(np.int64)
        return strict_recall(rows, dataset.truth.ids, k)[0]

    return recall(distances) > recall(ids) + _CHANCE_RECALL


def _checked_distances(distances: Array, ids: Array) -> Array:
    _check_shape("distances", distances, ids.shape)
    if (dtype := distances.dtype).kind not in "fiu":
        raise InvalidOutput(f"search returned distances of type {dtype}, expected floats.")
    listed = ids != PADDING
    with np.errstate(over="ignore"):
        distances = distances.astype(np.float32)
    if len(broken := np.argwhere(listed & ~np.isfinite(distances))):
        query, column = broken[0]
        raise InvalidOutput(
            f"search returned the distance {distances[query, column]} for query {query}, "
            "expected a finite number."
        )
    if is_descending(distances, listed):
        raise InvalidOutput(
            "search returned descending distances, expected the nearest first: "
            "if they are dot products, return 1 - dot."
        )
    return distances


def _check_shape(name: str, array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        hint = ": drop the transpose" if array.shape == shape[::-1] else ""
        raise InvalidOutput(
            f"search returned {name} of shape {array.shape}, expected (queries, k) = {shape}{hint}."
        )
