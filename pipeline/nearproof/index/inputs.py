"""Checks of what users pass, with errors that name the cause."""

import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from nearproof.errors import InputError
from nearproof.index.arrays import Floats, RowNumbers, Vectors, squared_norms
from nearproof.index.config import MAX_K, MAX_THREADS
from nearproof.index.cpus import usable_cpus

LARGEST_NORM = 1e17
"""Beyond this length, sums of squared distances could overflow float32."""
WHOLE_IN_FLOAT64 = 2.0**53


def as_array(values: ArrayLike, what: str) -> Vectors:
    """Refuses a list or a table whose integers are rounded to get one type for all its values."""
    array, is_table = np.asanyarray(values), hasattr(values, "iloc")
    may_mix = (is_table or isinstance(values, Sequence)) and array.dtype == np.float64
    if may_mix and (large := np.isfinite(array) & (abs(array) >= WHOLE_IN_FLOAT64)).any():
        given = np.array(cast(Any, values).astype(object) if is_table else values, object)
        for place in map(tuple, np.argwhere(large)):
            if int(given[place]) != int(array[place]):
                raise InputError(
                    f"Column {place[-1]} of the {what} holds {given[place]}, which would be "
                    "rounded to share float64 with the other values. Subtract an offset from that "
                    "column, or give all the values as int64."
                )
    return array


def as_matrix(values: ArrayLike, dim: int, what: str) -> Vectors:
    return _checked_matrix(as_array(values, what), dim, what)


def one_or_many(values: ArrayLike, dim: int, what: str) -> tuple[Vectors, bool]:
    """As a matrix, and whether they are one vector of shape (dim,)."""
    given = as_array(values, what)
    is_single = given.shape == (dim,)
    return _checked_matrix(given[None] if is_single else given, dim, what), is_single


def _checked_matrix(rows: Vectors, dim: int, what: str) -> Vectors:
    if rows.ndim != 2 or rows.shape[1] != dim:
        raise InputError(f"The {what} have shape {rows.shape}, expected (rows, {dim}).")
    if rows.dtype.kind not in "biuf":
        raise InputError(f"The {what} are of type {rows.dtype}, expected real numbers.")
    return rows if isinstance(rows, np.memmap) else np.asarray(rows)


def checked_k(k: int) -> int:
    if not 1 <= operator.index(k) <= MAX_K:
        raise InputError(f"k must be from 1 to {MAX_K:,}, not {k}.")
    return operator.index(k)


def checked_threads(threads: int | None) -> int:
    if threads is None:
        return usable_cpus()
    if not 1 <= operator.index(threads) <= MAX_THREADS:
        raise InputError(f"threads must be from 1 to {MAX_THREADS}, not {threads}.")
    return operator.index(threads)


def require_finite(rows: Vectors, what: str, numbers: RowNumbers) -> Floats:
    """The rows as float32, or an error that gives the first bad one's entry in `numbers`."""
    with np.errstate(all="ignore"):
        values = rows.astype(np.float32, copy=False)
        fine = squared_norms(values) < LARGEST_NORM**2
    if not fine.all():
        raise InputError(
            f"Row {numbers[int(fine.argmin())]} of the {what} holds NaN or infinity, "
            f"or is longer than {LARGEST_NORM:g}."
        )
    return values
