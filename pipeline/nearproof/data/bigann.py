"""The files of big-ann and DiskANN: rows and columns as two uint32, then values of no stated type.

Only a name such as `base.fbin` tells the type, and many of the published files have none.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nearproof.data.cache import atomic_write
from nearproof.data.vectors import Array, VectorFile
from nearproof.errors import InputError

SUFFIXES = {
    ".fbin": "float32",
    ".f16bin": "float16",
    ".u8bin": "uint8",
    ".i8bin": "int8",
    ".ibin": "int32",
}
TYPES = (*SUFFIXES.values(), "float64", "bfloat16")
HEADER_BYTES = 8
_ID_AND_DISTANCE_BYTES = 8
_CROP = re.compile(r"\.crop_nb_(\d+)$")
_OPEN_TYPES = {1: ("uint8", "int8"), 2: ("float16", "bfloat16")}
_SAMPLE_VALUES = 1 << 16


@dataclass(frozen=True)
class BinFile:
    values: VectorFile
    is_truth: bool = False
    """`values` are ids, and their distances follow them."""
    note: str | None = None
    """Says which type was taken, if nobody named one."""
    is_bfloat16: bool = False
    """NumPy lacks that type, so `values` are its bits."""

    def widened(self, start: int, stop: int) -> Array:
        return widen(self.values.block(start, stop))


def widen(bits: Array) -> Array:
    """bfloat16 as float32, of which it is the upper half."""
    return (bits.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def plain_name(path: Path) -> Path:
    """Without the ending that big-ann gives to the first rows of a larger file."""
    return Path(_CROP.sub("", path.name))


def stored_distances(ids: VectorFile) -> Array:
    """Those that follow the ids in a file of ground truth."""
    offset = ids.offset_bytes + ids.rows * ids.stride_bytes
    return replace(ids, offset_bytes=offset, dtype="float32").block(0, ids.rows)


def write_bin(path: Path, dim: int, blocks: Iterable[Array], after: Array | None = None) -> None:
    """`after` follows the rows, as the distances of ground truth do."""
    rows = 0
    with atomic_write(path) as file:
        file.seek(HEADER_BYTES)
        for block in blocks:
            file.write(block.tobytes())
            rows += len(block)
        if after is not None:
            file.write(after.tobytes())
        file.seek(0)
        file.write(np.array([rows, dim], "<u4").tobytes())


def open_bin(path: Path, named_type: str | None, *, ids: bool) -> BinFile | None:
    """None if neither its name nor its size is that of such a file. `ids` asks for truth."""
    if named_type and named_type not in TYPES:
        raise InputError(
            f"{path} is not an HDF5 file, so it has no key {named_type!r}. For a big-ann or "
            f"DiskANN file, the word after the colon is its type: {', '.join(TYPES)}."
        )
    suffix, size = plain_name(path).suffix.lower(), path.stat().st_size
    rows, dim = map(int, np.fromfile(path, "<u4", 2)) if size >= HEADER_BYTES else (0, 0)
    if crop := _CROP.search(path.name):  # Cut by hand, it still has the whole file's header.
        rows = min(rows, int(crop[1]))
    value_bytes = (size - HEADER_BYTES) / (rows * dim) if rows * dim else 0

    def holding(dtype: str) -> VectorFile:
        return VectorFile(path, HEADER_BYTES, rows, dim, dtype, dim * np.dtype(dtype).itemsize)

    dtype = named_type or SUFFIXES.get(suffix)
    if value_bytes == _ID_AND_DISTANCE_BYTES and named_type in (None, "int32"):
        return BinFile(holding("int32"), is_truth=True)  # Some are published as .fbin.
    if dtype:
        values = holding("uint16" if dtype == "bfloat16" else dtype)
        if value_bytes != np.dtype(values.dtype).itemsize:
            needed = HEADER_BYTES + rows * values.stride_bytes
            both = f" ({2 * needed - HEADER_BYTES:,} with distances)" * (ids and dtype == "int32")
            raise InputError(
                f"{path} is truncated or not {named_type or suffix}: its header announces {rows:,} "
                f"x {dim:,} {dtype}, which takes {needed:,} bytes{both}, and it has {size:,}."
            )
        return BinFile(values, is_bfloat16=dtype == "bfloat16")
    if value_bytes == 4:
        if ids:
            return BinFile(holding("int32"))
        dtype = _type_of_four_bytes(path)
        note = (
            f"{path.name} does not name its type. It was read as {dtype}, which fits its size and "
            f"its values. To name the type, write {path.name}:{dtype}."
        )
        return BinFile(holding(dtype), note=note)
    if value_bytes in _OPEN_TYPES:
        choices = " or ".join(f"{path.name}:{each}" for each in _OPEN_TYPES[int(value_bytes)])
        raise InputError(
            f"{path} has {rows:,} x {dim:,} values of {8 * value_bytes:g} bits, and does not name "
            f"their type. Name it, as in {choices}."
        )
    if re.fullmatch(r"\.(bin|gt\d*)", suffix):
        raise InputError(
            f"{path} is truncated or not a big-ann or DiskANN file: its header announces {rows:,} "
            f"x {dim:,} values, and its {size:,} bytes fit no type."
        )
    return None


def _type_of_four_bytes(path: Path) -> str:
    """DiskANN has only float32, but small integers would read as denormals and NaNs."""
    sample = np.fromfile(path, "<i4", _SAMPLE_VALUES, offset=HEADER_BYTES)
    are_small = sample.any() and sample.min() > -(2**23) and sample.max() < 2**23
    return "int32" if are_small else "float32"
