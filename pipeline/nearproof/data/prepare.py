"""Turns a matrix into vectors that can be trusted: checked, hashed, and alone in their file."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from nearproof.data.bigann import HEADER_BYTES, write_bin
from nearproof.data.cache import (
    cache_name,
    cache_path,
    make_once,
    remembered,
    require_space,
    stamp,
)
from nearproof.data.formats import Location, Matrix, matrix_keys, open_matrix
from nearproof.data.sisap_file import write_matrices
from nearproof.data.sparse import SparseFile
from nearproof.data.sparse_prepare import prepare_sparse
from nearproof.data.vectors import MAX_VALUE, Array, VectorFile, block_rows
from nearproof.data.watch import Watch
from nearproof.data.writing import write_arrays
from nearproof.errors import InputError
from nearproof.progress import Progress, silent

MAX_DIM = 16_384
MAX_ROWS = 2**31 - 1  # Result files hold int32 ids.
MAX_QUERY_VALUES = 2**30

_MOUNTABLE_DTYPES = ("float32", "float16", "uint8", "int8")
_UNIT_TOLERANCE = 0.01
_FLOAT32_UNIT_TOLERANCE = 1e-6
_LEAST_FLOAT32 = float(np.finfo(np.float32).smallest_normal)
_LEAST_TO_SCALE = 1e-150  # Its square is still a float64.
_MAX_READ_BLOCKS = 64


def prepare_base(matrix: Matrix, *, normalise: bool, progress: Progress) -> tuple[VectorFile, str]:
    """Returns a file that a submission may see, and the SHA-256 of its vectors."""
    if (matrix.dim > MAX_DIM and not matrix.nonzeros) or matrix.rows > MAX_ROWS:
        raise InputError(
            f"{matrix.location} has {matrix.rows:,} rows of {matrix.dim:,} values. The limits are "
            f"{MAX_ROWS:,} rows and {MAX_DIM:,} dimensions. Is it transposed?"
        )
    if matrix.nonzeros:
        return prepare_sparse(matrix, progress)
    if normalise or matrix.alone is None or matrix.dtype.name not in _MOUNTABLE_DTYPES:
        matrix = _extract(matrix, normalise, progress)
    assert matrix.alone is not None
    what = f"Checking {matrix.location.path.name}"
    with matrix.unchanged():
        name = cache_name(stamp(matrix.location.path), matrix.dtype.name)
        digest = remembered(
            "hashes", name, lambda: content_hash(_checked_blocks(matrix, progress, what))
        )
    return matrix.alone, digest


def as_sisap_file(base: VectorFile, progress: Progress) -> Path:
    """The vectors as an HDF5 file with `emb`: their own, or else a copy in the cache."""
    if matrix_keys(base.path) == ["emb"]:
        return base.path
    if isinstance(base, SparseFile):
        copy = cache_path("vectors", f"{cache_name(stamp(base.path))}.h5")
        make_once(copy, lambda: write_matrices(copy, {"emb": base}, progress=progress), progress)
        return copy
    location, dtype = Location(base.path, base.dtype), np.dtype(base.dtype)
    matrix = Matrix(location, base.rows, base.dim, dtype, base.block).watched(
        Watch.start(base.path)
    )
    return _extract(matrix, False, progress).location.path


def prepare_samples(
    matrix: Matrix, judged: Array, *, normalise: bool, progress: Progress
) -> tuple[VectorFile, str] | None:
    """Sample queries as an .fbin that a submission may see, and their SHA-256.

    It lacks any that are among the `judged`. None if that leaves nothing.
    """
    inputs = stamp(matrix.location.path), matrix.rows, content_hash([judged]), normalise
    copy = cache_path("vectors", f"{cache_name(*inputs)}.fbin")

    def blocks() -> Iterator[Array]:
        secret, what = {row.tobytes() for row in judged + 0}, f"Reading {matrix.location.path.name}"
        for block in _checked_blocks(matrix, progress, what, normalise=normalise):
            rows = block.astype(np.float32) + 0  # Adding 0 makes -0 the same bytes as 0.
            yield rows[[row.tobytes() not in secret for row in rows]]

    make_once(copy, lambda: write_bin(copy, matrix.dim, blocks()), progress)
    if copy.stat().st_size == HEADER_BYTES:
        return None
    return prepare_base(open_matrix(Location(copy)), normalise=False, progress=progress)


def read_queries(matrix: Matrix, *, normalise: bool) -> Array:
    if (2 * (matrix.nonzeros or 0) or matrix.rows * matrix.dim) > MAX_QUERY_VALUES:
        raise InputError(
            f"{matrix.location} has {matrix.rows:,} rows of {matrix.dim:,} values, and queries may "
            "take at most 4 GiB as float32. Are these the base vectors?"
        )
    if matrix.nonzeros:
        return matrix.block(0, matrix.rows)
    blocks = _checked_blocks(matrix, silent, "", normalise=normalise)
    queries = np.concatenate(list(blocks), dtype=np.float32)
    queries.flags.writeable = False
    return queries


def content_hash(blocks: Iterable[Array]) -> str:
    """Depends on the rows and their type alone, not on the file format that they came in."""
    digest = hashlib.sha256()
    for number, block in enumerate(blocks):
        if number == 0:
            digest.update(f"{block.dtype.name} {block.shape[1]}\n".encode())
        digest.update(np.ascontiguousarray(block).data)
    return f"sha256:{digest.hexdigest()}"


def looks_unit(matrix: Matrix) -> bool:
    """Whether a sample of the rows, from the start, middle and end, has unit length."""
    if matrix.nonzeros:
        return False
    starts = {0, matrix.rows // 2, max(0, matrix.rows - 128)}
    sample = np.concatenate([matrix.block(start, start + 128) for start in starts], dtype=float)
    with np.errstate(all="ignore"):
        return bool(np.all(np.abs(np.linalg.norm(sample, axis=1) - 1) <= _UNIT_TOLERANCE))


def require_density(matrix: Matrix, sparse: bool, metric: str) -> None:
    """Refuses a sparse matrix where dense rows are needed, and the other way round."""
    if bool(matrix.nonzeros) != sparse:
        found, wanted = ("dense", "sparse") if sparse else ("sparse", "dense")
        raise InputError(
            f"{matrix.location} is a {found} matrix, and this task needs {wanted} rows. "
            "A search task has `space: sparse` for sparse ones, as sisap26-task3 does."
        )
    if sparse and metric != "ip":
        raise InputError(f"{matrix.location} is sparse, and only the metric ip applies to that.")


def is_unit(matrix: Matrix, progress: Progress) -> bool:
    """Whether every row has unit length, to the precision of its type."""
    if matrix.dtype.kind != "f" or not looks_unit(matrix):
        return False
    tolerance = unit_tolerance(matrix.dtype.name)

    def measure() -> str:
        blocks = _checked_blocks(matrix, progress, f"Measuring {matrix.location.path.name}")
        lengths = (np.linalg.norm(block.astype(float), axis=1) for block in blocks)
        return str(all(np.all((np.abs(each - 1) <= tolerance) | (each == 0)) for each in lengths))

    with matrix.unchanged():
        name = cache_name(stamp(matrix.location.path), matrix.location.key)
        return remembered("unit", name, measure) == str(True)


def unit_tolerance(dtype: str) -> float:
    return max(float(np.finfo(dtype).eps), _FLOAT32_UNIT_TOLERANCE)


def unit_rows(rows: Array) -> Array:
    """In float64. A row of zeros stays as it is."""
    lengths = np.linalg.norm(rows.astype(float), axis=1, keepdims=True)
    return np.asarray(rows / np.where(lengths > 0, lengths, 1))


def require_vectors(matrix: Matrix) -> None:
    if matrix.is_truth:
        raise InputError(
            f"{matrix.location} has the size of ground truth, with an id and a distance for each "
            f"neighbour. If it holds vectors, write {matrix.location.path.name}:float64."
        )


def write_vectors(path: Path, shape: tuple[int, int], dtype: str, blocks: Iterable[Array]) -> None:
    """Writes the layout of a SISAP file: one contiguous HDF5 dataset, `emb`."""
    write_arrays(path, {"emb": (shape, dtype)}, ({"emb": block} for block in blocks))


def _extract(matrix: Matrix, normalise: bool, progress: Progress) -> Matrix:
    source = matrix.location
    family = cache_name(str(source.path.resolve()), source.key, normalise)
    with matrix.unchanged():
        version = cache_name(stamp(source.path), matrix.dtype.name)
    copy = cache_path("vectors", f"{family}-{version}.h5")

    def extract() -> None:
        for outdated in set(copy.parent.glob(f"{family}-*.h5")) - {copy}:
            outdated.unlink(missing_ok=True)
        kept = ("float16",) if normalise else _MOUNTABLE_DTYPES
        dtype = matrix.dtype.name if matrix.dtype.name in kept else "float32"
        size_bytes = matrix.rows * matrix.dim * np.dtype(dtype).itemsize
        require_space(copy, size_bytes, f"A plain copy of the vectors in {source}")
        what = f"Extracting {source.path.name}"
        blocks = _checked_blocks(matrix, progress, what, normalise=normalise)
        write_vectors(copy, (matrix.rows, matrix.dim), dtype, blocks)

    make_once(copy, extract, progress)
    return open_matrix(Location(copy))


def _checked_blocks(
    matrix: Matrix, progress: Progress, what: str, *, normalise: bool = False
) -> Iterator[Array]:
    require_vectors(matrix)
    for start, block in _blocks(matrix):
        if not _is_in_range(block):
            row, column = np.argwhere(~(np.abs(block.astype(float)) <= MAX_VALUE))[0]
            raise InputError(
                f"{matrix.location}: row {start + row:,}, column {column} (from 0) is "
                f"{block[row, column]}. Expected finite values, at most {MAX_VALUE:g} in size."
            )
        if block.dtype.kind == "f" and block.itemsize > 4:
            sizes, least = np.abs(block).max(1), _LEAST_TO_SCALE if normalise else _LEAST_FLOAT32
            if len(tiny := np.flatnonzero((sizes > 0) & (sizes < least))):
                raise InputError(
                    f"{matrix.location}: row {start + tiny[0]:,} (from 0) is not zero, and all its "
                    f"values are under {least:.2g} in size. Multiply the vectors by a constant."
                )
        yield unit_rows(block) if normalise else block
        progress(what, start + len(block), matrix.rows)


def _blocks(matrix: Matrix) -> Iterator[tuple[int, Array]]:
    """Small blocks and their first rows, cut from reads that unpack each chunk only once."""
    step = block_rows(matrix.dim)
    whole_chunks = math.ceil(step / matrix.chunk_rows) * matrix.chunk_rows
    read_rows = min(whole_chunks, _MAX_READ_BLOCKS * step)
    for first in range(0, matrix.rows, read_rows):
        rows = matrix.block(first, first + read_rows)
        for start in range(0, len(rows), step):
            yield first + start, rows[start : start + step]


def _is_in_range(block: Array) -> bool:
    if block.dtype == np.float16:  # numpy compares float16 slowly, and its bits quickly.
        return bool((block.view(np.uint16) & 0x7FFF).max() < 0x7C00)
    return float(block.min()) >= -MAX_VALUE and float(block.max()) <= MAX_VALUE
