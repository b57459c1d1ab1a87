"""The original vectors, for exact distances: a copy in memory, or the file that they came from."""

import mmap
import os
import weakref
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from nearproof.index import _native
from nearproof.index.arrays import DTYPES, Vectors, aligned_zeros, is_readable, spot_checks
from nearproof.index.vector_file import OriginalsFile
from nearproof.index.workers import blocks_of


def narrowest_dtype(rows: Vectors) -> np.dtype[Any]:
    """The first of DTYPES that holds these rows exactly."""

    def holds(dtype: np.dtype[Any]) -> bool:
        parts = (rows[block] for block in blocks_of(*rows.shape))
        return np.can_cast(rows.dtype, dtype) or all((at.astype(dtype) == at).all() for at in parts)

    with np.errstate(all="ignore"):
        return next((dtype for dtype in DTYPES[:-1] if holds(dtype)), DTYPES[-1])


def appended(held: Vectors, used: int, count: int, dtype: np.dtype[Any]) -> Vectors:
    """`held`, or a larger copy of its first `used` rows, with room for `count` more."""
    if used + count <= len(held) and dtype == held.dtype:
        return held
    grown = aligned_zeros((used + count + used // 4, held.shape[1]), dtype)
    grown[:used] = held[:used]
    return grown


@dataclass(frozen=True)
class CopiedVectors:
    rows: Vectors
    """It may have spare rows at its end."""

    @classmethod
    def of(cls, rows: Vectors) -> Self:
        return cls(np.empty((0, rows.shape[1]), narrowest_dtype(rows))).extended(0, rows)

    @classmethod
    def borrowing(cls, rows: Vectors) -> Self:
        """The caller's own array where the engine can read it, for use during a call."""
        return cls(rows) if is_readable(rows) and rows.flags.c_contiguous else cls.of(rows)

    def extended(self, used: int, more: Vectors) -> Self:
        dtype = np.promote_types(self.rows.dtype, narrowest_dtype(more))
        rows = appended(self.rows, used, len(more), dtype if dtype in DTYPES else DTYPES[2])
        for block in blocks_of(*more.shape):
            rows[used:][block] = more[block]
        return type(self)(rows)

    def attach(self, engine: _native.Engine) -> None:
        engine.use_memory(self.rows.view(np.uint8), self.rows.dtype.name)


class MappedVectors:
    """Read with pread, since the page tables of a mapped 157 GB would take 300 MB of memory."""

    def __init__(self, rows: Vectors, file: int, offset_bytes: int, path: str = "") -> None:
        self.rows = rows
        self._path = path
        self._offset_bytes = offset_bytes
        self._file = file
        weakref.finalize(self, os.close, self._file)
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._file, 0, 0, os.POSIX_FADV_RANDOM)

    @classmethod
    def behind(cls, rows: Vectors) -> Self | None:
        """The file of which `rows` is a read-only view, if the engine can read it."""
        root: Any = rows
        while root is not None and not isinstance(getattr(root, "base", None), mmap.mmap):
            root = getattr(root, "base", None)
        is_mapped = isinstance(root, np.memmap) and root.mode == "r" and root.filename
        if not (is_mapped and is_readable(rows)):
            return None
        # Since it was mapped, the file may have lost its name, perhaps to another file.
        try:
            file = os.open(root.filename, os.O_RDONLY)
        except OSError:
            return None
        offset_bytes = root.offset + rows.ctypes.data - root.ctypes.data
        mapped = cls(rows, file, offset_bytes, os.fspath(root.filename))
        return mapped if all(map(mapped._file_has_row, spot_checks(len(rows)).tolist())) else None

    @cached_property
    def file(self) -> OriginalsFile:
        """As it is when this is first asked for."""
        return OriginalsFile.describing(self.rows, self._path, self._offset_bytes, self._file)

    def attach(self, engine: _native.Engine) -> None:
        engine.use_file(self._file, self._offset_bytes, self.rows.strides[0], self.rows.dtype.name)

    def _file_has_row(self, number: int) -> bool:
        row: bytes = self.rows[number].tobytes()
        return row == os.pread(
            self._file, len(row), self._offset_bytes + number * self.rows.strides[0]
        )


Originals = CopiedVectors | MappedVectors
