"""Writes vectors and queries under any keys of one HDF5 file, for an entry that reads it itself."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import h5py

from nearproof.data.cache import require_space
from nearproof.data.vectors import Array, VectorFile, block_rows
from nearproof.data.watch import Watch
from nearproof.data.writing import write_arrays
from nearproof.progress import Progress


def write_together(
    path: Path,
    base: VectorFile,
    base_key: str,
    queries: Array | None,
    query_keys: Sequence[str],
    progress: Progress,
) -> None:
    """The queries are stored once, under all of `query_keys`."""
    require_space(path, base.rows * base.stride_bytes, "A copy of the vectors without the truth")
    layouts = {base_key: ((base.rows, base.dim), base.dtype)}
    if queries is not None:
        layouts[query_keys[0]] = queries.shape, "float32"

    def describe(file: h5py.File) -> None:
        for key in query_keys[1:] if queries is not None else ():
            file[key] = file[query_keys[0]]

    def blocks() -> Iterator[Mapping[str, Array]]:
        with Watch.start(base.path):
            for start in range(0, base.rows, step := block_rows(base.dim)):
                progress("Copying the vectors", start, base.rows)
                yield {base_key: base.block(start, start + step)}
        if queries is not None:
            yield {query_keys[0]: queries}

    write_arrays(path, layouts, blocks(), describe)
