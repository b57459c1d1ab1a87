"""The array types that the engine exchanges."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nearproof.index import _native

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Bytes = NDArray[np.uint8]
Ids = NDArray[np.uint32]
Longs = NDArray[np.int64]
Mask = NDArray[np.bool_]
Vectors = NDArray[Any]
"""Shape (rows, dim), of any real type, perhaps a memory map larger than RAM."""
RowNumbers = range | NDArray[np.int64]
Steps = list[Callable[[], object]]
"""What changes an index in place, while no search runs.

Each is a `partial` of a function in C that cannot fail. Python handles signals only between lines
of Python code, so not even Ctrl-C leaves a change half made.
"""

DTYPES = tuple(np.dtype(name) for name in ("uint8", "int8", "float16", "float32", "float64"))
"""What the engine reads, narrowest first."""

_CACHE_LINE = 64


def squared_norms(rows: Floats) -> Floats:
    norms: Floats = np.einsum("ij,ij->i", rows, rows)
    return norms


def is_wide(dtype: np.dtype[Any]) -> bool:
    """Whether float32 would round some values of this type."""
    return dtype.itemsize > (4 if dtype.kind == "f" else 2)


def is_readable(rows: Vectors) -> bool:
    """Whether the engine can read these rows where they lie."""
    in_place = isinstance(rows, np.ndarray) and rows.dtype in DTYPES
    return in_place and rows.strides[0] > 0 and rows.strides[1] == rows.itemsize


def narrowed(queries: Vectors) -> tuple[Floats, Doubles | None]:
    """Contiguous float32 or float64 queries as float32, and as they are if that rounds them."""
    if queries.itemsize == 4:
        return queries, None
    with np.errstate(over="ignore"):  # the engine refuses the infinities that result
        values = queries.astype(np.float32)
    return values, None if (values == queries).all() else queries


def spot_checks(rows: int) -> NDArray[np.int64]:
    """Rows that tell one dataset from another, without reading all of it."""
    return np.arange(64) * (rows - 1) // 63


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    """An array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    # `empty` asks Linux for huge pages in every version of numpy, and `zeros` does not.
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array


def resized(
    held: NDArray[Any], used: int, needed: int, dtype: DTypeLike | None = None
) -> tuple[NDArray[Any], Steps]:
    """`held` if it has the room and the type, or else an array that gets its first `used` rows."""
    dtype = held.dtype if dtype is None else dtype
    if needed <= len(held) and dtype == held.dtype:
        return held, []
    # Spare room keeps many small additions linear.
    return _moved(held[:used], max(needed, used + used // 12), dtype)


def trimmed(held: NDArray[Any], used: int) -> tuple[NDArray[Any], Steps]:
    """`held`, or an array that gets its first `used` rows if much of it is spare."""
    if len(held) <= used + used // 5 + 64:
        return held, []
    return _moved(held[:used], used, held.dtype)


def _moved(held: NDArray[Any], rows: int, dtype: DTypeLike) -> tuple[NDArray[Any], Steps]:
    """Unless the type changes, the new array takes its pages only as `held` gives up its own."""
    new = aligned_empty((rows, *held.shape[1:]), dtype)
    new[len(held) :] = 0
    if new.dtype != held.dtype:
        return new, [partial(operator.setitem, new, slice(len(held)), held)]
    return new, [partial(_native.move_bytes, held.view(np.uint8), new.view(np.uint8))]


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_empty(array.shape, array.dtype)
    copy[:] = array
    return copy


def runs(starts: Longs, counts: Longs) -> Longs:
    """`counts[i]` consecutive numbers from each `starts[i]`, one run after the other."""
    firsts = starts - (np.cumsum(counts) - counts)
    return np.asarray(np.repeat(firsts, counts) + np.arange(counts.sum()))


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
