"""The tags in a saved index. A segment's arrays have its number after their names."""

from dataclasses import fields
from itertools import count, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearproof.index.arrays import round_up
from nearproof.index.cells import Cells, code_bytes
from nearproof.index.config import IndexConfig
from nearproof.index.inputs import LARGEST_NORM
from nearproof.index.lists import NOWHERE
from nearproof.index.patched import Patched
from nearproof.index.postings import SPARE_CODES, Segment
from nearproof.index.tags import Tags

_OF_CELLS = "mean", "centroids", "squared_spreads", "stray_limits"
_OF_SEGMENTS = tuple(field.name for field in fields(Segment))
_MOST_SEGMENTS = 64
DTYPES = {
    **{f"tags.{name}": np.float32 for name in (*_OF_CELLS, "footers")},
    **{f"tags.{name}": np.uint32 for name in ("rows", "entries", "names", "positions")},
    "tags.cell_starts": np.uint32,
    "tags.starts": np.int64,
    "tags.codes": np.uint8,
    "tags.in_use": np.uint64,
    "tags.until_training": np.int64,
}


def kind_of(name: str) -> str:
    """An array's name without its segment's number."""
    return name.rstrip("0123456789").removesuffix(".") if name.startswith("tags.") else name


def arrays_of(tags: Tags) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {
        "rows": tags.rows.whole()[: tags.size],
        "entries": tags.entries.whole(),
        "until_training": np.array([tags.until_training]),
    }
    if tags.in_use is not None:
        arrays["in_use"] = tags.in_use
    if tags.cells:
        arrays |= {name: getattr(tags.cells, name) for name in _OF_CELLS}
    for number, segment in enumerate(tags.segments):
        arrays |= {f"{name}.{number}": getattr(segment, name) for name in _OF_SEGMENTS}
    return {f"tags.{name}": array for name, array in arrays.items()}


def read(arrays: dict[str, NDArray[Any]], config: IndexConfig) -> Tags | None:
    if "tags.rows" not in arrays:
        return None
    numbers = takewhile(lambda number: f"tags.names.{number}" in arrays, count())
    segments = (Segment(*(arrays[f"tags.{name}.{at}"] for name in _OF_SEGMENTS)) for at in numbers)
    cells = None
    if "tags.mean" in arrays:
        cells = Cells(config.metric, config.dim, *(arrays[f"tags.{name}"] for name in _OF_CELLS))
    maps = Patched(arrays["tags.rows"]), Patched(arrays["tags.entries"])
    until_training = int(arrays["tags.until_training"].sum())
    return Tags(tuple(segments), cells, *maps, arrays.get("tags.in_use"), until_training)


def are_sound(tags: Tags, rows: int) -> bool:
    """Whether the engine stays within their arrays. It may raise ValueError in place of False."""
    cells, of_entries, of_rows = tags.cells, tags.rows.base, tags.entries.base
    if cells and not _has_sound_cells(cells):
        return False
    cell_count, widths = (
        (len(cells.centroids), (code_bytes(cells.dim), 2)) if cells else (1, (0, 0))
    )
    fit = len(tags.segments) <= _MOST_SEGMENTS and all(
        segment.names.ndim == segment.positions.ndim == 1
        and segment.starts.shape == (len(segment.names) + 1,)
        and segment.cell_starts.shape == (cell_count + 1,)
        and segment.cell_starts[-1] == len(segment)
        and segment.codes.shape == (len(segment) + SPARE_CODES, widths[0])
        and segment.footers.shape == (len(segment), widths[1])
        and 0
        <= segment.footers.min(initial=0)
        <= segment.footers.max(initial=0)
        < 10 * LARGEST_NORM
        and segment.postings
        for segment in tags.segments
    )
    if not (fit and of_entries.shape == (tags.size,) and of_rows.ndim == 1):
        return False
    is_used = of_entries != NOWHERE
    if tags.in_use is None:
        is_marked = np.ones(tags.size, np.bool_)
    elif tags.in_use.shape == (tags.size // 64 + 1,):
        is_marked = (
            np.unpackbits(tags.in_use.view(np.uint8), count=tags.size, bitorder="little") > 0
        )
    else:
        return False
    return bool(
        (is_marked == is_used).all()
        and (of_entries[is_used] < rows).all()
        and (of_rows != NOWHERE).sum() == is_used.sum()
        and (of_rows[of_entries[is_used]] == np.flatnonzero(is_used)).all()
    )


def _has_sound_cells(cells: Cells) -> bool:
    count, dim = len(cells.centroids), round_up(cells.dim, 8)
    if (cells.centroids.shape, cells.mean.shape) != ((count, dim), (dim,)):
        return False
    lengths = np.linalg.norm(np.vstack([cells.centroids, cells.mean], dtype=np.float64), axis=1)
    return bool(
        0 < count < 2**16
        and count % 16 == 0
        and cells.squared_spreads.shape == cells.stray_limits.shape == (count,)
        and (lengths < 10 * LARGEST_NORM).all()
        and (cells.squared_spreads >= 0).all()
        and (cells.squared_spreads < (10 * LARGEST_NORM) ** 2).all()
    )
