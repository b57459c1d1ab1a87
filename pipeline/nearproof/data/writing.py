"""Writes HDF5 files of any size, block by block.

HDF5 lays out only the headers, and in memory: it cannot close a file cleanly on a full disk.
"""

import io
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nearproof.data.cache import atomic_write
from nearproof.data.vectors import Array

Layouts = Mapping[str, tuple[tuple[int, ...], str]]
"""The shape and type of each array, by its key."""
_PAGE = 4096


def write_arrays(
    path: Path,
    layouts: Layouts,
    blocks: Iterable[Mapping[str, Array]],
    describe: Callable[[h5py.File], None] = lambda _: None,
) -> None:
    """Each block holds the next rows of some of the arrays. `describe` adds whatever is small."""
    headers, offsets = _Headers(), {}
    with h5py.File(headers, "w", alignment_threshold=_PAGE, alignment_interval=_PAGE) as layout:
        for key, (shape, dtype) in layouts.items():
            early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = layout.create_dataset(key, shape, dtype, dcpl=early, fill_time="never")
            offsets[key] = dataset.id.get_offset()
        describe(layout)
    with atomic_write(path) as file:
        for offset, piece in headers.pieces:
            file.seek(offset)
            file.write(piece)
        for block in blocks:
            for key, values in block.items():
                file.seek(offsets[key])
                offsets[key] += file.write(np.ascontiguousarray(values, layouts[key][1]).data)
        file.truncate(headers.size)


class _Headers(io.RawIOBase):
    """A file that holds only what was written to it, and not the gaps between."""

    def __init__(self) -> None:
        self.pieces: list[tuple[int, bytes]] = []
        self.size = self._at = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self.size)[whence]
        return self._at

    def write(self, data: Any) -> int:
        self.pieces.append((self._at, bytes(data)))
        self.size = max(self.size, self.seek(len(data), io.SEEK_CUR))
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        self.size = self._at if size is None else size
        return self.size

    def readinto(self, buffer: Any) -> int:
        start, found = self._at, bytearray(len(buffer))
        for offset, piece in self.pieces:
            low, high = max(offset, start), min(offset + len(piece), start + len(found))
            if low < high:
                found[low - start : high - start] = piece[low - offset : high - offset]
        memoryview(buffer).cast("B")[:] = found
        self._at += len(found)
        return len(found)
