"""Writes matrices under any keys of one HDF5 file, for an entry that reads it itself."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import h5py
import numpy as np

from nearproof.data.cache import require_space
from nearproof.data.sparse import SparseFile, SparseRows, is_sparse
from nearproof.data.vectors import Array, VectorFile, block_rows
from nearproof.data.watch import Watch
from nearproof.data.writing import write_arrays
from nearproof.progress import Progress, silent

Matrices = Mapping[str, VectorFile | Array]


def write_matrices(
    path: Path,
    matrices: Matrices,
    aliases: Mapping[str, str] | None = None,
    progress: Progress = silent,
    others: Mapping[str, Array] | None = None,
) -> None:
    """A sparse one becomes a group, as SISAP 2026 has it. `aliases` are further keys for some.

    `others` are dense arrays that are no vectors, and keep their type.
    """
    others = others or {}
    layouts = {key: (array.shape, array.dtype.name) for key, array in others.items()}
    size_bytes = sum(array.nbytes for array in others.values())
    sparse_shapes = {}
    for key, matrix in matrices.items():
        if isinstance(matrix, VectorFile):
            size_bytes += matrix.rows * matrix.stride_bytes
            shape, dtype = (matrix.rows, matrix.dim), matrix.dtype
            nonzeros = matrix.nonzeros if isinstance(matrix, SparseFile) else None
        else:
            shape, dtype = (len(matrix), matrix.shape[1]), "float32"
            nonzeros = matrix.size if is_sparse(matrix) else None
        if nonzeros is None:
            layouts[key] = shape, dtype
            continue
        sparse_shapes[key] = shape
        layouts[f"{key}/indptr"] = (shape[0] + 1,), "int64"
        layouts[f"{key}/indices"] = (nonzeros,), "int32"
        layouts[f"{key}/data"] = (nonzeros,), "float32"
    require_space(path, size_bytes, "A copy of the data")

    def describe(file: h5py.File) -> None:
        for key, shape in sparse_shapes.items():
            file[key].attrs["shape"] = shape
        for alias, key in (aliases or {}).items():
            file[alias] = file[key]

    blocks = (
        _as_arrays(key, _blocks(matrix, progress))
        if key in sparse_shapes
        else ({key: block} for block in _blocks(matrix, progress))
        for key, matrix in {**matrices, **others}.items()
    )
    write_arrays(path, layouts, chain.from_iterable(blocks), describe)


def _blocks(matrix: VectorFile | Array, progress: Progress) -> Iterator[Array]:
    if isinstance(matrix, np.ndarray):  # it may be a broadcast one, and larger than memory
        step = block_rows(matrix.shape[1])
        yield from (matrix[start : start + step] for start in range(0, len(matrix), step))
        return
    if not isinstance(matrix, VectorFile):
        yield matrix
        return
    with Watch.start(matrix.path):
        for start in range(0, matrix.rows, step := block_rows(matrix.values_per_row)):
            progress("Copying the vectors", start, matrix.rows)
            yield matrix.block(start, start + step)


def _as_arrays(key: str, blocks: Iterator[SparseRows]) -> Iterator[dict[str, Array]]:
    yield {f"{key}/indptr": np.zeros(1)}
    done = 0
    for block in blocks:
        ends = block.indptr[1:].astype(np.int64) + done
        yield {f"{key}/indptr": ends, f"{key}/indices": block.indices, f"{key}/data": block.data}
        done += block.nnz
