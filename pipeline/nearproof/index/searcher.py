"""Answers a user's queries on one state of an index."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InputError
from nearproof.index import efforts, ranges
from nearproof.index.arrays import Floats, Longs, Vectors
from nearproof.index.built import Built, nbytes
from nearproof.index.config import IndexConfig
from nearproof.index.filtering import Filter, FilteredSearcher
from nearproof.index.frame import SMALLEST_PRODUCT
from nearproof.index.inputs import require_finite
from nearproof.index.lazy import cached_property
from nearproof.index.remeasuring import as_searched
from nearproof.index.runner import PlanRunner, SearchResult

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


class IndexSearcher:
    """Each change makes a new one, which does nothing until it is searched."""

    def __init__(self, built: Built, config: IndexConfig, kernel: str) -> None:
        self.built, self._config, self._kernel = built, config, kernel
        self._last_choice: tuple[object, efforts.Choice] | None = None

    @cached_property
    def runner(self) -> PlanRunner:
        built = self.built
        return PlanRunner(built.codes, built.originals, self._kernel, 1, self._config.working_bytes)

    @cached_property
    def _most_threads(self) -> int:
        return self._config.most_search_threads(nbytes(self.built), self.runner.lists)

    @cached_property
    def _filtered(self) -> FilteredSearcher:
        return FilteredSearcher(as_searched(self.built), self.runner, self._config, self._kernel)

    def search(
        self,
        queries: Vectors,
        k: int,
        effort: float | None,
        threads: int,
        only: Filter | None = None,
    ) -> tuple[Floats, NDArray[np.int64], str | None]:
        """The distances, the ids, and what the user has to be warned of."""
        if len(queries) <= _MOST_QUERIES_CONVERTED or self._needs_no_copy(queries):
            found, warning = self._search_batch(queries, k, effort, threads, only)
            return found.distances, self.built.ids_of(found.ids), warning
        shape = len(queries), k
        distances, ids, warning = np.empty(shape, np.float32), np.empty(shape, np.int64), None
        for first in range(0, len(queries), _MOST_QUERIES_CONVERTED):
            part = slice(first, first + _MOST_QUERIES_CONVERTED)
            own = only and only.of_queries(np.arange(*part.indices(len(queries))))
            found, of_part = self._search_batch(queries[part], k, effort, threads, own, first)
            distances[part], ids[part] = found.distances, self.built.ids_of(found.ids)
            warning = warning or of_part
        return distances, ids, warning

    def range_search(
        self,
        queries: Vectors,
        radius: float,
        effort: float | None,
        threads: int,
        only: Filter | None,
    ) -> tuple[tuple[Longs, Floats, Longs], str | None]:
        """The limits, distances and ids, and what the user has to be warned of."""
        warnings: list[str | None] = []

        def search(numbers: Longs, k: int) -> tuple[Floats, Longs]:
            own = replace((only or Filter()).of_queries(numbers), is_for_range=True)
            # The first round takes the queries in order, so an error names the right one.
            found, warning = self._search_batch(
                queries[numbers], k, effort, threads, own, numbers[0]
            )
            warnings.append(warning)
            return found.distances, self.built.ids_of(found.ids)

        first_k, config = 2 * self._config.k, self._config
        sizes = len(queries), self.built.codes.rows, first_k, config.working_bytes // 2, config.dim
        return ranges.within(radius, search, *sizes), next(filter(None, warnings), None)

    def profile(self, queries: Vectors, k: int, effort: float | None, threads: int) -> Profile:
        work, codes = self._search_batch(queries, k, effort, threads)[0].work, self.built.codes
        products = work.scanned * (codes.lists.dim if work.visits else codes.dim)
        return Profile(
            work.visits, work.scanned, products, work.scan_s, work.shortlisted, work.measured
        )

    def _search_batch(
        self,
        given: Vectors,
        k: int,
        effort: float | None,
        threads: int,
        only: Filter | None = None,
        first: int = 0,
    ) -> tuple[SearchResult, str | None]:
        built, runner, metric = self.built, self.runner, self._config.metric
        queries, numbers = given, range(first, first + len(given))
        if not self._needs_no_copy(given):
            queries = built.frame.queries(given, metric, numbers)
        # A single query takes less time than working out its plan.
        last = self._last_choice
        if not last or last[0] != (k, effort):
            choice = efforts.choose(as_searched(built), runner, self._config, k, effort)
            last = self._last_choice = (k, effort), choice
        runner.threads = min(threads, self._most_threads)
        try:
            if only:
                # A query that matches no row never reaches the engine, which refuses the others.
                require_finite(queries, "queries", numbers)
                found, warning = self._filtered.search(queries, k, effort, only)
            else:
                found, warning = efforts.search(
                    runner, queries, k, last[1], built.curve.centroid_distances
                )
        except ValueError:
            require_finite(queries, "queries", numbers)
            raise
        shortest = found.work.shortest
        if metric == "ip" and shortest * built.codes.projection.radius < SMALLEST_PRODUCT:
            raise InputError(
                f"A query has the length {shortest:.3g}, so its dot products are too small for "
                "float32. Multiply it by a large number, which keeps its neighbours."
            )
        if built.frame.moves:
            found.distances = built.frame.distances(found.distances, given, metric)
        return found, warning

    def _needs_no_copy(self, queries: Vectors) -> bool:
        is_native = queries.dtype == np.float32 and queries.flags.c_contiguous
        return is_native and not self.built.frame.moves
