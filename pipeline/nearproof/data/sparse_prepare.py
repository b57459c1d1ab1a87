"""Turns a sparse matrix into rows that can be trusted: checked, sorted and hashed."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from nearproof.data.cache import cache_name, cache_path, make_once, remembered, require_space, stamp
from nearproof.data.formats import Matrix
from nearproof.data.sparse import SparseFile, SparseRows, write_csr
from nearproof.data.vectors import block_rows
from nearproof.progress import Progress


def prepare_sparse(matrix: Matrix, progress: Progress) -> tuple[SparseFile, str]:
    """Returns a copy that a submission may see, and the SHA-256 of its rows."""
    assert matrix.nonzeros
    source, shape = matrix.location, (matrix.rows, matrix.dim)
    family = cache_name(str(source.path.resolve()), source.key)
    with matrix.unchanged():
        path = cache_path("vectors", f"{family}-{cache_name(stamp(source.path))}.csr")
    copy = SparseFile.of(path, *shape, matrix.nonzeros)

    def blocks(of: Matrix | SparseFile, what: str) -> Iterator[SparseRows]:
        for start in range(0, copy.rows, step := block_rows(copy.values_per_row)):
            progress(f"{what} {source.path.name}", start, copy.rows)
            yield of.block(start, start + step)

    def extract() -> None:
        for outdated in path.parent.glob(f"{family}-*.csr"):
            outdated.unlink(missing_ok=True)
        require_space(path, copy.rows * copy.stride_bytes, f"A plain copy of the rows in {source}")
        write_csr(path, shape, copy.nonzeros, blocks(matrix, "Extracting"))

    make_once(path, extract, progress)
    name = cache_name(stamp(path))
    return copy, remembered("hashes", name, lambda: sparse_hash(blocks(copy, "Checking")))


def sparse_hash(blocks: Iterable[SparseRows]) -> str:
    """Depends on the rows alone, not on their file or on how they are cut into blocks."""
    digests, dim = [hashlib.sha256() for _ in range(3)], 0
    for block in blocks:
        parts = np.diff(block.indptr).astype("<i8"), block.indices.astype("<i4"), block.data
        for digest, part in zip(digests, parts, strict=True):
            digest.update(part.data)
        dim = block.shape[1]
    whole = b"".join([f"csr {dim}\n".encode(), *(digest.digest() for digest in digests)])
    return f"sha256:{hashlib.sha256(whole).hexdigest()}"
