"""The tags of rows and of queries: big-ann's `.spmat` files, with a column for each tag."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearproof.data import folders
from nearproof.data.cache import cache_name, remembered, stamp
from nearproof.data.formats import Location, Matrix
from nearproof.data.sparse import SparseFile, SparseRows, sparse_rows
from nearproof.data.sparse_formats import open_csr
from nearproof.data.sparse_prepare import prepare_sparse
from nearproof.data.vectors import Array, block_rows
from nearproof.data.watch import Watch
from nearproof.errors import InputError
from nearproof.progress import Progress

_PAIRS_AT_ONCE = 1 << 18


def open_tags(vectors: Matrix, progress: Progress) -> Matrix:
    """The file beside `vectors`. In its blocks, a row has each of its tags once, as a 1."""
    path = _find(vectors.location.path)
    watch = Watch.start(path)
    try:
        stored = open_csr(path, progress)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    if stored.rows != vectors.rows:
        raise InputError(
            f"{path} has tags for {stored.rows:,} rows, and {vectors.location} has "
            f"{vectors.rows:,}."
        )
    stored.check_outline(may_be_empty=True)

    def block(start: int, stop: int) -> SparseRows:
        rows = stored.block(start, stop, may_repeat=True)
        rows.data = np.abs(rows.data)
        rows.eliminate_zeros()
        rows.sum_duplicates()
        rows.data[:] = 1
        return rows

    shape = stored.rows, stored.dim, np.dtype(np.float32)
    return Matrix(Location(path), *shape, block, nonzeros=stored.nonzeros).watched(watch)


def prepare_tags(tags: Matrix, progress: Progress) -> tuple[SparseFile, str]:
    """Returns a copy that a submission may see, and its SHA-256."""
    path, step = tags.location.path, block_rows(1 + (tags.nonzeros or 0) // tags.rows)

    def count() -> str:
        total = 0
        for start in range(0, tags.rows, step):
            progress(f"Reading {path.name}", start, tags.rows)
            total += tags.block(start, start + step).size
        return str(total)

    if not (nonzeros := int(remembered("tags", cache_name(stamp(path)), count))):
        raise InputError(f"{path} gives no row a tag.")
    return prepare_sparse(
        replace(tags, location=Location(path, "tags"), nonzeros=nonzeros), progress
    )


def read_query_tags(tags: Matrix, of_rows: Matrix) -> SparseRows:
    """With as many columns as the rows' tags have."""
    asked: SparseRows = tags.block(0, tags.rows)
    if (most := asked.indices.max(initial=0)) >= of_rows.dim:
        raise InputError(
            f"{tags.location} asks for the tag {most:,}, and {of_rows.location} has only "
            f"{of_rows.dim:,} columns."
        )
    return sparse_rows(asked.data, asked.indices, asked.indptr, of_rows.dim)


def lacks_tags(tags: SparseFile, query_tags: SparseRows, ids: Array) -> Array:
    """Whether row `ids[i, j]` lacks one of query i's tags. False where there is no such row."""
    from scipy.sparse import csr_array

    stored = np.memmap(tags.path, np.uint8, "r")
    ends, columns, values = np.split(stored, tags.starts)[1:]
    # With a wider indptr, SciPy would widen a copy of the columns too.
    narrow = ends.view("<i8").astype(np.int32 if tags.nonzeros < 2**31 else np.int64)
    rows: Any = csr_array((values.view("<f4"), columns.view("<i4"), narrow), (tags.rows, tags.dim))
    lacks = np.zeros(ids.shape, bool)
    pairs = np.argwhere((ids >= 0) & (ids < tags.rows))
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        owners, places = pairs[start : start + _PAIRS_AT_ONCE].T
        wanted = query_tags[owners]
        shared = rows[ids[owners, places]].multiply(wanted).sum(axis=1)
        lacks[owners, places] = shared < np.diff(wanted.indptr)
    return lacks


def _find(vectors: Path) -> Path:
    if len(found := folders.tags_beside(vectors)) != 1:
        raise InputError(
            f"This task needs the tags of {vectors} in one file beside it, such as "
            f"{vectors.stem}.metadata.spmat: found {folders.listed(found)}."
        )
    return found[0]
