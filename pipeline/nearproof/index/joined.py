"""Rows made ready for a join: coded as bytes, and sorted by list."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearproof.index import _native
from nearproof.index.arrays import Floats, Ids, Vectors, aligned_empty, round_up
from nearproof.index.projection import Projection
from nearproof.index.routing import Routing, members_of, train_routing
from nearproof.index.workers import Workers

_ROWS_PER_LIST = 80
_SAMPLE_PER_LIST = 16
_ROUNDS = 4
_UNORDERED = 40
_LEAST_GAP = 0.05
_MOST_CROWDING = 8
"""A row's list may be this many times as long as the mean list, on average."""


@dataclass(frozen=True)
class JoinedRows:
    """pipeline/native/joined_rows.h explains the fields."""

    codes: NDArray[np.int8]
    dim: int
    scales: Floats
    ids: Ids
    starts: Ids
    routes: Ids
    depths: Floats
    positions: Ids
    """Of each id."""

    def depths_of(self, rows: NDArray[np.int64], others: NDArray[np.int64]) -> Floats:
        """The depth at which a scan pairs these ids, whose arrays broadcast. It may be infinite."""

        def visit(visitors: NDArray[np.int64], hosts: NDArray[np.int64]) -> Floats:
            at, lists = self.positions[visitors], self._lists_of(hosts)
            on_route = self.routes[at] == lists[..., None]
            depths = np.where(on_route, self.depths[at], np.inf).min(-1)
            return np.where(lists == self._lists_of(visitors), -np.inf, depths)

        return np.minimum(visit(rows, others), visit(others, rows))

    def products(self, positions: Ids, depth: float) -> float:
        """How many rows a scan to this depth pairs with one of these, on average."""
        sizes = np.diff(self.starts)[self.routes[positions]]
        return float(sizes.sum(where=self.depths[positions] <= depth)) / len(positions)

    def even_sample(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Ids at even steps from hard to easy. A row is easy if its last list lies deep."""
        step = min(len(self.ids) // count, 32)
        drawn = rng.choice(len(self.ids), step * count, replace=False)
        ordered = drawn[np.argsort(self.depths[self.positions[drawn], -1], kind="stable")]
        return np.asarray(ordered[step * np.arange(count) + rng.integers(step, size=count)])

    def _lists_of(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.searchsorted(self.starts, self.positions[ids], "right") - 1


def bytes_per_row(dim: int, route_width: int) -> int:
    return round_up(dim, 64) + 32 + 16 * route_width


def join_rows(
    rows: Vectors,
    source: _native.GraphSource,
    projection: Projection,
    k: int,
    route_width: int,
    workers: Workers,
    rng: np.random.Generator,
) -> JoinedRows | None:
    """None if k-means cannot part the rows, as when many are equal."""
    count, list_count = len(rows), max(len(rows) // max(_ROWS_PER_LIST, 3 * k), 2)
    routing = _train(rows, projection, list_count, workers, rng)
    if not (placed := _placed(rows, projection, routing, route_width, workers)):
        return None
    starts, ids, positions, routes, depths = placed
    codes = aligned_empty((count, round_up(rows.shape[1], 64)), np.int8)
    scales = aligned_empty((count, 4), np.float32)
    joined = JoinedRows(
        codes, round_up(rows.shape[1], 8), scales, ids, starts, routes, depths, positions
    )
    for batch in workers.batches(rows.shape, "Encoding vectors"):
        source.code(joined, batch.start, positions[batch], workers.threads)
    return joined


def _placed(
    rows: Vectors, projection: Projection, routing: Routing, route_width: int, workers: Workers
) -> tuple[Ids, Ids, Ids, Ids, Floats] | None:
    """The starts, ids, positions, routes and depths of the joined rows."""
    count, list_count = len(rows), len(routing.centroids)
    width = min(route_width, list_count - 1)
    # A row's nearest lists lie in many groups, and each that is missed costs more scanning.
    groups = round(0.175 * route_width * len(routing.levels[1].sizes) ** 0.35)
    widths, shape = routing.widths(groups, 1 + width), (count, 1 + width)
    lists, squared = np.empty(shape, np.uint32), np.empty(shape, np.float32)

    def rank(part: slice, raw: _native.RawRows) -> None:
        raw.rank(routing, widths, lists[part], squared[part])

    projection.each_batch(rows, rank, workers, "Assigning vectors to lists")
    own = np.empty(count, np.uint32)
    workers.each_block((count, 1), lambda block: np.copyto(own[block], lists[block, 0]))
    starts, ids = members_of(own, list_count, workers)
    if np.square(np.diff(starts), dtype=np.float64).sum() > _MOST_CROWDING * count**2 / list_count:
        return None
    positions = np.empty_like(ids)
    routes, depths = np.empty((count, width), np.uint32), np.empty((count, width), np.float32)

    def place(block: slice) -> None:
        positions[ids[block]] = np.arange(block.start, block.stop, dtype=np.uint32)
        routes[block] = lists.take(ids[block], 0)[:, 1:]
        depths[block] = _depths(squared.take(ids[block], 0))

    workers.each_block(shape, place)
    return starts, ids, positions, routes, depths


def _train(
    rows: Vectors, projection: Projection, lists: int, workers: Workers, rng: np.random.Generator
) -> Routing:
    sample = np.sort(rng.choice(len(rows), min(_SAMPLE_PER_LIST * lists, len(rows)), replace=False))
    heads = projection.heads_of(rows, sample, workers)
    groups = math.ceil(0.25 * lists**0.7)
    return train_routing(heads, groups, lists, workers, rng, _ROUNDS, _UNORDERED)


def _depths(squared: Floats) -> Floats:
    """A list is worth less the further it is beside a row's own, and the more lists are nearer."""
    ranks = np.arange(1, squared.shape[1], dtype=np.float32)
    with np.errstate(over="ignore"):
        gaps = (squared[:, 1:] - squared[:, :1]) / squared[:, :1].clip(1e-30)
        depths: Floats = (gaps + _LEAST_GAP) * np.sqrt(ranks)
    return depths
