"""The graph of each row's k nearest other rows.

A join scans each row against its nearest lists, and then hops to its neighbours' neighbours. It
goes on until a sample of the rows, whose true neighbours are known, has the recall. Rows that do
not suit it are searched for in an index.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InputError
from nearproof.index import _native, building, efforts, joined, tuning
from nearproof.index.arrays import Floats, Vectors, is_readable, is_wide, narrowed, round_up
from nearproof.index.built import Built, nbytes
from nearproof.index.config import IndexConfig
from nearproof.index.inputs import require_finite
from nearproof.index.layout import dims_leaving
from nearproof.index.originals import CopiedVectors
from nearproof.index.projection import (
    Projection,
    centre_sample,
    code_axes,
    principal_axes,
    read_sample,
)
from nearproof.index.workers import Workers

Graph = tuple[Floats, NDArray[np.int64]]

_FEWEST_ROWS_TO_JOIN = 4000
_LARGEST_K_TO_JOIN = 200
_STUDIED_ROWS = 4000
_CHECKED_ROWS = 320
_STANDARD_ERRORS = 1.5
_ROOM_FOR_ERRORS = 1.5
_USUAL_SPREAD = 0.4
"""The standard deviation of a row's recall, over the root of the share that is missed."""
_PARTS_OF_A_HOP = 8
"""A whole hop may gain far more recall than is lacking."""
_PRODUCTS_FOR_A_HOP = 1000
"""A row's hop takes about as long as a scan of so many rows."""
_SCAN_BEFORE_A_HOP = 0.8
"""The scan before the first hop leaves the share of misses that is allowed, to this power."""
_LINKS = 0.38
"""At recall 0.8, the first hop goes by this many neighbours times the rows' fourth root."""
_DEEPEST = 1e30
_UNIT_TOLERANCE = 1e-3
"""Rounding to float16 changes the length of a unit vector by less."""
_SHORT = 0.1
"""Between shorter rows, 1 - dot has too few digits left to tell a tie from a miss."""
_HEAD_UNSEEN = 0.3
_SEARCHED_AT_ONCE = 10_000


class GraphMaker:
    """What all graphs of these rows at `config.k` share. It reads `rows` in place.

    `config.recall` is the highest recall to be fast at. `built` is their index, if there is one.
    Under the dot product, `queries` may take the place of the rows as the side that asks.
    """

    def __init__(
        self,
        rows: Vectors,
        config: IndexConfig,
        workers: Workers,
        built: Built | None = None,
        queries: Vectors | None = None,
    ) -> None:
        if config.k >= len(rows):
            raise InputError(
                f"Each of {len(rows):,} rows has only {len(rows) - 1:,} others, "
                f"and k is {config.k:,}."
            )
        if not is_readable(rows):
            with np.errstate(over="ignore"):
                rows = CopiedVectors.of(rows, workers.within(config.working_bytes)).rows
        self._asking = rows if queries is None else queries
        self._rows, self._config, self._built = rows, config, built
        rng = np.random.default_rng([config.seed, 2])
        projection = _study(rows, config, workers, rng)
        self._are_unit = queries is None and abs(projection.radius - 1) < _UNIT_TOLERANCE
        is_blurred = projection.radius < _SHORT or is_wide(self._asking.dtype)
        self._ties_hide_misses = config.metric == "ip" and is_blurred
        raw = rows.view(np.uint8)
        self._source = _native.GraphSource(workers.kernel, projection, raw, rows.dtype.name)
        self._joined, self._checked, self._join_bytes = None, np.empty(0, np.int64), 0
        if len(rows) < _FEWEST_ROWS_TO_JOIN:
            require_finite(rows, "vectors", range(len(rows)))
            return

        route_width = min(round(12 + 30 * math.log10(_strictness(config.recall))), 48)
        needed = len(rows) * (joined.bytes_per_row(config.dim, route_width) + 32 * config.k + 64)
        fits = self._spare_bytes() >= needed
        is_symmetric = queries is None and projection.geometry.is_symmetric
        if fits and config.k <= _LARGEST_K_TO_JOIN and is_symmetric:
            self._join_bytes = needed
            workers = workers.within(self._spare_bytes())
            self._joined = joined.join_rows(
                rows, self._source, projection, config.k, route_width, workers, rng
            )
        else:
            self._index(workers)  # it refuses a bad row before exact search meets one
        workers.progress("Finding the true neighbours of a sample", 0, None)
        # The fewer neighbours may be missed, the more rows it takes to count them.
        count = min(max(_CHECKED_ROWS, round(200 / (1 - config.recall) / config.k)), 2000)
        if self._joined:
            self._checked = self._joined.even_sample(count, rng)
        else:
            self._checked = rng.choice(len(rows), count, replace=False)
        truth = self._truth_by_codes(self._joined, workers) if self._joined else None
        self._truth = truth or self._exact(self._checked, workers)

    def graph(
        self,
        recall: float,
        workers: Workers,
        exact_distances: bool = True,
        standard_errors: float = _STANDARD_ERRORS,
    ) -> Graph:
        """The sample reaches `recall` by `standard_errors`, so that all the rows are likely to."""
        found, workers = None, workers.within(self._spare_bytes())
        if recall >= 1 or not len(self._checked):
            found = self._in_parts(lambda part: self._exact(part, workers), workers)
        elif self._joined:
            found = self._join(self._joined, recall, standard_errors, exact_distances, workers)
        distances, ids = found or self._search(recall, standard_errors, workers)
        if self._are_unit:
            workers.each_block(distances.shape, lambda block: _lift_to_zero(distances[block]))
        return distances, ids

    def _spare_bytes(self) -> float:
        index_bytes = nbytes(self._built) if self._built else 0
        return self._config.spare_bytes(index_bytes + self._join_bytes)

    def _truth_by_codes(self, rows: joined.JoinedRows, workers: Workers) -> Graph | None:
        """The sample's k nearest among the codes' 3k best. None if the codes are too coarse."""
        k, sample = self._config.k, rows.positions[self._checked]
        width = round_up(3 * k + 3, 8)
        estimates, estimated_ids = _empty_graph(len(sample), width)
        distances, ids = _empty_graph(len(sample), width)
        found = estimates, estimated_ids, distances, ids
        self._source.search_codes(rows, sample, workers.threads, *found)
        exact = np.take_along_axis(distances, ids.argsort(1), 1)
        errors = abs(np.take_along_axis(estimates, estimated_ids.argsort(1), 1) - exact)
        largest = errors.max(1, where=exact >= distances[:, k - 1 : k], initial=0)
        # To be missed, a neighbour's estimate would have to be off by as much as this.
        room = estimates[:, -1] - distances[:, k - 1]
        doubtful = ~(room > _ROOM_FOR_ERRORS * largest)
        if doubtful.mean() > (1 - self._config.recall) / 10:
            return None
        return distances[:, :k], ids[:, :k]

    def _join(
        self,
        rows: joined.JoinedRows,
        recall: float,
        standard_errors: float,
        exact_distances: bool,
        workers: Workers,
    ) -> Graph | None:
        """None if it stalls short of the recall, as where the codes are too coarse."""
        k, misses = self._config.k, 1 - recall
        margin = standard_errors * _USUAL_SPREAD * math.sqrt(misses / len(self._checked))
        misses = max(misses - margin, 0)
        # The codes misjudge a few of the nearest, which a pool with room to spare still holds.
        reranks = recall > 0.9
        width = round_up(round((1.5 if reranks else 1) * k) + 1, 8)
        measured = width if reranks else k * exact_distances
        sample, true_ids = rows.positions[self._checked], self._truth[1]
        depths = rows.depths_of(self._checked[:, None], true_ids)

        def depth_finding(share: float, among: Floats) -> float:
            """The depth at which a scan finds this share of the sample's true neighbours."""
            ordered = np.sort(np.append(among, np.inf))
            return float(ordered[min(math.ceil(share * depths.size), among.size)])

        join = _native.Join(self._source, rows, width, workers.threads)
        links = max(8, _LINKS * len(rows.ids) ** 0.25) * math.sqrt(_strictness(recall))
        depth, hops, shortfalls = -math.inf, 0, []
        hop_depth = depth_finding(1 - misses**_SCAN_BEFORE_A_HOP, depths)
        distances, ids = _empty_graph(len(sample), k)

        def shortfall() -> float:
            join.answer(sample, measured or k, distances, ids)
            short = self._shortfall((distances, ids), recall, standard_errors)
            workers.progress("Joining the rows", max(recall - max(short, 0), 0), recall)
            return short

        while (short := shortfall()) > 0:
            shortfalls.append(short)
            if len(shortfalls) > 4 and short > 0.7 * shortfalls[-4]:
                return None
            missed = (true_ids[:, :, None] != ids[:, None]).all(2)
            further = depth_finding(short + 0.002, depths[missed & (depths > depth)])
            hop_depth = min(max(hop_depth, depth), _DEEPEST)
            scanning = rows.products(sample, further) - rows.products(sample, hop_depth)
            if further < math.inf and scanning <= _PRODUCTS_FOR_A_HOP:
                join.scan(depth := further)
            else:
                join.scan(depth := hop_depth)
                join.link(min(round(links * (1 + hops / 3)), 100))
                for part in range(_PARTS_OF_A_HOP):
                    if shortfall() > 0:
                        join.hop(part, _PARTS_OF_A_HOP)
                hops += 1
                hop_depth *= 1 + hops / 3
        distances, ids = _empty_graph(len(rows.ids), k)
        join.answer(np.empty(0, np.uint32), measured, distances, ids)
        # A row in a short list with no visitors may have met fewer than k others.
        unfilled = np.flatnonzero(ids[:, -1] < 0)
        distances[unfilled], ids[unfilled] = self._exact(unfilled, workers)
        return distances, ids

    def _search(self, recall: float, standard_errors: float, workers: Workers) -> Graph:
        built, config = self._index(workers), self._config
        if not built.originals:
            return self.graph(1, workers)
        runner = tuning.start_runner(built.codes, built.originals, config, workers)

        def search(numbers: NDArray[np.int64]) -> Graph:
            plan = efforts.choose(built, runner, config, config.k + 1, effort).plan
            if not plan:
                return self._exact(numbers, workers)
            queries, plan = self._queries(numbers), replace(plan, exact=True)
            found = runner.search_fully(queries, config.k + 1, plan)
            return _without_selves(found.distances, found.ids, numbers)

        effort = built.curve.effort_for(min(recall, built.curve.points[-1].recall))
        while self._shortfall(search(self._checked), recall, standard_errors) > 0:
            effort *= 1.4
        return self._in_parts(search, workers)

    def _index(self, workers: Workers) -> Built:
        self._built = self._built or building.build(self._rows, self._config, workers)
        return self._built

    def _shortfall(self, found: Graph, recall: float, standard_errors: float) -> float:
        """What the sample's recall lacks, given its exact distances. A tie is no miss."""
        each = (found[0] <= self._truth[0][:, -1:]).mean(1)
        if self._ties_hide_misses:
            apart = (len(self._rows) + 1) * np.arange(len(each))[:, None]
            each = np.isin(found[1] + apart, self._truth[1] + apart).mean(1)
        # In an even sample, each row stands for those that are about as hard as the next.
        standard_error = math.sqrt(np.square(np.diff(each)).mean() / 2 / len(each))
        return float(recall - each.mean() + standard_errors * standard_error)

    def _exact(self, numbers: NDArray[np.int64], workers: Workers) -> Graph:
        distances, ids = _empty_graph(len(numbers), self._config.k + 1)
        room = self._config.working_bytes
        values, wide = narrowed(self._queries(numbers))
        self._source.search_flat(values, distances, ids, workers.threads, room, wide)
        return _without_selves(distances, ids, numbers)

    def _queries(self, numbers: NDArray[np.int64]) -> Vectors:
        dtype = np.float64 if is_wide(self._asking.dtype) else np.float32
        return np.ascontiguousarray(self._asking[numbers], dtype)

    def _in_parts(self, find: Callable[[NDArray[np.int64]], Graph], workers: Workers) -> Graph:
        count = len(self._rows)
        distances, ids = _empty_graph(count, self._config.k)
        for first in range(0, count, _SEARCHED_AT_ONCE):
            part = np.arange(first, min(first + _SEARCHED_AT_ONCE, count))
            distances[part], ids[part] = find(part)
            workers.progress("Searching for the rows", first + len(part), count)
        return distances, ids


def _strictness(recall: float) -> float:
    """How many times fewer neighbours may be missed than at recall 0.8, and at least 1."""
    return max(0.2 / (1 - recall), 1)


def _study(
    rows: Vectors, config: IndexConfig, workers: Workers, rng: np.random.Generator
) -> Projection:
    """Axes for routing alone, which needs only the strongest."""
    workers = workers.within(config.working_bytes)
    workers.progress("Studying a sample", 0, None)
    numbers = np.sort(rng.choice(len(rows), min(len(rows), _STUDIED_ROWS), replace=False))
    space, sample = centre_sample(read_sample(rows, numbers, workers), config.metric, workers)
    variances, axes = principal_axes(sample, workers)
    head = max(
        round_up(dims_leaving(_HEAD_UNSEEN, variances), 16), min(round_up(config.dim, 16), 64)
    )
    head = min(head, 256)
    coded = code_axes(axes, head, 0, workers.kernel, rng)
    return Projection(**vars(space), coded_axes=coded, head_dim=head, unseen_weight=1)


def _lift_to_zero(distances: Floats) -> None:
    distances[(distances < 0) & (distances > -2 * _UNIT_TOLERANCE)] = 0


def _empty_graph(rows: int, k: int) -> Graph:
    return np.empty((rows, k), np.float32), np.empty((rows, k), np.int64)


def _without_selves(distances: Floats, ids: NDArray[np.int64], selves: NDArray[np.int64]) -> Graph:
    """Drops each row from its own answers, or else the last answer."""
    others = ids != selves[:, None]
    others[others.all(1), -1] = False
    shape = len(ids), ids.shape[1] - 1
    return distances[others].reshape(shape), ids[others].reshape(shape)
