"""The original vectors, for exact distances: a copy in memory, or the file that they came from."""

import copy
import mmap
import operator
import os
import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from nearproof.index import _native
from nearproof.index.arrays import (
    DTYPES,
    Ids,
    Longs,
    Steps,
    Vectors,
    aligned_empty,
    is_readable,
    resized,
    spot_checks,
)
from nearproof.index.ids import Removal
from nearproof.index.lazy import cached_property
from nearproof.index.vector_file import OriginalsFile
from nearproof.index.workers import ALONE, Workers, blocks_of


def narrowest_dtype(rows: Vectors, workers: Workers = ALONE) -> np.dtype[Any]:
    """The first of DTYPES that holds these rows exactly."""
    return next((dtype for dtype in DTYPES[:-1] if _holds(dtype, rows, workers)), DTYPES[-1])


def _holds(dtype: np.dtype[Any], rows: Vectors, workers: Workers = ALONE) -> bool:
    if np.can_cast(rows.dtype, dtype):
        return True
    misfits: list[slice] = []

    def check(block: slice) -> None:
        with np.errstate(all="ignore"):
            if not (misfits or ((part := rows[block]).astype(dtype) == part).all()):
                misfits.append(block)

    workers.each_block(rows.shape, check)
    return not misfits


@dataclass(frozen=True)
class CopiedVectors:
    rows: Vectors
    """It may have spare rows at its end."""

    @classmethod
    def of(cls, rows: Vectors, workers: Workers = ALONE) -> Self:
        held = aligned_empty(rows.shape, narrowest_dtype(rows, workers))
        workers.each_block(rows.shape, lambda block: np.copyto(held[block], rows[block], "unsafe"))
        return cls(held)

    @classmethod
    def joining(cls, held: Vectors, more: Vectors) -> Self:
        rows = aligned_empty((len(held) + len(more), held.shape[1]), cls(held).dtype_with(more))
        rows[: len(held)] = held
        for block in blocks_of(*more.shape):
            rows[len(held) :][block] = more[block]
        return cls(rows)

    @classmethod
    def borrowing(cls, rows: Vectors) -> Self:
        """The caller's own array where the engine can read it, for use during a call."""
        return cls(rows) if is_readable(rows) and rows.flags.c_contiguous else cls.of(rows)

    def dtype_with(self, more: Vectors) -> np.dtype[Any]:
        """The narrowest that holds these rows too."""
        if _holds(self.rows.dtype, more):
            return self.rows.dtype
        dtype = np.promote_types(self.rows.dtype, narrowest_dtype(more))
        return dtype if dtype in DTYPES else DTYPES[2]

    def extended(self, used: int, more: Vectors, dtype: np.dtype[Any]) -> tuple[Self, Steps]:
        rows, steps = resized(self.rows, used, used + len(more), dtype)
        place = slice(used, used + len(more))
        return type(self)(rows), [*steps, partial(operator.setitem, rows, place, more[:])]

    def without(self, removal: Removal) -> tuple[Self, Steps]:
        return self, removal.moving(self.rows)

    def take(self, rows: Ids | Longs | slice) -> Vectors:
        return self.rows[rows]

    def attach(self, engine: _native.Engine) -> None:
        engine.use_memory(self.rows.view(np.uint8), self.rows.dtype.name)


class MappedVectors:
    """Read with pread, since the page tables of a mapped 157 GB would take 300 MB of memory."""

    def __init__(self, rows: Vectors, file: int, offset_bytes: int, path: str = "") -> None:
        self.rows = rows
        self.file_rows: Ids = np.empty(0, np.uint32)
        """Each row's number in the file. It is empty until a row is removed."""
        self._opener: Self | None = None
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

    def numbered(self, file_rows: Ids) -> Self:
        twin = copy.copy(self)
        twin.file_rows, twin._opener = file_rows, self._opener or self  # which closes the file
        return twin

    def without(self, removal: Removal) -> tuple[Self, Steps]:
        moved = self
        if not len(self.file_rows):
            moved = self.numbered(np.arange(len(self.rows), dtype=np.uint32))
        return moved, removal.moving(moved.file_rows)

    def take(self, rows: Ids | Longs | slice) -> Vectors:
        return self.rows[self.file_rows[rows] if len(self.file_rows) else rows]

    def attach(self, engine: _native.Engine) -> None:
        place = self._offset_bytes, self.rows.strides[0]
        engine.use_file(self._file, *place, self.rows.dtype.name, self.file_rows)

    def _file_has_row(self, number: int) -> bool:
        row: bytes = self.rows[number].tobytes()
        return row == os.pread(
            self._file, len(row), self._offset_bytes + number * self.rows.strides[0]
        )


Originals = CopiedVectors | MappedVectors
