"""The array types that the engine exchanges."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Ids = NDArray[np.uint32]
Vectors = NDArray[Any]
"""Shape (rows, dim), of any real type, perhaps a memory map larger than RAM."""

DTYPES = tuple(np.dtype(name) for name in ("uint8", "int8", "float16", "float32"))
"""What the engine reads, narrowest first."""

_CACHE_LINE = 64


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


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
