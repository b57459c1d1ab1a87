"""Finds the numbers of a matrix in a file, whatever their type and container there.

It looks for runs of them in the first part of each array. That finds a file that was saved by
mistake, and not one that was disguised.
"""

import bz2
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nearproof.data.formats import own_datasets
from nearproof.data.vectors import Array

ROWS = 16
"""How many rows give a run each."""
RUN = 8
_ENOUGH = 4
_HEAD_BYTES = 8 << 20
_MOST_ARRAYS = 64
_MOST_UNPACKED = 100
"""Times its stored size. Ids and vectors shrink far less, and it bounds the work for any file."""
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_MACHINE_CODE = (b"\x7fELF", b"!<arch>")
_NUMBER = re.compile(rb"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")


def answer_runs(ids: Array) -> Iterator[Array]:
    """Those of a file with any number of the nearest ids, which count from 0 or from 1."""
    for first in (0, 1):
        head = ids[: ROWS * RUN] + first
        if ids.shape[1] >= RUN:
            yield head[:ROWS, :RUN]
        for width in range(1, RUN):
            values = head[:, :width].ravel()
            yield values[: len(values) // RUN * RUN].reshape(-1, RUN)[:ROWS]


class Traces:
    """Each of `groups` has runs as its rows. Several runs of one group make a find."""

    def __init__(self, groups: Iterable[Array]) -> None:
        telling = ([_bits(run) for run in group if _is_telling(run)] for group in groups)
        runs = [group for group in telling if group]
        self._groups = [{run.tobytes() for run in group} for group in runs]
        self._places = np.zeros(1 << 20, np.uint8)
        """For the hash of a pair of values, a bit for each place where some run has it."""
        for run in itertools.chain(*runs):
            np.bitwise_or.at(self._places, _slots(run), 1 << np.arange(RUN - 1, dtype=np.uint8))

    def __bool__(self) -> bool:
        return bool(self._groups)

    def are_in(self, arrays: Iterable[Array]) -> bool:
        for values in arrays:
            if values.size < RUN:
                continue
            bits = _bits(values)
            places = self._places[_slots(bits)]
            starts = np.flatnonzero(places[: len(bits) - RUN + 1] & 1)
            for place in range(1, RUN - 1):
                starts = starts[places[starts + place] >> place & 1 > 0]
            windows = np.lib.stride_tricks.sliding_window_view(bits, RUN)[starts]
            seen = set(windows.view(f"V{4 * RUN}").ravel().tolist())
            if any(len(group & seen) >= min(_ENOUGH, len(group)) for group in self._groups):
                return True
        return False


def _is_telling(run: Array) -> bool:
    """Constants and counters are in many files."""
    return len(set(run.tolist())) > RUN // 2 and len(set(np.diff(run).tolist())) > 2


def _bits(values: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(values, np.float32).ravel().view(np.uint32)


def _slots(bits: Array) -> Array:
    """A hash of each value and the next, in 20 bits."""
    mixed = (bits[:-1] ^ bits[:-1] >> 15) * np.uint32(0x9E3779B1) + (bits[1:] ^ bits[1:] >> 15)
    return np.asarray(mixed * np.uint32(0x85EBCA6B) >> 12)


def hdf5_arrays(file: h5py.File) -> Iterator[Array]:
    for dataset in list(own_datasets(file).values())[:_MOST_ARRAYS]:
        if dataset.size and dataset.ndim and dataset.dtype.kind in "fiu":
            room = min(_HEAD_BYTES, _MOST_UNPACKED * dataset.id.get_storage_size())
            shape, count = list[int](), room // dataset.dtype.itemsize
            for length in reversed(dataset.shape):
                shape.insert(0, min(length, max(count, 1)))
                count //= length
            yield from _both_ways(dataset[tuple(map(slice, shape))])


def file_arrays(path: Path) -> Iterator[Array]:
    """Those of any file but HDF5. One that cannot be unpacked is taken as it is."""
    room = min(_HEAD_BYTES, _MOST_UNPACKED * path.stat().st_size)
    with path.open("rb") as file:
        head = file.read(room)
    with suppress(Exception):  # each unpacker has errors of its own
        if head.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                for member in archive.infolist()[:_MOST_ARRAYS]:
                    with archive.open(member) as packed:
                        yield from _read(
                            packed.read(min(room, _MOST_UNPACKED * member.compress_size))
                        )
            return
        for mark, unpack in _UNPACKERS.items():
            if head.startswith(mark):
                with unpack(path) as unpacked:
                    head = unpacked.read(room)
    yield from _read(head)


def _read(content: bytes) -> Iterator[Array]:
    """As NumPy's format, as text, or else as plain numbers at any offset, as in a pickle."""
    with suppress(Exception):  # numpy passes on those of Python's parser
        np.lib.format.read_magic(file := io.BytesIO(content))
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.kind in "fiu":
            values = _view(content, dtype.str, file.tell())
            is_whole = values.size == np.prod(shape)
            yield from _both_ways(
                values.reshape(shape[:: -1 if is_fortran else 1]) if is_whole else values
            )
            return
    if b"\0" not in content:
        if 10 * len(content.translate(None, b"0123456789")) < 9 * len(content):
            yield np.array(_NUMBER.findall(content), float)
    elif not content.startswith(_MACHINE_CODE):
        for dtype_name in ("<i4", "<i8", "<f4", "<f8"):
            yield from (_view(content, dtype_name, offset) for offset in range(int(dtype_name[2])))


def _view(content: bytes, dtype: str, offset: int) -> Array:
    rest = memoryview(content)[offset:]
    return np.frombuffer(rest, dtype, len(rest) // np.dtype(dtype).itemsize)


def _both_ways(values: Array) -> list[Array]:
    return [values, values.T] if values.ndim == 2 else [values]
