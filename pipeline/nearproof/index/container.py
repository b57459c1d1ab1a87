"""The file of a saved index: a preamble, a JSON header, and the arrays that the header lists."""

import json
import math
import mmap
import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InputError
from nearproof.index.arrays import aligned_zeros
from nearproof.index.soundness import require

FORMAT_VERSION = 4
PIECE_BYTES = 32 << 20

_MAGIC = b"nearproof index\n"
_PREAMBLE = struct.Struct("<16sIII")  # magic, format version, the header's length and CRC-32
_MAX_HEADER_BYTES = 1 << 20
_ALIGNMENT = 64
"""From format 4 on, zeros lead up to each array, so that the engine can read it where it lies."""

Arrays = dict[str, NDArray[Any]]


def pieces(header: dict[str, Any], arrays: Arrays) -> Iterator[bytes | memoryview]:
    listed = [
        {"name": name, "dtype": array.dtype.name, "shape": array.shape, "crc32": _crc(array)}
        for name, array in arrays.items()
    ]
    text = json.dumps(header | {"arrays": listed}).encode()
    yield _PREAMBLE.pack(_MAGIC, FORMAT_VERSION, len(text), zlib.crc32(text)) + text
    end = _PREAMBLE.size + len(text)
    for array in arrays.values():
        yield bytes(-end % _ALIGNMENT)
        yield from _pieces_of(array)
        end = array.nbytes


def read_header(file: BinaryIO, name: str) -> tuple[int, dict[str, Any]]:
    preamble = file.read(_PREAMBLE.size)
    require(len(preamble) == _PREAMBLE.size, "it is cut short")
    magic, version, length, crc = _PREAMBLE.unpack(preamble)
    require(magic == _MAGIC, "it does not start as an index does")
    if not 1 <= version <= FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {version}, and this nearproof reads 1 to {FORMAT_VERSION}. "
            "It is damaged, or was saved by a later release."
        )
    text = file.read(min(length, _MAX_HEADER_BYTES))
    require(len(text) == length and zlib.crc32(text) == crc, "its header fails its checksum")
    return version, dict(json.loads(text, parse_int=_bounded_int))


def read_arrays(file: BinaryIO, listed: list[dict[str, Any]], version: int, maps: bool) -> Arrays:
    """Those that follow the header, with their checksums unchecked."""
    end, spans = file.tell(), []
    for entry in listed:
        shaped = len(entry["shape"]) <= 2 and min(entry["shape"]) >= 0
        require(shaped, f"{entry['name']} has an impossible form")
        start = end + (-end % _ALIGNMENT if version > 3 else 0)
        spans.append((end, start))
        end = start + math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize
    length = file.seek(0, os.SEEK_END)
    require(end == length, f"it has {length:,} bytes, and its header lists {end:,}")
    # A private map shares the file's pages until it writes to them.
    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if maps else None
    arrays: Arrays = {}
    for entry, (gap, start) in zip(listed, spans, strict=True):
        file.seek(gap)
        require(not any(file.read(start - gap)), f"the bytes before {entry['name']} are not 0")
        shape, dtype = tuple(entry["shape"]), entry["dtype"]
        if mapped:
            arrays[entry["name"]] = np.ndarray(shape, dtype, mapped, start)
            continue
        array = arrays[entry["name"]] = aligned_zeros(shape, dtype)
        for piece in _pieces_of(array):
            file.readinto(piece)  # type: ignore[attr-defined]
    return arrays


def require_checksums(listed: list[dict[str, Any]], arrays: Arrays) -> None:
    for entry in listed:
        require(
            _crc(arrays[entry["name"]]) == entry["crc32"], f"{entry['name']} fails its checksum"
        )


def _bounded_int(digits: str) -> int:
    """Python's whole numbers have no limit, and the floats that they are mixed with have one."""
    require(len(digits) < 100, "its header holds an impossible number")
    return int(digits)


def _pieces_of(array: NDArray[Any]) -> Iterator[memoryview]:
    flat = array.reshape(-1).view(np.uint8).data
    return (flat[start : start + PIECE_BYTES] for start in range(0, len(flat), PIECE_BYTES))


def _crc(array: NDArray[Any]) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)
