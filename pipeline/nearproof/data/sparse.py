"""Sparse rows: in memory as SciPy's CSR, and in a file in big-ann's `.csr` layout.

That is three int64 (rows, columns, non-zeros), int64 `indptr`, int32 `indices` and float32 `data`.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from nearproof.data.cache import atomic_write
from nearproof.data.vectors import Array, VectorFile
from nearproof.data.watch import FileChanged

HEADER_BYTES = 24
SparseRows = Any
"""A `scipy.sparse.csr_array` of float32 that also has a length, as dense rows do."""


@cache
def _with_length() -> Any:
    from scipy.sparse import csr_array  # only now, because it is slow to import

    return type("SparseRows", (csr_array,), {"__len__": lambda self: self.shape[0]})


def sparse_rows(data: Array, indices: Array, indptr: Array, dim: int) -> SparseRows:
    whole = np.int32 if len(data) < 2**31 else np.int64
    parts = data.astype(np.float32), indices.astype(whole), indptr.astype(whole)
    return _with_length()(parts, shape=(len(indptr) - 1, dim))


def is_sparse(rows: Array) -> bool:
    return not isinstance(rows, np.ndarray)


@dataclass(frozen=True)
class SparseFile(VectorFile):
    """A checked `.csr` with sorted columns. `stride_bytes` is the mean size of a row."""

    nonzeros: int

    @classmethod
    def of(cls, path: Path, rows: int, dim: int, nonzeros: int) -> Self:
        return cls(path, 0, rows, dim, "float32", 8 - (-8 * nonzeros // rows), nonzeros)

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls.of(path, *np.fromfile(path, "<i8", 3).tolist())

    @property
    def values_per_row(self) -> int:
        return self.stride_bytes // 8

    @cached_property
    def centre(self) -> Array:
        return np.zeros(1)

    @property
    def starts(self) -> tuple[int, int, int]:
        """The bytes at which `indptr`, `indices` and `data` begin."""
        indices = HEADER_BYTES + 8 * (self.rows + 1)
        return HEADER_BYTES, indices, indices + 4 * self.nonzeros

    def block(self, start: int, stop: int) -> SparseRows:
        return self._read([(start, min(stop, self.rows))])

    def take(self, ids: Array) -> SparseRows:
        return self._read((row, row + 1) for row in np.asarray(ids).tolist())

    def mapped(self) -> SparseRows:
        return self.block(0, self.rows)

    def _read(self, runs: Iterable[tuple[int, int]]) -> SparseRows:
        lengths, indices, data = [np.zeros(1, np.int64)], [], []
        indptr_at, indices_at, data_at = self.starts
        with self.path.open("rb", buffering=0) as file:

            def read(offset: int, size: int) -> bytes:
                found = b""
                while len(found) < size:  # one call reads at most 2 GiB
                    if not (
                        more := os.pread(file.fileno(), size - len(found), offset + len(found))
                    ):
                        raise FileChanged.at(self.path)
                    found += more
                return found

            for start, stop in runs:
                ends = np.frombuffer(read(indptr_at + 8 * start, 8 * (stop - start + 1)), "<i8")
                first, size = 4 * int(ends[0]), 4 * int(ends[-1] - ends[0])
                lengths.append(ends[1:] - ends[:-1])
                indices.append(read(indices_at + first, size))
                data.append(read(data_at + first, size))
        columns, values = (
            np.frombuffer(b"".join(indices), "<i4"),
            np.frombuffer(b"".join(data), "<f4"),
        )
        return sparse_rows(values, columns, np.cumsum(np.concatenate(lengths)), self.dim)


def write_csr(
    path: Path, shape: tuple[int, int], nonzeros: int, blocks: Iterable[SparseRows]
) -> None:
    places, done = list(SparseFile.of(path, *shape, nonzeros).starts), 0
    places[0] += 8
    with atomic_write(path) as file:
        file.write(np.array([*shape, nonzeros, 0], "<i8").data)
        for block in blocks:
            ends = block.indptr[1:].astype("<i8") + done
            for part, values in enumerate(
                (ends, block.indices.astype("<i4"), block.data.astype("<f4"))
            ):
                file.seek(places[part])
                places[part] += file.write(values.data)
            done += block.nnz
