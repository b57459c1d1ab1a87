"""Checks what a class entry's `graph` returned, and writes it as a result file."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from nearproof.data.truth import has_repeats
from nearproof.data.vectors import Array, Metric, VectorFile, distances_to
from nearproof.errors import InvalidOutput
from nearproof.neighbours.judge.answers import ascending, returned_rows, usable
from nearproof.neighbours.judge.tally import only_others
from nearproof.runs.results import Metadata, write_result_blocks

Block = tuple[range, Array, Array]
"""Rows, their distances and their ids."""


def checked(
    blocks: Iterable[tuple[range, Array | None, Array]], base: VectorFile, metric: Metric
) -> Iterator[Block]:
    """With ids from 0, nearest first, and padding last. Raises `InvalidOutput`."""
    for rows, given, found in blocks:
        ids = only_others(returned_rows(found, base.rows, "graph"), rows)
        if len(repeats := np.flatnonzero(has_repeats(ids))):
            raise InvalidOutput(
                f"Row {rows[repeats[0]]} of the graph lists an id twice: "
                "list each once, and pad with -1."
            )
        if (distances := usable(given, ids)) is None:
            distances = distances_to(base, base.block(rows.start, rows.stop), ids, metric)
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
