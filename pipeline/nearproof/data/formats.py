"""Opens a matrix in any of the field's file formats, reading only its header."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any, Self, TypeVar

import h5py
import numpy as np

from nearproof.data import bigann
from nearproof.data.apart import LibraryFault, read_apart
from nearproof.data.sparse_formats import StoredCsr, group_outline, open_csr, part_key, sparse_keys
from nearproof.data.vectors import Array, VectorFile
from nearproof.data.watch import Watch
from nearproof.errors import InputError
from nearproof.progress import Progress, silent

_TEXMEX = {".fvecs": "float32", ".bvecs": "uint8", ".ivecs": "int32"}
_CSR = re.compile(r"\.(csr|spmat)(\.gz)?$", re.IGNORECASE)
_HEADER_TIMEOUT_S = 60
_Read = Callable[[int, int], Array]
T = TypeVar("T")


@dataclass(frozen=True)
class Location:
    """A file, and perhaps a dataset in it if it is HDF5, or a type that it does not name."""

    path: Path
    key: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads PATH or PATH:KEY. A path that exists wins, so its name may hold a colon."""
        for path, key in ((text, ""), text.rpartition(":")[::2]):
            expanded = os.path.expanduser(path)  # noqa: PTH111 (Path's raises on an unknown ~user)
            if os.path.exists(expanded):  # noqa: PTH110 (Path's raises on a name too long)
                return cls(Path(expanded).absolute(), key.strip("/") or None)
        raise InputError(f"{text}: no such file or folder.")

    def __str__(self) -> str:
        return f"{self.path}:{self.key}" if self.key else str(self.path)


@dataclass(frozen=True)
class Matrix:
    """A two-dimensional array of numbers in a file."""

    location: Location
    rows: int
    dim: int
    dtype: np.dtype[Any]
    block: _Read
    alone: VectorFile | None = None
    """Its plain rows, if it is stored that way and the file holds no other array."""
    in_place: VectorFile | None = None
    """The same where it does hold others, so that no stage may see it."""
    chunk_rows: int = 1
    """Reading any row unpacks this many."""
    is_truth: bool = False
    """Its layout is that of ground truth, so it holds no vectors."""
    notes: tuple[str, ...] = ()
    """What the user should know about how it was read."""
    nonzeros: int | None = None
    """Only of a sparse matrix, whose blocks are `SparseRows`."""
    watch: Watch | None = None
    """The file as it was before its header was read. `block` checks it after each read."""

    def unchanged(self) -> Watch:
        """A context that raises `MachineError` if the file is no longer what was opened."""
        return self.watch or Watch.start(self.location.path)

    def watched(self, watch: Watch) -> Self:
        def block(start: int, stop: int) -> Array:
            with watch:
                return self.block(start, stop)

        return replace(self, block=block, watch=watch)


def open_matrix(
    location: Location,
    usual_keys: Sequence[str] = (),
    *,
    ids: bool = False,
    progress: Progress = silent,
) -> Matrix:
    """In HDF5 without a key, takes the first of `usual_keys` that exists, or the only matrix.

    `ids` says that it should hold ground truth, for a file that does not name its type.
    """
    watch = Watch.start(location.path)
    with watch:
        return _open(location, usual_keys, ids, progress).watched(watch)


def _open(location: Location, usual_keys: Sequence[str], ids: bool, progress: Progress) -> Matrix:
    path, suffix = location.path, location.path.suffix.lower()
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a file.")
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty.")
        if is_hdf5(path):
            return _open_hdf5_matrix(location, usual_keys)
        if _CSR.search(path.name) and not location.key:
            return _sparse_matrix(location, open_csr(path, progress))
        if suffix not in (".npy", *_TEXMEX):
            return _open_big_ann(location, ids)
        if suffix == ".npy" and location.key in (None, "bfloat16"):
            return _open_npy(location)
        if location.key:
            raise InputError(f"{path} is not an HDF5 file, so it has no key {location.key!r}.")
        return _open_texmex(path, _TEXMEX[suffix])
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def is_hdf5(path: Path) -> bool:
    return os.access(path, os.R_OK) and bool(h5py.is_hdf5(path))


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    try:
        # Locking fails on read-only mounts and on some network file systems.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be read as HDF5: {error}") from error


def own_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """The datasets whose bytes lie in this very file. Nothing that points elsewhere is followed."""
    found = {}

    def visit(key: str, link: object) -> None:  # by links, because an array may have two names
        node = file[key] if isinstance(link, h5py.HardLink) else None
        if isinstance(node, h5py.Dataset) and not node.is_virtual and not node.external:
            found[key] = node

    file.visititems_links(visit)
    return found


def inspect_hdf5(path: Path, look: Callable[[h5py.File], T]) -> T:
    """For the first look at a part of a file that may be damaged."""

    def read() -> T:
        with open_hdf5(path) as file:
            return look(file)

    with Watch.start(path):
        try:
            return read_apart(read, _HEADER_TIMEOUT_S)
        except LibraryFault as fault:
            raise InputError(f"{path} seems damaged: {fault}.") from None


def matrix_keys(path: Path) -> list[str]:
    """The keys of the matrices in a file: none unless it is HDF5."""

    def look(file: h5py.File) -> list[str]:
        datasets = own_datasets(file)
        return [key for key, dataset in datasets.items() if dataset.ndim == 2] + sparse_keys(
            datasets
        )

    return inspect_hdf5(path, look) if is_hdf5(path) else []


def _open_hdf5_matrix(location: Location, usual_keys: Sequence[str]) -> Matrix:
    path, keys = location.path, matrix_keys(location.path)
    wanted = [location.key] if location.key else [*usual_keys, *(keys if len(keys) == 1 else [])]
    key = next((key for key in wanted if key in keys), None)
    if key is None:
        raise InputError(
            f"{path} holds no matrix named {' or '.join(wanted)}. It holds: "
            f"{', '.join(keys) or 'none (links and virtual datasets are not followed)'}. "
            "Choose one with PATH:KEY."
        )

    def block(start: int, stop: int) -> Array:
        with open_hdf5(path) as file:
            return np.asarray(file[key][start:stop])

    with open_hdf5(path) as file:
        datasets = own_datasets(file)
        if key not in datasets:
            return _open_group(Location(path, key.strip("/") or None), key)
        dataset = datasets.pop(key)
        matrix = _matrix(Location(path, key), dataset.shape, dataset.dtype, block)
        if dataset.id.get_storage_size() == 0:
            raise InputError(f"{matrix.location} was created but never written.")
        offset = dataset.id.get_offset()  # None when chunked, and counts the user block.
        is_widened = dataset.id.get_type().get_size() != dataset.dtype.itemsize  # as bfloat16 is
        if offset is None or is_widened:
            return replace(matrix, chunk_rows=dataset.chunks[0] if dataset.chunks else 1)
        plain = _with_plain_rows(matrix, offset)
        has_company = any(other.ndim for other in datasets.values())
        return replace(matrix, in_place=plain.alone) if has_company else plain


def _open_group(location: Location, key: str) -> Matrix:
    path, where = location.path, str(location)

    def read(part: str, start: int, stop: int) -> Array:
        with open_hdf5(path) as file:
            return np.asarray(file[part_key(key, part)][start:stop])

    outline = inspect_hdf5(path, lambda file: group_outline(file, own_datasets(file), key, where))
    return _sparse_matrix(location, StoredCsr(where, *outline, read))


def _sparse_matrix(location: Location, stored: StoredCsr) -> Matrix:
    stored.check_outline()
    shape = stored.rows, stored.dim
    return Matrix(location, *shape, np.dtype(np.float32), stored.block, nonzeros=stored.nonzeros)


def _open_texmex(path: Path, dtype: str) -> Matrix:
    """Each row is its length as an int32, then its values."""
    size = path.stat().st_size
    dim = int(np.fromfile(path, "<i4", 1)[0]) if size >= 4 else 0
    stride = 4 + dim * np.dtype(dtype).itemsize
    if dim <= 0 or size % stride:
        raise InputError(
            f"{path} is truncated or not {path.suffix}: its first row claims {dim:,} values, "
            f"and {size:,} bytes are not a whole number of such rows."
        )
    values = VectorFile(path, 4, size // stride, dim, dtype, stride)
    lengths = replace(values, offset_bytes=0, dim=1, dtype="int32")

    def block(start: int, stop: int) -> Array:
        claimed = lengths.block(start, stop)[:, 0]
        if len(odd := np.flatnonzero(claimed != dim)):
            raise InputError(
                f"{path}: row {start + odd[0]:,} claims {claimed[odd[0]]:,} values, "
                f"and the first has {dim:,}. All rows must have one length."
            )
        return values.block(start, stop)

    return Matrix(Location(path), values.rows, dim, np.dtype(dtype), block, values)


def _open_big_ann(location: Location, ids: bool) -> Matrix:
    found = bigann.open_bin(location.path, location.key, ids=ids)
    if found is None:
        known = ", ".join([".npy", ".csr", *_TEXMEX, *bigann.SUFFIXES, ".bin"])
        raise InputError(
            f"{location.path} is not an HDF5 file, its name ends in none of {known}, and its size "
            "is not that of a big-ann or DiskANN file."
        )
    values = found.values
    if found.is_bfloat16:
        return _matrix(location, (values.rows, values.dim), np.dtype(np.float32), found.widened)
    matrix = _matrix(location, (values.rows, values.dim), np.dtype(values.dtype), values.block)
    notes = (found.note,) if found.note else ()
    return replace(matrix, alone=values, is_truth=found.is_truth, notes=notes)


def _open_npy(location: Location) -> Matrix:
    path = location.path
    try:
        mapped = np.lib.format.open_memmap(path, "r")
    except (ValueError, OverflowError, SyntaxError, TypeError, TokenError) as error:
        raise InputError(f"{path} is truncated or not a numeric .npy file: {error}") from error

    def block(start: int, stop: int) -> Array:
        (rows, dim), dtype = mapped.shape, mapped.dtype
        count = min(stop, rows) - start

        def read(first: int, length: int) -> Array:
            return np.fromfile(path, dtype, length, offset=mapped.offset + first * dtype.itemsize)

        if mapped.flags.c_contiguous:
            return read(start * dim, count * dim).reshape(count, dim)
        return np.stack([read(column * rows + start, count) for column in range(dim)], axis=1)

    # NumPy lacks bfloat16, so it is saved as raw bytes or as the integers with its bits.
    if location.key:
        if mapped.dtype not in ("V2", "uint16", "int16"):
            raise InputError(f"{path} holds {mapped.dtype}, which is not the bits of bfloat16.")
        return _matrix(
            location, mapped.shape, np.dtype(np.float32), lambda *rows: bigann.widen(block(*rows))
        )
    if mapped.dtype == "V2":
        raise InputError(f"{path} does not name its 16-bit type. Name it, as in {path}:bfloat16.")
    matrix = _matrix(location, mapped.shape, mapped.dtype, block)
    # np.save can put several arrays in one file, and the later ones may be the answers.
    is_alone = mapped.offset + mapped.nbytes == path.stat().st_size
    is_plain = is_alone and mapped.flags.c_contiguous
    return _with_plain_rows(matrix, mapped.offset) if is_plain else matrix


def _matrix(location: Location, shape: Sequence[int], dtype: np.dtype[Any], block: _Read) -> Matrix:
    if len(shape) != 2:
        raise InputError(
            f"{location} has shape {shape}, expected two axes: a row for each vector or query."
        )
    if 0 in shape:
        raise InputError(f"{location} has shape {shape}, expected at least one row of values.")
    if dtype.kind not in "fiu":
        raise InputError(f"{location} holds {dtype}, expected real numbers.")
    return Matrix(location, shape[0], shape[1], dtype, block)


def _with_plain_rows(matrix: Matrix, offset_bytes: int) -> Matrix:
    if not matrix.dtype.isnative or offset_bytes % matrix.dtype.itemsize:
        return matrix
    stride = matrix.dim * matrix.dtype.itemsize
    path = matrix.location.path
    plain = VectorFile(path, offset_bytes, matrix.rows, matrix.dim, matrix.dtype.name, stride)
    return replace(matrix, block=plain.block, alone=plain)
