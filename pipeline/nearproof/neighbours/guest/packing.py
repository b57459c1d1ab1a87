"""Rows as bytes for a stage, and back again with no copy. `data/sparse.py` has the CSR layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Layout = Sequence[tuple[bool, str, Sequence[int], int]]
"""For each matrix: whether it is sparse, and the type, shape and offset of its array."""
_ALIGNMENT = 64


def pack(matrices: Sequence[Any]) -> tuple[Layout, Array]:
    layout, parts, end = [], [], 0
    for rows in matrices:
        is_sparse = not isinstance(rows, np.ndarray)
        array = _as_words(rows) if is_sparse else np.ascontiguousarray(rows)
        if gap := -end % _ALIGNMENT:
            parts.append(np.zeros(gap, np.uint8))
        layout.append((is_sparse, array.dtype.str, array.shape, end + gap))
        parts.append(array.reshape(-1).view(np.uint8))
        end += gap + array.nbytes
    return layout, parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.uint8), *parts])


def unpack(layout: Layout, stored: Any) -> list[Any]:
    return [
        (as_csr if is_sparse else np.asarray)(np.ndarray(shape, dtype, stored, offset))
        for is_sparse, dtype, shape, offset in layout
    ]


def as_csr(words: Array) -> Any:
    """A view of the int32 words of a `.csr`."""
    from scipy.sparse import csr_array  # dense rows need no SciPy

    rows, dim, nonzeros = words[:6].view(np.int64).tolist()
    indptr, indices, data = np.split(words[6:], np.cumsum([2 * (rows + 1), nonzeros]))
    # With a wider indptr, SciPy would widen a copy of the indices too.
    ends = indptr.view(np.int64).astype(np.int32 if nonzeros < 2**31 else np.int64)
    matrix = csr_array((data.view(np.float32), indices, ends), shape=(rows, dim))
    matrix.has_canonical_format = True  # so it never sorts what is read-only
    return matrix


def _as_words(csr: Any) -> Array:
    head, ends = np.array([*csr.shape, csr.nnz], "<i8"), csr.indptr.astype("<i8")
    parts = head, ends, csr.indices.astype("<i4"), csr.data.astype("<f4")
    return np.concatenate([part.view(np.int32) for part in parts])
