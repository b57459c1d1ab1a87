"""The public face of the engine."""

import math
import operator
import os
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearproof.errors import InputError
from nearproof.index import building, storage
from nearproof.index.arrays import Floats, Vectors
from nearproof.index.kernels import choose_kernel
from nearproof.index.layout import MAX_K, MAX_ROWS, OriginalsWish, Purpose
from nearproof.index.plans import Plan
from nearproof.index.projection import Metric, require_finite
from nearproof.index.searcher import PlanRunner, SearchResult
from nearproof.index.workers import start_workers
from nearproof.progress import Progress, silent

_MOST_QUERIES_CONVERTED = 10_000


@dataclass(frozen=True)
class Profile:
    """The work of one search, summed over its queries."""

    visits: int
    scanned: int
    scan_products: int
    scan_s: float
    """Spent in the lists, as a mean over the threads."""
    shortlisted: int
    measured: int
    """Original vectors that were read."""


class Index:
    """An approximate nearest-neighbour index that is fastest on large batches of queries.

    `metric` is "l2", or "ip" for the dot product. `memory_bytes` bounds what the index itself
    takes, to build and to search. `threads` defaults to the CPUs that the process may use.

    `k` and `recall` say which searches to be fastest at. Any other can be asked for all the same.
    With `originals=False` the index keeps codes only, and never looks at the vectors again. So
    does one whose `memory_bytes` has no room for them, unless they are in a memory-mapped file.
    Such an index learns its codes from the first `add` alone, which should be a fair sample.
    With `originals="auto"` even a small mapped file is not copied, unless `recall` needs it.

    Any number of threads may search at once, each with its own working memory, also during `add`.
    """

    def __init__(
        self,
        dim: int,
        metric: Metric = "l2",
        memory_bytes: int | None = None,
        threads: int | None = None,
        *,
        k: int = 10,
        recall: float = 0.995,
        originals: OriginalsWish = True,
        seed: int = 0,
        kernel: str | None = None,
        progress: Progress = silent,
    ) -> None:
        dim, k, seed = map(operator.index, (dim, k, seed))
        limit = None if memory_bytes is None else int(memory_bytes)
        wish = originals if originals == "auto" else bool(originals)
        self._purpose = Purpose(dim, metric, k, float(recall), limit, wish, seed)
        self._purpose.check()
        self._kernel = choose_kernel(kernel)
        self._progress = progress
        self._state: tuple[building.Built, PlanRunner] | None = None
        self._last_plan: tuple[object, Plan] | None = None
        self._writing = threading.Lock()
        self.threads = _available_cpus() if threads is None else threads

    def __len__(self) -> int:
        return self._state[0].codes.rows if self._state else 0

    @property
    def dim(self) -> int:
        return self._purpose.dim

    @property
    def metric(self) -> Metric:
        return self._purpose.metric

    @property
    def kernel(self) -> str:
        """The instruction set in use."""
        return self._kernel

    @property
    def nbytes(self) -> int:
        """The memory that the index holds between searches, their working memory aside."""
        return building.nbytes(self._state[0]) if self._state else 0

    @property
    def threads(self) -> int:
        return self._threads

    @threads.setter
    def threads(self, threads: int) -> None:
        if not 1 <= operator.index(threads) <= 4096:
            raise InputError(f"threads must be from 1 to 4096, not {threads}.")
        self._threads = operator.index(threads)

    def add(self, xb: ArrayLike) -> None:
        """Index the rows of `xb`, shape (rows, dim). Their ids go on from `len(self)`.

        A read-only `np.memmap` is streamed, so it may be larger than RAM. After an error the
        index is as it was.

        To tune itself, an index without originals reads `xb` in place if it is contiguous float32,
        float16, int8 or uint8, or a memory map of such rows. Any other `xb` is copied for that
        time, on top of `memory_bytes`.
        """
        rows = self._matrix(xb, "vectors")
        if not len(rows):
            return
        with self._writing, start_workers(self._kernel, self._threads, self._progress) as workers:
            if len(self) + len(rows) > MAX_ROWS:
                raise InputError(f"An index holds at most {MAX_ROWS:,} vectors.")
            if self._state:
                self._adopt(building.extend(self._state[0], rows, self._purpose, workers))
            else:
                self._adopt(building.build(rows, self._purpose, workers))

    def search(
        self, xq: ArrayLike, k: int, effort: float | None = None
    ) -> tuple[Floats, NDArray[np.int64]]:
        """The distances and ids of each query's k nearest, both of shape (queries, k).

        Distances are L2, not squared, or 1 - dot. They ascend, and ties go to the lower id. If k
        exceeds `len(self)`, the rest is id -1 at infinity.

        `effort` is about the number of lists visited. The default aims at the index's `recall`
        with room to spare, and infinity is exact search. Both measure their distances on the
        originals, if the index has them. Any other search may return estimates from the codes.
        """
        queries = self._matrix(xq, "queries")
        if len(queries) <= _MOST_QUERIES_CONVERTED or _needs_no_copy(queries):
            found = self._search(queries, k, effort, 0)
            return found.distances, found.ids
        shape = len(queries), _checked_k(k)
        distances, ids = np.empty(shape, np.float32), np.empty(shape, np.int64)
        for first in range(0, len(queries), _MOST_QUERIES_CONVERTED):
            part = slice(first, first + _MOST_QUERIES_CONVERTED)
            found = self._search(queries[part], k, effort, first)
            distances[part], ids[part] = found.distances, found.ids
        return distances, ids

    def effort_for(self, recall: float) -> float:
        """The effort that reached `recall` at the index's `k`, on held-out base vectors."""
        if not 0 <= recall <= 1:
            raise InputError(f"recall must be from 0 to 1, not {recall}.")
        built, _ = self._ready()
        reachable = recall if built.originals else min(recall, built.ladder.rungs[-1].recall)
        return built.ladder.effort_for(reachable)

    def profile(self, xq: ArrayLike, k: int, effort: float | None = None) -> Profile:
        """Search, and return what that took in place of the answers."""
        work = self._search(self._matrix(xq, "queries"), k, effort, 0).work
        products = work.scanned * self._ready()[0].codes.lists.dim
        return Profile(
            work.visits, work.scanned, products, work.scan_s, work.shortlisted, work.measured
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the index into `folder`. One that is there is replaced only by a whole one."""
        with self._writing:
            storage.save(Path(folder), self._purpose, self._ready()[0])

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        xb: ArrayLike | None = None,
        *,
        threads: int | None = None,
        kernel: str | None = None,
    ) -> Self:
        """`xb` matters to an index that left its vectors in their file: it reranks from them."""
        purpose, built = storage.load(Path(folder), None if xb is None else np.asanyarray(xb))
        index = cls(**vars(purpose), threads=threads, kernel=kernel)
        index._adopt(built)
        return index

    def _adopt(self, built: building.Built) -> None:
        room = self._purpose.working_bytes
        self._state = built, PlanRunner(built.codes, built.originals, self._kernel, 1, room)
        self._last_plan = None  # it would keep the former arrays alive

    def _ready(self) -> tuple[building.Built, PlanRunner]:
        if not self._state:
            raise InputError("The index is empty: add vectors first.")
        return self._state

    def _search(self, queries: Vectors, k: int, effort: float | None, first: int) -> SearchResult:
        built, runner = self._ready()
        if not _needs_no_copy(queries):
            with np.errstate(over="ignore"):  # the engine refuses the infinities that result
                queries = queries.astype(np.float32, order="C")
        # A single query takes less time than working out its plan.
        key, last = (_checked_k(k), effort, runner), self._last_plan
        if not last or last[0] != key:
            last = self._last_plan = key, self._plan(built, runner, key[0], effort)
        runner.threads = self._threads
        try:
            return runner.search_fully(queries, k, last[1])
        except ValueError:
            require_finite(queries, "queries", range(first, first + len(queries)))
            raise

    def _plan(
        self, built: building.Built, runner: PlanRunner, k: int, effort: float | None
    ) -> Plan:
        if effort is not None and not effort > 0:
            raise InputError(f"effort must be a positive number, not {effort}.")
        if effort is None:
            # Real queries tend to be harder than held-out base vectors, and so is another k.
            effort = self.effort_for(1 - (1 - self._purpose.recall) / 2)
            effort *= max(k / built.ladder.k, built.ladder.k / k) ** 0.4
            plan = replace(built.ladder.plan(effort, k), exact=True)
        else:
            plan = built.ladder.plan(float(effort), k)
        return runner.fitted(replace(plan, exact=True) if math.isinf(effort) else plan)

    def _matrix(self, values: ArrayLike, what: str) -> Vectors:
        rows = np.asanyarray(values)
        if rows.ndim != 2 or rows.shape[1] != self.dim:
            raise InputError(f"The {what} have shape {rows.shape}, expected (rows, {self.dim}).")
        if rows.dtype.kind not in "biuf":
            raise InputError(f"The {what} are of type {rows.dtype}, expected real numbers.")
        return rows if isinstance(rows, np.memmap) else np.asarray(rows)


def _checked_k(k: int) -> int:
    if not 1 <= operator.index(k) <= MAX_K:
        raise InputError(f"k must be from 1 to {MAX_K:,}, not {k}.")
    return operator.index(k)


def _needs_no_copy(queries: Vectors) -> bool:
    return queries.dtype == np.float32 and queries.flags.c_contiguous


def _available_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
