"""The public face of the engine."""

import os
import threading
import warnings
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearproof.errors import InputError
from nearproof.index import efforts, reframing, storage, tuning
from nearproof.index.arrays import Floats
from nearproof.index.built import Built, nbytes
from nearproof.index.config import IndexConfig, Metric, OriginalsOption
from nearproof.index.graph import Graph
from nearproof.index.inputs import as_array, as_matrix, checked_threads, require_finite
from nearproof.index.kernels import choose_kernel
from nearproof.index.knn import graph_in_frame
from nearproof.index.layout import MAX_ROWS
from nearproof.index.originals import MappedVectors
from nearproof.index.searcher import IndexSearcher, Profile
from nearproof.index.workers import Workers, start_workers
from nearproof.progress import Progress, silent

_FEWEST_SAMPLE_QUERIES = 20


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
        originals: OriginalsOption = True,
        seed: int = 0,
        kernel: str | None = None,
        progress: Progress = silent,
    ) -> None:
        self._config = IndexConfig.checked(dim, metric, k, recall, memory_bytes, originals, seed)
        self._kernel = choose_kernel(kernel)
        self._progress = progress
        self._searcher: IndexSearcher | None = None
        self._writing = threading.Lock()
        # What was left to the default is chosen again where a pickle is opened.
        self._as_given: dict[str, object] = {"kernel": kernel, "threads": threads}
        self._threads = checked_threads(threads)

    def __len__(self) -> int:
        return self._searcher.built.codes.rows if self._searcher else 0

    @property
    def dim(self) -> int:
        return self._config.dim

    @property
    def metric(self) -> Metric:
        return self._config.metric

    @property
    def kernel(self) -> str:
        """The instruction set in use."""
        return self._kernel

    @property
    def nbytes(self) -> int:
        """The memory that the index holds between searches, their working memory aside."""
        return nbytes(self._searcher.built) if self._searcher else 0

    @property
    def threads(self) -> int:
        return self._threads

    @threads.setter
    def threads(self, threads: int) -> None:
        self._threads = checked_threads(threads)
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
        rows = as_matrix(xb, self.dim, "vectors")
        if not len(rows):
            return
        with self._writing, self._workers() as workers:
            if len(self) + len(rows) > MAX_ROWS:
                raise InputError(f"An index holds at most {MAX_ROWS:,} vectors.")
            if self._searcher:
                built, warning = reframing.extend(self._searcher.built, rows, self._config, workers)
                _warn(warning)
            else:
                built = reframing.build(rows, self._config, workers)
            self._adopt(built)

    def tune(self, sample_queries: ArrayLike) -> None:
        """Fit the efforts to queries like these, shape (queries, dim). A few hundred are enough.

        `effort_for` and the default effort then hold for such queries, however unlike the indexed
        vectors they are. The index keeps the sample, and tunes on it whenever it trains again.
        """
        queries = as_matrix(sample_queries, self.dim, "sample queries")
        if len(queries) < _FEWEST_SAMPLE_QUERIES:
            raise InputError(
                f"tune needs at least {_FEWEST_SAMPLE_QUERIES} sample queries, and got "
                f"{len(queries)}. A few hundred are best."
            )
        count = min(len(queries), tuning.query_count(self._config.k))
        rng = np.random.default_rng(self._config.seed)
        numbers = np.sort(rng.choice(len(queries), count, replace=False))
        with self._writing, self._workers() as workers:
            built = self._ready().built
            moved = built.frame.queries(queries[numbers], self.metric, numbers)
            sample = require_finite(moved, "sample queries", numbers)
            self._adopt(tuning.tuned(built, sample, self._config, workers))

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
        given = as_array(xq, "queries")
        queries = as_matrix(
            given[None] if given.shape == (self.dim,) else given, self.dim, "queries"
        )
        distances, ids, warning = self._ready().search(queries, k, effort, self._threads)
        _warn(warning)
        return (distances[0], ids[0]) if given.ndim == 1 else (distances, ids)

    def knn_graph(self, k: int, recall: float | None = None, *, exact: bool = True) -> Graph:
        """The distances and ids of each row's k nearest other rows, both of shape (rows, k).

        `recall` defaults to the index's, and 1 finds all. Unless `exact`, the distances may be
        estimates. Where the graph is all that you want, the function `knn_graph` spares the `add`.
        """
        built, config = self._ready().built, self._config
        if not built.originals:
            raise InputError(
                "knn_graph needs the original vectors, and this index has none. Pass them to "
                "nearproof.index.knn_graph, or see originals and memory_bytes."
            )
        rows = built.originals.rows[: built.codes.rows]
        recall = config.recall if recall is None else recall
        with self._workers() as workers:
            return graph_in_frame(rows, built.frame, config, k, recall, exact, workers, built)

    def effort_for(self, recall: float) -> float:
        """The effort that reaches `recall` at the index's `k`.

        It was measured on the sample that `tune` got, or else on held-out base vectors.
        """
        if not 0 <= recall <= 1:
            raise InputError(f"recall must be from 0 to 1, not {recall}.")
        effort, warning = efforts.effort_for(self._ready().built, self._config, recall)
        _warn(warning)
        return effort

    def profile(self, xq: ArrayLike, k: int, effort: float | None = None) -> Profile:
        """Search, and return what that took in place of the answers."""
        return self._ready().profile(as_matrix(xq, self.dim, "queries"), k, effort, self._threads)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the index into `folder`. One that is there is replaced only by a whole one."""
        with self._writing:
            storage.save(Path(folder), self._config, self._ready().built)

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
        given = None if xb is None else as_array(xb, "vectors")
        config, built = storage.load(Path(folder), given, without_file)
        index = cls(**vars(config), threads=threads, kernel=kernel)
        index._adopt(built)
        return index

    def __copy__(self) -> Self:
        """An index of its own: adding to either, or tuning it, leaves the other as it is."""
        twin = type(self).__new__(type(self))
        with self._writing:
            vars(twin).update(vars(self), _writing=threading.Lock())
            if self._searcher:
                twin._adopt(self._searcher.built.copy())
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        """The saved format, so that later releases open a pickle too. `progress` is left out."""
        with self._writing:
            built = self._searcher.built if self._searcher else None
            return {
                "settings": vars(self._config) | self._as_given,
                "saved": built and storage.to_bytes(self._config, built),
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Index.__init__(self, **state["settings"])
        if state["saved"]:
            self._adopt(storage.from_bytes(state["saved"], state.get("file")))

    def _adopt(self, built: Built) -> None:
        if isinstance(built.originals, MappedVectors):
            _ = built.originals.file  # a later save describes the file as it was indexed
        self._searcher = IndexSearcher(built, self._config, self._kernel)

    def _ready(self) -> IndexSearcher:
        if not self._searcher:
            raise InputError("The index is empty: add vectors first.")
        return self._searcher

    def _workers(self) -> AbstractContextManager[Workers]:
        return start_workers(self._kernel, self._threads, self._progress)


def _warn(warning: str | None) -> None:
    """In the name of whoever called the calling method."""
    if warning:
        warnings.warn(warning, efforts.RecallWarning, stacklevel=3)
