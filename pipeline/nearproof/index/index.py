"""The public face of the engine."""

import os
import warnings
from collections.abc import Callable, Iterable, Set
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearproof.errors import InputError
from nearproof.index import changes, efforts, storage, tuning, upkeep
from nearproof.index.arrays import Floats, Longs, Vectors
from nearproof.index.budget import beside_a_copy
from nearproof.index.built import Built, Edit, nbytes
from nearproof.index.config import IndexConfig, Metric, OriginalsOption
from nearproof.index.filtering import Allowed, Filter
from nearproof.index.graph import Graph
from nearproof.index.ids import MAX_ID, GivenIds, checked_ids, checked_new_ids
from nearproof.index.inputs import (
    as_array,
    as_matrix,
    checked_k,
    checked_threads,
    one_or_many,
    require_finite,
)
from nearproof.index.kernels import choose_kernel
from nearproof.index.knn import graph_in_frame
from nearproof.index.originals import MappedVectors, Originals
from nearproof.index.searcher import IndexSearcher, Profile
from nearproof.index.tag_lists import GivenTags, TagLists
from nearproof.index.turns import Turns
from nearproof.index.workers import Workers, start_workers
from nearproof.progress import Progress, silent

_FEWEST_SAMPLE_QUERIES = 20
_EMPTY = "The index is empty: add vectors first."


class Index:
    """An approximate nearest-neighbour index that is fastest on large batches of queries.

    `metric` is "l2", "cosine", or "ip" for the dot product. `memory_bytes` bounds what the index
    itself takes, to build and to search. `threads` defaults to the CPUs that the process may use.

    `k` and `recall` say which searches to be fastest at. Any other can be asked for all the same.
    With `originals=False` the index keeps codes only, and never looks at the vectors again. So
    does one whose `memory_bytes` has no room for them, unless they are in a memory-mapped file.
    Such an index learns its codes from the first `add` alone, which should be a fair sample.
    With `originals="auto"` even a small mapped file is not copied, unless `recall` needs it.

    Any number of threads may search at once, each with its own working memory, and beside one
    that adds or removes. A search sees all of such a call or none of it.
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
        self._turns = Turns()
        self._unchecked: storage.Unchecked | None = None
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

    @property
    def ids(self) -> Longs:
        """Of all the vectors, ascending."""
        with self._turns.gate:
            if not self._searcher:
                return np.empty(0, np.int64)
            return np.sort(self._ready().built.ids_of(np.arange(len(self))))

    def __contains__(self, wanted: object) -> bool:
        if not (self._searcher and isinstance(wanted, Integral) and 0 <= int(wanted) <= MAX_ID):
            return False
        with self._turns.gate:
            return bool(self._ready().built.rows_of(np.array([wanted], np.int64))[0] >= 0)

    def add(
        self, xb: ArrayLike, ids: GivenIds | None = None, tags: GivenTags | None = None
    ) -> None:
        """Index the rows of `xb`, shape (rows, dim), or one vector of shape (dim,).

        `ids` are distinct integers from 0 to 2**63 - 1, and one that is there gets the new vector.
        By default they go on from the highest id that the index has ever had.

        `tags` has the integers by which `search` can ask for each row: a list for each, or the
        columns that are not zero in a SciPy sparse matrix. A row that is replaced loses its own.

        A read-only `np.memmap` is streamed, so it may be larger than RAM. A call that is refused
        leaves the index as it was, and one that is interrupted has added all its rows or none.
        If later rows are unlike the first, the index adapts, or gives a `RecallWarning`.

        To tune itself, an index without originals reads `xb` in place if it is contiguous floats,
        int8 or uint8, or a memory map of such rows. Any other `xb`, and one that is tiny or far
        from 0, is copied for that time, on top of `memory_bytes`.
        """
        rows, is_single = one_or_many(xb, self.dim, "vectors")
        own = None if ids is None else checked_new_ids(ids, len(rows))
        lists = _checked_tags(tags, rows, "vectors", is_single)
        if not len(rows):
            return
        with self._turns.writing:
            workers = Workers(self._kernel, self._threads, self._progress)
            if self._searcher:
                self._make(changes.add(self._whole(), rows, own, lists, self._config, workers))
            else:
                self._make(changes.first_add(rows, own, lists, self._config, workers))
            self._keep_up()

    def remove(self, ids: GivenIds) -> None:
        """Remove the vectors with these ids, or with this one. If any is not there, none is."""
        if not len(gone := checked_ids(list(ids) if isinstance(ids, Set) else ids)):
            return
        with self._turns.writing:
            workers = Workers(self._kernel, self._threads, self._progress)
            self._make(changes.remove(self._whole(), gone, self._config, workers))
            self._keep_up()

    def vectors(self, ids: GivenIds) -> Vectors:
        """The vectors as they were added, shape (ids, dim), or (dim,) for one id.

        They are float32 if that holds all the index's vectors, and otherwise float64, or
        longdouble for integers that have more digits than that.
        """
        wanted = checked_ids(ids)
        with self._turns.gate:
            built = self._ready().built
            held = _originals(built, "vectors").take(changes.known_rows(built, wanted))
        rows = np.asarray(built.frame.restore(held))
        if built.frame.origin is not None and (built.frame.move(rows) != held).any():
            rows = held.astype(np.longdouble) / built.frame.scale + built.frame.origin
        rows = rows.astype(np.promote_types(rows.dtype, np.float32), copy=False)
        return rows[0] if isinstance(ids, Integral) or getattr(ids, "ndim", 1) == 0 else rows

    def tune(self, sample_queries: ArrayLike) -> None:
        """Fit the efforts to queries like these, shape (queries, dim). A few hundred are enough.

        `effort_for` and the default effort then hold for such queries, however unlike the indexed
        vectors they are. The index keeps the sample, and tunes on it again as it changes.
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
        with self._turns.writing, self._workers() as workers:
            if not len(self):
                raise InputError(_EMPTY)
            built = self._ready().built
            moved = built.frame.queries(queries[numbers], self.metric, numbers)
            sample = require_finite(moved, "sample queries", numbers)
            wear = built.wear and built.wear._replace(tuned_rows=built.codes.rows)
            self._adopt(replace(tuning.tuned(built, sample, self._config, workers), wear=wear))

    def search(
        self,
        xq: ArrayLike,
        k: int,
        effort: float | None = None,
        *,
        tags: GivenTags | None = None,
        allowed: Allowed | None = None,
    ) -> tuple[Floats, NDArray[np.int64]]:
        """The distances and ids of each query's k nearest, both of shape (queries, k).

        For a single query of shape (dim,), both have shape (k,).

        Distances are L2, not squared, 1 - dot or 1 - cosine. They ascend, and ties go to the lower
        id. If k exceeds `len(self)`, the rest is id -1 at infinity.

        `effort` is about the number of lists visited. The default aims at the index's `recall`
        with room to spare, and infinity is exact search. Both measure their distances on the
        originals, if the index has them. Any other search may return estimates from the codes.
        A search that can tell that it will miss its recall gives a `RecallWarning`.

        A query with `tags`, which are given as for `add`, finds only rows that have all of them.
        `allowed` limits all the queries to these ids. There are gaps only if fewer than k match.
        """
        queries, is_single = one_or_many(xq, self.dim, "queries")
        lists = None if tags is None else _checked_tags(tags, queries, "queries", is_single)
        k = checked_k(k)
        with self._turns.gate:
            searcher = self._ready()
            only = Filter.of(searcher.built, lists, allowed)
            distances, ids, warning = searcher.search(queries, k, effort, self._threads, only)
        _warn(warning)
        return (distances[0], ids[0]) if is_single else (distances, ids)

    def range_search(
        self,
        xq: ArrayLike,
        radius: float,
        effort: float | None = None,
        *,
        tags: GivenTags | None = None,
        allowed: Allowed | None = None,
    ) -> tuple[Longs, Floats, Longs]:
        """The limits, distances and ids of the rows that are nearer than `radius` to each query.

        As in faiss, query i has `ids[limits[i] : limits[i + 1]]`. Unlike there, they are sorted,
        and `radius` is a distance as `search` returns it. The other arguments are as for `search`,
        but an index with originals measures the distances on them at every effort.
        """
        queries, is_single = one_or_many(xq, self.dim, "queries")
        lists = _checked_tags(tags, queries, "queries", is_single)
        with self._turns.gate:
            searcher = self._ready()
            only = Filter.of(searcher.built, lists, allowed)
            found, warning = searcher.range_search(queries, radius, effort, self._threads, only)
        _warn(warning)
        return found

    def knn_graph(self, k: int, recall: float | None = None, *, exact: bool = True) -> Graph:
        """The distances and ids of each row's k nearest other rows, both of shape (rows, k).

        The rows are in the order of `self.ids`.
        `recall` defaults to the index's, and 1 finds all. Unless `exact`, the distances may be
        estimates. Where the graph is all that you want, the function `knn_graph` spares the `add`.
        """
        config = self._config
        recall = config.recall if recall is None else recall
        with self._turns.writing, self._workers() as workers:
            built = self._ready().built
            originals, count = _originals(built, "knn_graph"), built.codes.rows
            if not count:
                raise InputError(_EMPTY)
            ids = built.ids_of(np.arange(count))
            if (np.diff(ids) > 0).all():
                rows, index = originals.take(slice(count)), built
            else:  # in the order of their ids, the rows' ties go the right way
                config = beside_a_copy(built, config)
                rows, index, ids = originals.take(np.argsort(ids)), None, np.sort(ids)
            distances, found = graph_in_frame(
                rows, built.frame, config, k, recall, exact, workers, index
            )
        return distances, found if built.codes.ids.own is None else ids[found]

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
        queries = as_matrix(xq, self.dim, "queries")
        with self._turns.gate:
            return self._ready().profile(queries, checked_k(k), effort, self._threads)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the index into `folder`. One that is there is replaced only by a whole one."""
        with self._turns.writing:
            storage.save(Path(folder), self._config, self._whole())

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        xb: ArrayLike | None = None,
        *,
        threads: int | None = None,
        kernel: str | None = None,
        without_file: bool = False,
        mmap: bool = False,
    ) -> Self:
        """An index that left its vectors in their file finds them there again, or refuses.

        Give them as `xb` if they have moved. `without_file` makes it search on its codes alone.

        `mmap` maps the index in place of reading it. Processes then share its pages, and a change
        copies those that it touches. All that could crash a search is checked at the first use,
        and the checksums of the codes and vectors before the first change, copy or save.
        """
        given = None if xb is None else as_array(xb, "vectors")
        config, built, unchecked = storage.load(Path(folder), given, without_file, mmap)
        index = cls(**vars(config), threads=threads, kernel=kernel)
        index._adopt(built)
        index._unchecked = unchecked
        return index

    def __copy__(self) -> Self:
        """An index of its own: changing either leaves the other as it is."""
        twin = type(self).__new__(type(self))
        with self._turns.writing:
            built = self._searcher and self._whole().copy()
            vars(twin).update(vars(self), _turns=Turns())
            if built:
                twin._adopt(built)
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        """The saved format, so that later releases open a pickle too. `progress` is left out."""
        with self._turns.writing:
            built = self._searcher and self._whole()
            return {
                "settings": vars(self._config) | self._as_given,
                "saved": built and storage.to_bytes(self._config, built),
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Index.__init__(self, **state["settings"])
        if state["saved"]:
            self._adopt(storage.from_bytes(state["saved"], state.get("file")))

    def _make(self, edit: Edit) -> None:
        _warn(edit.warning, calls=2)
        self._adopt(edit.built, edit.steps)

    def _keep_up(self) -> None:
        if upkeep.is_due(self._whole()):
            with self._workers() as workers:
                workers = workers.within(self._config.kept_thread_bytes)
                while upkeep.is_due(self._whole()):
                    self._make(upkeep.next_edit(self._whole(), self._config, workers))

    def _adopt(self, built: Built, steps: Iterable[Callable[[], object]] = ()) -> None:
        if isinstance(built.originals, MappedVectors):
            _ = built.originals.file  # a later save describes the file as it was indexed
        searcher = IndexSearcher(built, self._config, self._kernel)
        # Freeing the former state may run Python code, which has to wait until the gate is open.
        _former = self._searcher
        self._turns.gate.exclusively([*steps, partial(setattr, self, "_searcher", searcher)])

    def _ready(self) -> IndexSearcher:
        if not self._searcher:
            raise InputError(_EMPTY)
        if unchecked := self._unchecked:
            unchecked.require_safe()
        return self._searcher

    def _whole(self) -> Built:
        """Damage that a mapped file still hides must not get new checksums."""
        built = self._ready().built
        if self._unchecked:
            self._unchecked.require_intact()
            self._unchecked = None
        return built

    def _workers(self) -> AbstractContextManager[Workers]:
        return start_workers(self._kernel, self._threads, self._progress)


def _checked_tags(
    tags: GivenTags | None, owners: Vectors, what: str, is_single: bool
) -> TagLists | None:
    """None if there are none."""
    lists = None if tags is None else TagLists.checked(tags, len(owners), what, is_single)
    return lists if lists and len(lists.names) else None


def _originals(built: Built, method: str) -> Originals:
    if not built.originals:
        other = "Pass them to nearproof.index.knn_graph, or see" if method == "knn_graph" else "See"
        raise InputError(
            f"{method} needs the original vectors, and this index has none. {other} originals and "
            "memory_bytes."
        )
    return built.originals


def _warn(warning: str | None, calls: int = 1) -> None:
    """In the name of the user's code, which is so many `calls` above the caller."""
    if warning:
        warnings.warn(warning, efforts.RecallWarning, stacklevel=2 + calls)
