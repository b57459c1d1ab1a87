"""Checks what a class entry's `graph` returned, and writes it as a result file."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from nearproof.data.truth import has_repeats
from nearproof.data.vectors import Array, Metric, VectorFile, distances_to
from nearproof.errors import InvalidOutput
from nearproof.neighbours.judge.answers import PADDING, ascending, is_descending
from nearproof.runs.results import Metadata, write_result_blocks

Block = tuple[range, Array, Array]
"""Rows, their distances and their ids."""


def checked(
    blocks: Iterable[tuple[range, Array | None, Array]], base: VectorFile, metric: Metric
) -> Iterator[Block]:
    """With ids from 0, nearest first, and padding last. Raises `InvalidOutput`."""
    for rows, distances, found in blocks:
        ids = _checked_ids(rows, found, base.rows)
        if distances is None:
            distances = distances_to(base, base.block(rows.start, rows.stop), ids, metric)
        with np.errstate(over="ignore"):
            distances = distances.astype(np.float32)
        is_broken = (ids != PADDING) & ~np.isfinite(distances)
        _refuse(rows, is_broken, "has a distance that is not a finite number")
        if is_descending(distances, ids != PADDING):
            raise InvalidOutput(
                "The graph has descending distances, expected the nearest first: "
                "if they are dot products, return 1 - dot."
            )
        yield rows, *ascending(distances, ids)


def write_graph(
    path: Path, shape: tuple[int, int], blocks: Iterable[Block], about: Metadata
) -> None:
    """Each row comes first among its own neighbours: the shape that all the evaluators read."""
    with_self = (
        (
            np.column_stack([np.zeros(len(rows), np.float32), distances]),
            np.column_stack([rows, ids]),
        )
        for rows, distances, ids in blocks
    )
    write_result_blocks(path, (shape[0], shape[1] + 1), with_self, about, "2025")


def _checked_ids(rows: range, ids: Array, count: int) -> Array:
    if ids.dtype.kind not in "iu":
        raise InvalidOutput(
            f"The graph has ids of type {ids.dtype}, expected integers: "
            "return (distances, ids), in that order."
        )
    if ids.dtype.kind == "u" and np.iinfo(ids.dtype).max >= count:  # -1, as that type holds it
        ids = np.where(ids == np.iinfo(ids.dtype).max, PADDING, ids.astype(np.int64))
    ids = ids.astype(np.int64)
    is_outside = (ids < PADDING) | (ids >= count)
    _refuse(rows, is_outside, f"has an id outside 0 to {count - 1}, or -1 for none")
    _refuse(rows, ids == np.array(rows)[:, None], "lists itself: return only other rows")
    _refuse(rows, has_repeats(ids)[:, None], "lists an id twice: list each once, and pad with -1")
    return ids


def _refuse(rows: range, is_wrong: Array, fault: str) -> None:
    if is_wrong.any():
        raise InvalidOutput(f"Row {rows[is_wrong.any(axis=1).argmax()]} of the graph {fault}.")
