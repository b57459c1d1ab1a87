"""Sparse rows as an entry gets them. `data/sparse.py` has the layout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


def as_csr(stored: NDArray[Any]) -> Any:
    """A view of the bytes of a `.csr`."""
    words = stored.view(np.int32)
    rows, dim, nonzeros = words[:6].view(np.int64).tolist()
    indptr, indices, data = np.split(words[6:], np.cumsum([2 * (rows + 1), nonzeros]))
    # With a wider indptr, SciPy would widen a copy of the indices too.
    ends = indptr.view(np.int64).astype(np.int32 if nonzeros < 2**31 else np.int64)
    matrix = csr_array((data.view(np.float32), indices, ends), shape=(rows, dim))
    matrix.has_canonical_format = True  # so it never sorts what is read-only
    return matrix
