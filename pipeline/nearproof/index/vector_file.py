"""What a saved index knows of the file of its originals, to find and to recognise them again."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from nearproof.errors import InputError
from nearproof.index.arrays import Vectors, spot_checks
from nearproof.index.workers import blocks_of

_MOST_BYTES_CHECKED = 256 << 20
"""Reading all of a larger file again would slow each build and each load."""


@dataclass(frozen=True)
class OriginalsFile:
    path: str
    offset: int
    strides: tuple[int, ...]
    dtype: str
    checksum: int | None = None
    """Of all the rows, unless they are many."""
    modified_ns: int | None = None
    """It stands in for the checksum of a large file."""

    @classmethod
    def describing(cls, rows: Vectors, path: str, offset: int, file: int) -> Self:
        checksum = _checksum(rows, rows.dtype.str) if rows.nbytes <= _MOST_BYTES_CHECKED else None
        return cls(path, offset, rows.strides, rows.dtype.str, checksum, os.fstat(file).st_mtime_ns)

    def map(self, shape: tuple[int, int], fingerprint: int) -> Vectors:
        """Raises InputError unless the file still holds the rows that were indexed."""
        try:
            if is_there := (path := Path(self.path)).is_file():
                whole, modified_ns = np.memmap(path, mode="r"), path.stat().st_mtime_ns
        except (OSError, ValueError) as error:
            raise self._refusal(f"cannot be mapped: {error}") from None
        if not is_there:
            raise self._refusal("is missing")
        try:
            rows: Vectors = np.ndarray(shape, self.dtype, whole, self.offset, self.strides)
        except (ValueError, TypeError):
            raise self._refusal("has been cut short") from None
        if self.checksum is None and self.modified_ns not in (None, modified_ns):
            raise self._refusal("has been written to since, and is too large to compare")
        if fingerprint_of(rows) != fingerprint or not self.matches(rows):
            raise self._refusal("has changed since")
        return rows

    def matches(self, rows: Vectors) -> bool:
        return self.checksum is None or _checksum(rows, self.dtype) == self.checksum

    def _refusal(self, fault: str) -> InputError:
        return InputError(
            f"This index reads its vectors from {self.path}, which {fault}. Restore that file, "
            "or build the index again. One that `save` wrote also takes the unchanged vectors from "
            "elsewhere, as Index.load(folder, xb)."
        )


def fingerprint_of(rows: Vectors) -> int:
    return zlib.crc32(rows[spot_checks(len(rows))].astype(np.float32, order="C").data)


def _checksum(rows: Vectors, dtype: str) -> int:
    checksum = 0
    for block in blocks_of(*rows.shape):
        with np.errstate(all="ignore"):
            checksum = zlib.crc32(np.ascontiguousarray(rows[block], dtype).data, checksum)
    return checksum
