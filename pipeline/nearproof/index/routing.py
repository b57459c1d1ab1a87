"""The IVF coarse quantizer: centroids in groups, and the k-means that finds them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from nearproof.index import _native
from nearproof.index.arrays import Floats, Ids
from nearproof.index.lists import Lists, tally
from nearproof.index.workers import Workers
from nearproof.progress import silent

TRAINING = "Training"
_ROUNDS = 8
_SAMPLE_PER_GROUP = 100
_GROUPS_WHILE_TRAINING = 4
_GROUPS_WHILE_ADDING = 10
_CHOICES_OF_SECOND_LIST = 10
_UNORDERED = 8
_ENCODED_TOGETHER = 512


@dataclass(frozen=True)
class Routing:
    levels: tuple[Lists, ...]
    """The first is a single list. The ids in each level number the lists of the next."""
    centroids: Floats
    """Exactly what the codes of the last level stand for."""
    spreads: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    """How far each list's vectors lie from its centroid, if the geometry needs that."""
    list_bias: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    """What a search adds to each list's score when it ranks the lists. It is empty for none."""

    @classmethod
    def flat(cls, centroids: Floats, kernel: str) -> Self:
        origin = cls((), np.zeros((1, centroids.shape[1]), np.float32))
        return origin.extended(centroids, kernel)

    def extended(self, centroids: Floats, kernel: str, threads: int = 1) -> Self:
        """One level more, in which each new centroid is listed under the nearest present one."""
        count, dim = centroids.shape
        slots = np.zeros((count, 1), np.uint32)
        if self.levels:
            slots = self.assign(centroids, kernel, threads=threads)
        level = Lists.with_room(tally(slots, len(self.centroids)), dim)
        level.claim(slots)
        ids, decoded = np.arange(count, dtype=np.uint32), np.empty_like(centroids)
        score_offsets = np.zeros(count, np.float32)

        def encode(first: int) -> None:
            at = slice(first, first + _ENCODED_TOGETHER)
            coded = centroids[at], score_offsets[at], ids[at], slots[at]
            _native.encode(kernel, level, self.centroids, *coded, "distance", decoded[at])

        Workers(kernel, threads, silent).map(encode, range(0, count, _ENCODED_TOGETHER))
        return type(self)((*self.levels, level), decoded)

    def assign(
        self,
        heads: Floats,
        kernel: str,
        assignments: int = 1,
        groups: int = _GROUPS_WHILE_ADDING,
        threads: int = 1,
    ) -> Ids:
        """Shape (rows, assignments): the lists that each row belongs in."""
        widths = self.widths_to_assign(assignments, groups)
        lists = np.empty((len(heads), assignments), np.uint32)
        _native.assign(kernel, self.levels, widths, self.centroids, heads, lists, threads)
        return lists

    def nearest(self, heads: Floats, workers: Workers) -> Ids:
        nearest = np.empty(len(heads), np.uint32)
        kernel, threads = workers.kernel, workers.threads
        for at in workers.batches(heads.shape):
            nearest[at] = self.assign(heads[at], kernel, 1, _GROUPS_WHILE_TRAINING, threads)[:, 0]
        return nearest

    def widths_to_assign(self, assignments: int, groups: int = _GROUPS_WHILE_ADDING) -> list[int]:
        return self.widths(groups, 1 if assignments == 1 else _CHOICES_OF_SECOND_LIST)

    def widths(self, groups: int, lists: int) -> list[int]:
        """How many of each level a row keeps on its way down."""
        # A group may have no centroid, so there have to be more choices than empty groups.
        return [*(groups + int((level.sizes == 0).sum()) for level in self.levels[1:]), lists]


def train_routing(
    heads: Floats,
    groups: int,
    lists: int,
    workers: Workers,
    rng: np.random.Generator,
    rounds: int = _ROUNDS,
    unordered: int = _UNORDERED,
) -> Routing:
    """Lists are put in order of locality, down to runs of `unordered`."""
    kernel = workers.kernel
    few = heads[:: max(1, len(heads) // (groups * _SAMPLE_PER_GROUP))]

    def level(rows: Floats, count: int, route: Callable[[Floats], Routing]) -> Routing:
        centroids = _kmeans(rows, count, route, workers, rng, rounds)
        return route(centroids[_neighbours_together(centroids, unordered, workers)])

    top = level(few, groups, lambda found: Routing.flat(found, kernel))
    return level(heads, lists, lambda found: top.extended(found, kernel, workers.threads))


def members_of(lists: Ids, count: int, workers: Workers) -> tuple[Ids, Ids]:
    """Where each of `count` lists starts and the last ends, among the rows sorted by their list."""
    starts, members = np.empty(count + 1, np.uint32), np.empty(len(lists), np.uint32)
    _native.sort_by_list(lists, starts, members, workers.threads)
    return starts, members


def _kmeans(
    rows: Floats,
    count: int,
    route: Callable[[Floats], Routing],
    workers: Workers,
    rng: np.random.Generator,
    rounds: int,
) -> Floats:
    centroids = rows[rng.choice(len(rows), count, replace=False)]
    for number in range(rounds):
        starts, members = members_of(route(centroids).nearest(rows, workers), count, workers)
        _native.average_members(rows, starts, members, centroids, workers.threads)
        if number < rounds - 2:
            _split_largest(centroids, rows, starts, members, rng)
        workers.progress(f"{TRAINING} {count:,} centroids", number + 1, rounds)
    return centroids


def _neighbours_together(points: Floats, unordered: int, workers: Workers) -> Ids:
    """An order in which near points mostly follow each other, by splitting them again and again.

    Lists are swept in this order. So one list's visitors are still in the cache for the next, and
    threads that sweep different stretches seldom meet at a query.
    """
    order = np.empty(len(points), np.uint32)
    _native.order_by_locality(workers.kernel, points, unordered, order, workers.threads)
    return order


def _split_largest(
    centroids: Floats, rows: Floats, starts: Ids, members: Ids, rng: np.random.Generator
) -> None:
    """Move the smallest clusters' centroids into the largest, which queries visit the most."""
    sizes = np.diff(starts).astype(np.int64)
    order = np.argsort(sizes, kind="stable")
    small, large = order[: len(order) // 2], order[::-1][: len(order) // 2]
    lopsided = sizes[large] > 4 * sizes[small]
    small, large = small[lopsided], large[lopsided]
    apart = 0.1 * (rows[members[starts[large] + rng.integers(sizes[large])]] - centroids[large])
    centroids[small] = centroids[large] + apart
    centroids[large] -= apart
