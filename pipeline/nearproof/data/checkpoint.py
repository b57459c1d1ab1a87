"""How far a search for exact neighbours has got, so that an interrupt does not cost hours."""

import time

import numpy as np

from nearproof.data.cache import atomic_write, cache_name, cache_path, stored_arrays
from nearproof.data.prepare import content_hash
from nearproof.data.sparse import is_sparse
from nearproof.data.sparse_prepare import sparse_hash
from nearproof.data.vectors import Array, Metric, VectorFile
from nearproof.data.watch import Watch

SAVE_EVERY_S = 60


class Checkpoint:
    """The nearest neighbours among the first rows of `base`, kept in the cache."""

    def __init__(
        self, base: VectorFile, queries: Array, width: int, metric: Metric, *more: object
    ) -> None:
        """`more` is whatever else the neighbours depend on."""
        self._watch, self._shape = Watch.start(base.path), (len(queries), width)
        layout = base.offset_bytes, base.rows, base.dim, base.dtype, base.stride_bytes
        vectors = str(base.path.resolve()), self._watch.state, layout
        name = cache_name(
            vectors,
            (sparse_hash if is_sparse(queries) else content_hash)([queries]),
            width,
            metric,
            *more,
        )
        self._path = cache_path("checkpoints", f"{name}.npz")
        self._saved_at = time.monotonic()

    def resume(self) -> tuple[int, Array, Array]:
        """The rows done, and the ids and distances found. A place not filled is -1, at infinity."""
        if stored := stored_arrays(self._path):
            return int(stored["rows"]), stored["ids"], stored["distances"]
        return 0, np.full(self._shape, -1, np.int64), np.full(self._shape, np.inf)

    def reached(self, rows: int, ids: Array, distances: Array) -> None:
        """Saves now and then. Raises `MachineError` if the vectors have changed."""
        self._watch.check()
        if time.monotonic() - self._saved_at >= SAVE_EVERY_S:
            with atomic_write(self._path) as file:
                np.savez(file, rows=rows, ids=ids, distances=distances)
            self._saved_at = time.monotonic()

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
