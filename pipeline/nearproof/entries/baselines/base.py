"""What the baselines share: a streaming build, probes, and an index on disk."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np

from nearproof.data.vectors import Array
from nearproof.entries.baselines.probing import QUERIES, Probe, Rehearsal, choose_probes
from nearproof.entries.baselines.space import PCA_ROWS, ProjectedSpace, Space, Storage
from nearproof.neighbours.guest.context import Context

BLOCK_ROWS = 8_192
_TRIM_BLOCKS = 32
RUN_ROWS = 256
"""A sample is made of runs of this many rows: single rows are slow to read from a cold disk."""
RESERVED_BYTES = 400 << 20
"""For the interpreter, the queries and a block of vectors."""


class FaissBaseline(ABC):
    """A submission around one faiss index. A probe sets `effort`, and maybe `shortlist`."""

    thorough_effort = 64
    index: Any
    space: Space

    def __init__(self, dim: int, context: Context) -> None:
        self.dim, self.context = dim, context
        faiss.omp_set_num_threads(context.threads)

    @abstractmethod
    def train(self, xb: Array) -> None:
        """Sets `space`, and `index`, empty."""

    @abstractmethod
    def efforts(self) -> range: ...

    @abstractmethod
    def configure(self, k: int, effort: int, shortlist: int) -> Any:
        """The index to search, set up for this probe."""

    def shortlists(self) -> list[int]:
        return [0]

    def insert(self, block: Array) -> None:
        self.index.add(*self.space.points(block, self.index.d))

    def add(self, xb: Array) -> None:
        """Takes all the vectors in one call, and reads them block by block."""
        context = self.context
        context.progress("Training", 0, None)
        self.train(xb)
        random = np.random.default_rng(context.seed)
        ids = np.sort(random.choice(len(xb), min(QUERIES, len(xb)), replace=False))
        self._rehearsal = Rehearsal(ids, _float32(xb[ids]), context.k, context.metric == "ip")
        for start in range(0, len(xb), BLOCK_ROWS):
            block = _float32(xb[start : start + BLOCK_ROWS])
            self.insert(block)
            self._rehearsal.see(block, start)
            if start % (_TRIM_BLOCKS * BLOCK_ROWS) == 0:
                _return_freed_memory()
            context.progress("Adding the vectors", start + len(block), len(xb))

    def search(
        self, xq: Array, k: int, effort: int | None = None, shortlist: int | None = None
    ) -> tuple[Array, Array]:
        effort, shortlist = effort or self.thorough_effort, shortlist or self.shortlists()[-1]
        index = self.configure(k, effort, shortlist)
        distances, ids = np.empty((len(xq), k), np.float32), np.empty((len(xq), k), np.int64)
        for start in range(0, len(xq), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            vectors = _float32(xq[rows])
            queries = self.space.queries(vectors)
            found, ids[rows] = index.search(np.ascontiguousarray(queries[:, : index.d]), k)
            distances[rows] = self.space.distances(found, vectors, queries[:, : index.d])
        return distances, ids

    def probes(self) -> list[Probe]:
        rehearsal, gate = self._rehearsal, self.context.recall_gate or 0

        def reaches_gate(probe: Probe) -> bool:
            _, found = self.search(rehearsal.queries, rehearsal.k + 1, **probe)
            return rehearsal.recall(found) >= gate

        self.context.progress("Choosing the probes", 0, None)
        settings = self.efforts(), self.thorough_effort, self.shortlists()
        return choose_probes(reaches_gate, *settings, self.context.max_probes)

    def save(self, folder: Path) -> None:
        faiss.write_index(self.index, str(folder / "index.faiss"))
        if isinstance(self.space, ProjectedSpace):
            np.savez(folder / "projection-v1.npz", mean=self.space.mean, axes=self.space.axes)

    @classmethod
    def load(cls, folder: Path, xb: Array | None, context: Context) -> Self:
        space, index = Space(context.metric), faiss.read_index(str(folder / "index.faiss"))
        dim = index.d
        if (folder / "projection-v1.npz").exists():
            stored = np.load(folder / "projection-v1.npz")
            space, dim = ProjectedSpace(context.metric, **stored), len(stored["mean"])
        loaded = cls(dim, context)
        loaded.space, loaded.index = space, index
        return loaded

    def budget_bytes(self, rows: int) -> float:
        """What each vector may take."""
        context = self.context
        return min(context.memory_bytes - RESERVED_BYTES, 0.95 * context.storage_bytes) / rows

    def choose_space(self, xb: Array, *widths: int) -> None:
        self.space = Space(self.context.metric)
        if widths[0] < self.dim:
            sample = np.vstack(list(_sample(xb, PCA_ROWS)))
            metric, seed = self.context.metric, self.context.seed
            self.space = ProjectedSpace.fit(metric, sample, *widths, seed=seed)

    def sample_points(self, xb: Array, rows: int, width: int) -> Array:
        return np.vstack([self.space.points(block, width)[0] for block in _sample(xb, rows)])

    def new_store(self, xb: Array, storage: Storage) -> Any:
        """A flat index, trained, and with room for all of `xb`."""
        store = faiss.index_factory(storage.width, storage.codec, self.space.faiss_metric)
        storage.prepare(store)
        store.train(self.sample_points(xb, PCA_ROWS, storage.width))
        reserve(store, len(xb))
        return store


def reserve(store: Any, rows: int) -> None:
    """Left to grow by doubling, the codes would at times be in memory twice."""
    store.codes.resize(rows * store.code_size)
    store.codes.resize(0)


def _return_freed_memory() -> None:
    """Growing lists leave holes of several times their size, which glibc keeps unless told."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _sample(xb: Array, rows: int) -> Iterator[Array]:
    """About `rows` rows, spread evenly over the file."""
    for start in range(0, len(xb), max(RUN_ROWS, len(xb) * RUN_ROWS // rows)):
        yield _float32(xb[start : start + RUN_ROWS])


def _float32(rows: Array) -> Array:
    if rows.dtype != np.float16:
        return np.ascontiguousarray(rows, np.float32)
    # Several times faster than numpy's conversion.
    halves = faiss.ScalarQuantizer(rows.shape[1], faiss.ScalarQuantizer.QT_fp16)
    return np.asarray(halves.decode(np.ascontiguousarray(rows).view(np.uint8)))
