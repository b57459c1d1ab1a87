"""Checks of what users pass, with errors that name the cause."""

import operator

import numpy as np
from numpy.typing import ArrayLike

from nearproof.errors import InputError
from nearproof.index.arrays import Floats, RowNumbers, Vectors, squared_norms
from nearproof.index.config import MAX_K, MAX_THREADS
from nearproof.index.cpus import usable_cpus

LARGEST_NORM = 1e17
"""Beyond this length, sums of squared distances could overflow float32."""


def as_matrix(values: ArrayLike, dim: int, what: str) -> Vectors:
    rows = np.asanyarray(values)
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
