"""A matrix of vectors that lies in a file as plain rows, however large."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from nearproof.data.watch import FileChanged
from nearproof.progress import Progress, silent

Array = NDArray[Any]
Metric = Literal["l2", "ip"]

BLOCK_BYTES = 32 << 20
MAX_VALUE = 1e15  # Its square, summed over 16,384 dimensions, is still a float32.
TIE = 1e-6
"""Distances are tied if they differ by no more than this share. See `tie_margins`."""
_CENTRE_ROWS = 64


class Rows(Protocol):
    """What it takes to search vectors and to measure distances to them."""

    @property
    def rows(self) -> int: ...

    @property
    def values_per_row(self) -> int: ...

    def block(self, start: int, stop: int) -> Array: ...

    def take(self, ids: Array) -> Array: ...


@dataclass(frozen=True)
class VectorFile:
    """Row i is `dim` values of `dtype` at byte `offset_bytes + i * stride_bytes` of `path`.

    Reads map nothing. The kernel does not evict pages that a process has mapped, and it kills a
    process that touches one after the file was cut.
    """

    path: Path
    offset_bytes: int
    rows: int
    dim: int
    dtype: str
    stride_bytes: int

    @property
    def values_per_row(self) -> int:
        return self.dim

    @cached_property
    def centre(self) -> Array:
        """A typical row, which moves with the data and not with its outliers."""
        return np.asarray(np.median(self.take(spread(self.rows, _CENTRE_ROWS)).astype(float), 0))

    def block(self, start: int, stop: int) -> Array:
        """Rows `start` to `stop`, or to the end, in one sequential read."""
        count = min(stop, self.rows) - start
        length = (count - 1) * self.stride_bytes + self.dim * np.dtype(self.dtype).itemsize
        offset = self.offset_bytes + start * self.stride_bytes
        stored = np.fromfile(self.path, np.uint8, length, offset=offset)
        if len(stored) < length:
            raise FileChanged.at(self.path)
        return self._view(stored, 0, count)

    def take(self, ids: Array) -> Array:
        """The rows numbered `ids`, reading no pages but theirs."""
        wanted, places = np.unique(ids, return_inverse=True)
        offsets = (self.offset_bytes + wanted.astype(np.int64) * self.stride_bytes).tolist()
        length = self.dim * np.dtype(self.dtype).itemsize
        with self.path.open("rb", buffering=0) as file:
            descriptor = file.fileno()
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
            # Asked for together, cold rows are read in parallel and not one at a time.
            for offset in offsets:
                os.posix_fadvise(descriptor, offset, length, os.POSIX_FADV_WILLNEED)
            stored = b"".join([os.pread(descriptor, length, offset) for offset in offsets])
        if len(stored) < length * len(offsets):
            raise FileChanged.at(self.path)
        rows = np.frombuffer(stored, self.dtype).reshape(-1, self.dim)
        return rows[places.reshape(np.shape(ids))]

    def mapped(self) -> Array:
        """All rows as a read-only memory map. The file cannot be evicted while that lives."""
        return self._view(np.memmap(self.path, np.uint8, "r"), self.offset_bytes, self.rows)

    def _view(self, buffer: Any, offset_bytes: int, rows: int) -> Array:
        strides = (self.stride_bytes, np.dtype(self.dtype).itemsize)
        return np.ndarray((rows, self.dim), self.dtype, buffer, offset_bytes, strides)


def block_rows(dim: int) -> int:
    """How many rows make a block that is quick to read and small even in float64."""
    return max(1, BLOCK_BYTES // (8 * dim))


def spread(count: int, at_most: int) -> Array:
    """Numbers under `count`, evenly apart."""
    return np.unique(np.linspace(0, count - 1, at_most).astype(np.int64))


def paired_distances(left: Array, right: Array, metric: Metric) -> Array:
    """L2, or 1 - dot, between each row of `left` and the same row of `right`, in float64."""
    sparse: Any = left
    if not isinstance(sparse, np.ndarray):
        return np.asarray(1 - sparse.astype(float).multiply(right).sum(axis=1))
    if metric == "ip":
        return np.asarray(1 - np.einsum("ij,ij->i", left, right, dtype=np.float64))
    difference = np.subtract(left, right, dtype=np.float64)
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", difference, difference)))


def distances_to(
    base: Rows, queries: Array, ids: Array, metric: Metric, progress: Progress = silent
) -> Array:
    """The distance from query i to row `ids[i, j]`, or infinity where that id is negative."""
    distances = np.full(ids.shape, np.inf)
    owners, columns = np.nonzero(ids >= 0)
    in_file_order = np.argsort(ids[owners, columns], kind="stable")
    step = block_rows(base.values_per_row)
    for start in range(0, len(owners), step):
        chosen = in_file_order[start : start + step]
        slots = owners[chosen], columns[chosen]
        distances[slots] = paired_distances(queries[slots[0]], base.take(ids[slots]), metric)
        progress("Measuring the neighbours", start + len(chosen), len(owners))
    return distances


def tie_margins(
    distances: Array, base: VectorFile, queries: Array, metric: Metric, share: float = TIE
) -> Array:
    """By how much others may differ from `distances`, which has a row for each query, and be tied.

    It is a share of a length that grows with the data's scale and ignores its offset. For L2 that
    is the distance. A dot product has no natural zero, so it is its lead over a typical row's.
    """
    if metric == "l2":
        return share * distances
    dots = 1 - distances
    typical = np.einsum("ij,j->i", queries, base.centre)[:, None] if base.centre.any() else 0
    float64_rounding = np.spacing(1.0) * (1 + 16 * np.abs(dots))
    return np.asarray(share * np.abs(dots - typical) + float64_rounding)
