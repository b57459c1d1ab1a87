"""Reads a CSR matrix that anyone wrote, from an HDF5 group or a `.csr`, and names any damage."""

import gzip
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nearproof.data.cache import (
    atomic_write,
    cache_name,
    cache_path,
    make_once,
    require_space,
    stamp,
)
from nearproof.data.sparse import HEADER_BYTES, SparseFile, SparseRows, sparse_rows
from nearproof.data.vectors import BLOCK_BYTES, MAX_VALUE, Array
from nearproof.errors import InputError
from nearproof.progress import Progress

MAX_SPARSE_DIM = 2**24
PARTS = ("indptr", "indices", "data")


@dataclass(frozen=True)
class StoredCsr:
    where: str
    rows: int
    dim: int
    nonzeros: int
    read: Callable[[str, int, int], Array]
    """A stretch of one of `PARTS`."""

    def check_outline(self, may_be_empty: bool = False) -> None:
        if min(self.rows, self.dim, self.nonzeros + may_be_empty) < 1:
            raise self.fault(
                f"has {self.rows:,} x {self.dim:,} with {self.nonzeros:,} values: none may be 0"
            )
        if self.dim > MAX_SPARSE_DIM:
            raise self.fault(f"has {self.dim:,} columns, and the limit is {MAX_SPARSE_DIM:,}")
        first, last = (int(self.read("indptr", at, at + 1)[0]) for at in (0, self.rows))
        if (first, last) != (0, self.nonzeros):
            hint = ". It seems to count from 1" * ((first, last) == (1, self.nonzeros + 1))
            raise self.fault(
                f"has an indptr from {first:,} to {last:,}, expected 0 to {self.nonzeros:,}{hint}"
            )

    def block(self, start: int, stop: int, may_repeat: bool = False) -> SparseRows:
        """With its columns sorted."""
        ends = self.read("indptr", start, min(stop, self.rows) + 1).astype(np.int64)
        if len(
            wrong := np.flatnonzero(
                (ends[1:] < ends[:-1]) | (ends[1:] > self.nonzeros) | (ends[:-1] < 0)
            )
        ):
            span = f"from {ends[wrong[0]]:,} to {ends[wrong[0] + 1]:,}"
            raise self.fault(f"has a damaged indptr: row {start + wrong[0]:,} would run {span}")
        columns, values = (self.read(part, int(ends[0]), int(ends[-1])) for part in PARTS[1:])
        ends -= ends[0]

        def refuse(is_wrong: Array, found: Array, what: str) -> None:
            if len(places := np.flatnonzero(is_wrong)):
                row = start + np.searchsorted(ends, places[0], "right") - 1
                raise self.fault(f"has in row {row:,} (from 0) {what.format(found[places[0]])}")

        outside = (columns < 0) | (columns >= self.dim)
        refuse(outside, columns, f"the column {{}}, expected 0 to {self.dim - 1:,}")
        too_large = ~(np.abs(values.astype(float)) <= MAX_VALUE)
        refuse(too_large, values, f"the value {{}}, expected a finite one up to {MAX_VALUE:g}")
        rows = sparse_rows(values, columns, ends, self.dim)
        rows.sort_indices()
        if may_repeat:
            return rows
        repeats = np.append(np.diff(rows.indices, prepend=-1) == 0, False)
        repeats[ends] = False
        refuse(repeats, rows.indices, "the column {} twice")
        return rows

    def fault(self, finding: str) -> InputError:
        return InputError(f"{self.where} {finding}.")


def sparse_keys(datasets: Mapping[str, h5py.Dataset]) -> list[str]:
    """The groups that hold at least two of the three arrays, so that a damaged one is noticed."""
    groups = [key.rpartition("/")[0] for key in datasets if key.rpartition("/")[2] in PARTS]
    return [group or "/" for group in dict.fromkeys(groups) if groups.count(group) > 1]


def part_key(key: str, part: str) -> str:
    return f"{key}/{part}".lstrip("/")


def group_outline(
    file: h5py.File, datasets: Mapping[str, h5py.Dataset], key: str, where: str
) -> tuple[int, int, int]:
    """Its rows, columns and non-zeros."""
    parts = {part: datasets.get(part_key(key, part)) for part in PARTS}
    lengths = {}
    for part, dataset in parts.items():
        if dataset is None:
            raise InputError(f"{where} lacks the array {part} of a CSR matrix.")
        kinds, wanted = ("fiu", "numbers") if part == "data" else ("iu", "integers")
        if dataset.ndim != 1 or dataset.dtype.kind not in kinds:
            found = f"{dataset.dtype} of shape {dataset.shape}"
            raise InputError(f"{where}/{part} is {found}, expected a list of {wanted}.")
        lengths[part] = len(dataset)
    beside = datasets.get(part_key(key, "shape"))
    stored: Any = beside[()] if beside is not None and beside.size == 2 else None
    shape = np.asarray(file[key].attrs.get("shape", stored))
    if shape.shape != (2,) or shape.dtype.kind not in "iu":
        raise InputError(f"{where} needs an attribute `shape` with two integers: rows and columns.")
    rows, dim = shape.tolist()
    if lengths["indptr"] != rows + 1:
        hint = " It seems to be CSC: store it by rows." * (lengths["indptr"] == dim + 1)
        raise InputError(
            f"{where} has {rows:,} rows, and {lengths['indptr']:,} values in indptr, "
            f"expected one more.{hint}"
        )
    if lengths["indices"] != lengths["data"]:
        raise InputError(
            f"{where} has {lengths['indices']:,} indices for {lengths['data']:,} values in data."
        )
    return rows, dim, lengths["data"]


def open_csr(given: Path, progress: Progress) -> StoredCsr:
    """A `.csr` or a `.spmat`, which mean the same. If `.gz` follows, it is unpacked first."""
    path = _unpacked(given, progress) if given.suffix.lower() == ".gz" else given
    size = path.stat().st_size
    rows, dim, nonzeros = (
        np.fromfile(path, "<i8", 3).tolist() if size >= HEADER_BYTES else (0, 0, 0)
    )
    needed = HEADER_BYTES + 8 * (rows + 1) + 8 * nonzeros
    if min(rows, dim) < 1 or nonzeros < 0 or size != needed:
        raise InputError(
            f"{given} is truncated or not .csr: its header announces {rows:,} x {dim:,} with "
            f"{nonzeros:,} values, which takes {needed:,} bytes, and it has {size:,}."
        )
    starts = SparseFile.of(path, rows, dim, nonzeros).starts
    layout = dict(
        zip(PARTS, zip(starts, map(np.dtype, ("<i8", "<i4", "<f4")), strict=True), strict=True)
    )

    def read(part: str, start: int, stop: int) -> Array:
        offset, dtype = layout[part]
        return np.fromfile(path, dtype, stop - start, offset=offset + start * dtype.itemsize)

    return StoredCsr(str(given), rows, dim, nonzeros, read)


def _unpacked(archive: Path, progress: Progress) -> Path:
    family, size = cache_name(str(archive.resolve())), archive.stat().st_size
    path = cache_path("unpacked", f"{family}-{cache_name(stamp(archive))}.csr")

    def unpack() -> None:
        for outdated in path.parent.glob(f"{family}-*"):
            outdated.unlink(missing_ok=True)
        require_space(path, 2 * size, f"Unpacking {archive}")
        with archive.open("rb") as packed, gzip.open(packed) as source, atomic_write(path) as file:
            try:
                # No more than the header announces, and one byte to show that there is more.
                file.write(header := source.read(HEADER_BYTES))
                rows, _, nonzeros = np.frombuffer(header.ljust(HEADER_BYTES), "<i8").tolist()
                left = max(0, 8 * (rows + 1 + nonzeros)) + 1
                while chunk := source.read(min(left, BLOCK_BYTES)):
                    left -= file.write(chunk)
                    progress(f"Unpacking {archive.name}", packed.tell(), size)
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise InputError(f"{archive} is truncated or not gzip: {error}.") from None

    make_once(path, unpack, progress)
    return path
