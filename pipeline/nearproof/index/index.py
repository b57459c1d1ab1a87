"""The public face of the engine."""

import operator
import os
import threading
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearproof.errors import InputError
from nearproof.index import efforts, reframing, storage, tuning
from nearproof.index.arrays import Floats, Vectors
from nearproof.index.built import Built, nbytes
from nearproof.index.cpus import usable_cpus
from nearproof.index.frame import SMALLEST_PRODUCT, Frame
from nearproof.index.graph import Graph, GraphMaker
from nearproof.index.kernels import choose_kernel
from nearproof.index.layout import MAX_K, MAX_ROWS, MAX_THREADS, OriginalsWish, Purpose
from nearproof.index.originals import MappedVectors
from nearproof.index.projection import Metric, require_finite
from nearproof.index.searcher import PlanRunner, SearchResult
from nearproof.index.workers import start_workers
from nearproof.progress import Progress, silent

_MOST_QUERIES_CONVERTED = 10_000
_FEWEST_SAMPLE_QUERIES = 20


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

    `metric` is "l2", "cosine", or "ip" for the dot product. `memory_bytes` bounds what the index
    itself takes, to build and to search. `threads` defaults to the CPUs that the process may use.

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
        self._state: tuple[Built, PlanRunner] | None = None
        self._last_choice: tuple[object, efforts.Choice] | None = None
        self._writing = threading.Lock()
        # What was left to the default is chosen again where a pickle is opened.
        self._as_given: dict[str, object] = {"kernel": kernel, "threads": threads}
        self._most_search_threads = 1
        if threads is None:
            self._threads = usable_cpus()
        else:
            self.threads = threads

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
        return nbytes(self._state[0]) if self._state else 0

    @property
    def threads(self) -> int:
        return self._threads

    @threads.setter
    def threads(self, threads: int) -> None:
        if not 1 <= operator.index(threads) <= MAX_THREADS:
            raise InputError(f"threads must be from 1 to {MAX_THREADS}, not {threads}.")
        self._threads = operator.index(threads)
        self._as_given = self._as_given | {"threads": self._threads}

    def add(self, xb: ArrayLike) -> None:
        """Index the rows of `xb`, shape (rows, dim). Their ids go on from `len(self)`.

        A read-only `np.memmap` is streamed, so it may be larger than RAM. After an error the
        index is as it was. If later rows are unlike the first, the index trains again, or gives a
        `RecallWarning` where it cannot.

        To tune itself, an index without originals reads `xb` in place if it is contiguous floats,
        int8 or uint8, or a memory map of such rows. Any other `xb`, and one that is tiny or far
        from 0, is copied for that time, on top of `memory_bytes`.
        """
        rows = self._matrix(xb, "vectors")
        if not len(rows):
            return
        with self._writing, start_workers(self._kernel, self._threads, self._progress) as workers:
            if len(self) + len(rows) > MAX_ROWS:
                raise InputError(f"An index holds at most {MAX_ROWS:,} vectors.")
            if self._state:
                built, warning = reframing.extend(self._state[0], rows, self._purpose, workers)
                _warn(warning)
            else:
                built = reframing.build(rows, self._purpose, workers)
            self._adopt(built)

    def tune(self, sample_queries: ArrayLike) -> None:
        """Fit the efforts to queries like these, shape (queries, dim). A few hundred are enough.

        `effort_for` and the default effort then hold for such queries, however unlike the indexed
        vectors they are. The index keeps the sample, and tunes on it whenever it trains again.
        """
        queries = self._matrix(sample_queries, "sample queries")
        if len(queries) < _FEWEST_SAMPLE_QUERIES:
            raise InputError(
                f"tune needs at least {_FEWEST_SAMPLE_QUERIES} sample queries, and got "
                f"{len(queries)}. A few hundred are best."
            )
        count = min(len(queries), tuning.query_count(self._purpose.k))
        rng = np.random.default_rng(self._purpose.seed)
        numbers = np.sort(rng.choice(len(queries), count, replace=False))
        with self._writing, start_workers(self._kernel, self._threads, self._progress) as workers:
            built = self._ready()[0]
            moved = built.frame.queries(queries[numbers], self.metric, numbers)
            sample = require_finite(moved, "sample queries", numbers)
            self._adopt(tuning.tuned(built, sample, self._purpose, workers))

    def search(
        self, xq: ArrayLike, k: int, effort: float | None = None
    ) -> tuple[Floats, NDArray[np.int64]]:
        """The distances and ids of each query's k nearest, both of shape (queries, k).

        For a single query of shape (dim,), both have shape (k,).

        Distances are L2, not squared, 1 - dot or 1 - cosine. They ascend, and ties go to the lower
        id. If k exceeds `len(self)`, the rest is id -1 at infinity.

        `effort` is about the number of lists visited. The default aims at the index's `recall`
        with room to spare, and infinity is exact search. Both measure their distances on the
        originals, if the index has them. Any other search may return estimates from the codes.
        A search that can tell that it will miss its recall gives a `RecallWarning`.
        """
        given = np.asanyarray(xq)
        queries = self._matrix(given[None] if given.shape == (self.dim,) else given, "queries")
        if len(queries) <= _MOST_QUERIES_CONVERTED or _needs_no_copy(queries, self._ready()[0]):
            found, warning = self._search(queries, k, effort, 0)
            _warn(warning)
            if given.ndim == 1:
                return found.distances[0], found.ids[0]
            return found.distances, found.ids
        shape = len(queries), _checked_k(k)
        distances, ids = np.empty(shape, np.float32), np.empty(shape, np.int64)
        for first in range(0, len(queries), _MOST_QUERIES_CONVERTED):
            part = slice(first, first + _MOST_QUERIES_CONVERTED)
            found, warning = self._search(queries[part], k, effort, first)
            _warn(warning)
            distances[part], ids[part] = found.distances, found.ids
        return distances, ids

    def knn_graph(self, k: int, recall: float | None = None, *, exact: bool = True) -> Graph:
        """The distances and ids of each row's k nearest other rows, both of shape (rows, k).

        `recall` defaults to the index's, and 1 finds all. Unless `exact`, the distances may be
        estimates. Where the graph is all that you want, the function `knn_graph` spares the `add`.
        """
        built, purpose = self._ready()[0], self._purpose
        if not built.originals:
            raise InputError(
                "knn_graph needs the original vectors, and this index has none. Pass them to "
                "nearproof.index.knn_graph, or see originals and memory_bytes."
            )
        rows = built.originals.rows[: built.codes.rows]
        recall = purpose.recall if recall is None else recall
        return self._graph(rows, built.frame, k, recall, exact, built)

    def effort_for(self, recall: float) -> float:
        """The effort that reaches `recall` at the index's `k`.

        It was measured on the sample that `tune` got, or else on held-out base vectors.
        """
        if not 0 <= recall <= 1:
            raise InputError(f"recall must be from 0 to 1, not {recall}.")
        effort, warning = efforts.effort_for(self._ready()[0], self._purpose, recall)
        _warn(warning)
        return effort

    def profile(self, xq: ArrayLike, k: int, effort: float | None = None) -> Profile:
        """Search, and return what that took in place of the answers."""
        work = self._search(self._matrix(xq, "queries"), k, effort, 0)[0].work
        products = work.scanned * (self._ready()[0].codes.lists.dim if work.visits else self.dim)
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
        without_file: bool = False,
    ) -> Self:
        """An index that left its vectors in their file finds them there again, or refuses.

        Give them as `xb` if they have moved. `without_file` makes it search on its codes alone.
        """
        given = None if xb is None else np.asanyarray(xb)
        purpose, built = storage.load(Path(folder), given, without_file)
        index = cls(**vars(purpose), threads=threads, kernel=kernel)
        index._adopt(built)
        return index

    def __copy__(self) -> Self:
        """An index of its own: adding to either, or tuning it, leaves the other as it is."""
        twin = type(self).__new__(type(self))
        with self._writing:
            vars(twin).update(vars(self), _writing=threading.Lock())
            if self._state:
                twin._adopt(self._state[0].copy())
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        """The saved format, so that later releases open a pickle too. `progress` is left out."""
        with self._writing:
            built = self._state[0] if self._state else None
            return {
                "settings": vars(self._purpose) | self._as_given,
                "saved": built and storage.to_bytes(self._purpose, built),
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Index.__init__(self, **state["settings"])
        if state["saved"]:
            self._adopt(storage.from_bytes(state["saved"], state.get("file")))

    def _graph(
        self, rows: Vectors, frame: Frame, k: int, recall: float, exact: bool, built: Built | None
    ) -> Graph:
        """`rows` lie in the frame."""
        if not 0 < recall <= 1:
            raise InputError(f"recall must be above 0 and at most 1, not {recall}.")
        purpose = replace(self._purpose, k=_checked_k(k), recall=min(recall, 0.9999))
        queries = frame.asking_rows(rows, self.metric)
        with start_workers(self._kernel, self._threads, self._progress) as workers:
            maker = GraphMaker(rows, purpose, workers, built, queries)
            distances, ids = maker.graph(recall, workers, exact)
        asked = rows if queries is None else queries
        return frame.distances(distances, asked, self.metric, frame.scale), ids

    def _adopt(self, built: Built) -> None:
        if isinstance(built.originals, MappedVectors):
            _ = built.originals.file  # a later save describes the file as it was indexed
        room, lists = self._purpose.working_bytes, len(built.codes.lists.sizes)
        self._most_search_threads = self._purpose.most_search_threads(nbytes(built), lists)
        self._state = (
            built,
            PlanRunner(built.searched_codes, built.originals, self._kernel, 1, room),
        )
        self._last_choice = None  # it would keep the former arrays alive

    def _ready(self) -> tuple[Built, PlanRunner]:
        if not self._state:
            raise InputError("The index is empty: add vectors first.")
        return self._state

    def _search(
        self, queries: Vectors, k: int, effort: float | None, first: int
    ) -> tuple[SearchResult, str | None]:
        built, runner = self._ready()
        given = queries
        if not _needs_no_copy(given, built):
            queries = built.frame.queries(given, self.metric, range(first, first + len(given)))
        # A single query takes less time than working out its plan.
        k, last = _checked_k(k), self._last_choice
        if not last or last[0] != (k, effort, runner):
            choice = efforts.choose(built, runner, self._purpose, k, effort)
            last = self._last_choice = (k, effort, runner), choice
        runner.threads = min(self._threads, self._most_search_threads)
        try:
            found, warning = efforts.search(runner, queries, k, last[1], built.ladder.remoteness)
        except ValueError:
            require_finite(queries, "queries", range(first, first + len(given)))
            raise
        if self._purpose.metric == "ip":
            _require_products(found.work.shortest, built.codes.projection.radius)
        if built.frame.moves:
            found.distances = built.frame.distances(found.distances, given, self.metric)
        return found, warning

    def _matrix(self, values: ArrayLike, what: str) -> Vectors:
        rows = np.asanyarray(values)
        if rows.ndim != 2 or rows.shape[1] != self.dim:
            raise InputError(f"The {what} have shape {rows.shape}, expected (rows, {self.dim}).")
        if rows.dtype.kind not in "biuf":
            raise InputError(f"The {what} are of type {rows.dtype}, expected real numbers.")
        return rows if isinstance(rows, np.memmap) else np.asarray(rows)


def knn_graph(
    xb: ArrayLike,
    k: int,
    metric: Metric = "l2",
    *,
    recall: float = 0.95,
    exact: bool = True,
    memory_bytes: int | None = None,
    threads: int | None = None,
    seed: int = 0,
    kernel: str | None = None,
    progress: Progress = silent,
) -> Graph:
    """`Index.knn_graph` for the rows of `xb`, without the build that searches need."""
    rows = np.asanyarray(xb)
    if rows.ndim != 2:
        raise InputError(f"The vectors have shape {rows.shape}, expected (rows, dim).")
    index = Index(
        rows.shape[1], metric, memory_bytes, threads, seed=seed, kernel=kernel, progress=progress
    )
    rows = index._matrix(rows, "vectors")
    frame = Frame.fitted_to(rows, metric) if len(rows) else Frame()
    return index._graph(frame.rows(rows, metric), frame, k, recall, exact, None)


def _warn(warning: str | None) -> None:
    """In the name of whoever called the calling method."""
    if warning:
        warnings.warn(warning, efforts.RecallWarning, stacklevel=3)


def _checked_k(k: int) -> int:
    if not 1 <= operator.index(k) <= MAX_K:
        raise InputError(f"k must be from 1 to {MAX_K:,}, not {k}.")
    return operator.index(k)


def _require_products(query_length: float, row_length: float) -> None:
    if query_length * row_length < SMALLEST_PRODUCT:
        raise InputError(
            f"A query has the length {query_length:.3g}, so its dot products are too small for "
            "float32. Multiply it by a large number, which keeps its neighbours."
        )


def _needs_no_copy(queries: Vectors, built: Built) -> bool:
    return queries.dtype == np.float32 and queries.flags.c_contiguous and not built.frame.moves
