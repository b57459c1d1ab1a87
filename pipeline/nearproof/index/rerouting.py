"""Replaces some centroids by others, and keeps their groups in shape.

Rows are coded against their centroid as its own code stands for it. So a centroid that stays keeps
its code, and its group's mean.
"""

import numpy as np

from nearproof.index import _native
from nearproof.index.arrays import Doubles, Floats, Ids, Longs, Mask
from nearproof.index.lists import BLOCK_ROWS, NOWHERE, Lists, counted
from nearproof.index.routing import Routing, members_of
from nearproof.index.workers import Workers

_LARGE_GROUP, _SMALL_GROUP = 1.75, 0.25
"""As shares of the usual size."""
_ROUNDS = 4
_SAMPLE_PER_LIST = 48


def drawn(
    points: Longs, owners: Ids, shares: Doubles, needs_one: bool, rng: np.random.Generator
) -> tuple[Longs, Mask]:
    """Some of the points to train on, and which of those are seeds: `shares[i]` of owner i's.

    Neighbours have near numbers, so carrying the fractions on leaves no region without a seed.
    """
    counts = np.diff(np.round(np.cumsum(shares)), prepend=0)
    if needs_one and not counts[owners].any():
        counts[owners[:1]] = 1
    order = rng.permutation(len(points))
    order = order[np.argsort(owners[order], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    wanted = counts[owners[order]]
    is_used = ranks < _SAMPLE_PER_LIST * np.maximum(wanted, 1)
    return points[order[is_used]], (ranks < wanted)[is_used]


def refined(
    points: Floats, seeds: Mask, owners: Ids, former: Floats, workers: Workers
) -> tuple[Floats, Longs]:
    """The centroids that k-means reaches from the seeds, and the former owner of each."""
    centroids, parents = points[seeds], owners[seeds].astype(np.int64)
    if not len(centroids):
        return centroids, parents
    top = Routing.flat(former[np.unique(parents)], workers.kernel)
    for _ in range(_ROUNDS):
        nearest = top.extended(centroids, workers.kernel).nearest(points, workers)
        starts, members = members_of(nearest, len(centroids), workers)
        _native.average_members(points, starts, members, centroids, workers.threads)
    sizes = np.diff(starts)
    return centroids[sizes > 0], parents[sizes > 0]


def rerouted(
    routing: Routing,
    is_gone: Mask,
    centroids: Floats,
    parents: Longs,
    usual_group: float,
    workers: Workers,
    rng: np.random.Generator,
) -> tuple[Routing, Longs, Mask]:
    """The routing with other centroids, each list's former number, and the lists that are gone.

    A successor has its parent's former number.
    """
    (top_level, level), kernel = routing.levels, workers.kernel
    groups = int(top_level.sizes[0])
    means = np.empty((groups, level.dim), np.float32)
    _native.decode(top_level, means)
    top = Routing((top_level,), means[np.argsort(top_level.ids.ravel()[:groups])])
    owners, slots = np.zeros(len(is_gone), np.uint32), level.slots(np.arange(groups))
    owners[level.ids.ravel()[slots]] = level.owners(slots // BLOCK_ROWS)

    joined = top.assign(centroids, kernel)[:, 0]
    sizes = counted(np.concatenate([owners[~is_gone], joined]), groups)
    is_touched = counted(np.concatenate([owners[is_gone], joined]), groups) > 0
    shares = sizes / usual_group
    is_odd = (sizes == 0) | is_touched & ((shares > _LARGE_GROUP) | (shares < _SMALL_GROUP))
    recoded = np.flatnonzero(is_odd[owners] & ~is_gone)
    centroids = np.concatenate([centroids, routing.centroids[recoded]])
    parents, joined = np.append(parents, recoded), np.append(joined, owners[recoded])
    is_gone = is_gone | is_odd[owners]
    loose = np.flatnonzero(is_odd[joined])
    loose, seeds = drawn(loose, joined[loose], shares * is_odd, is_odd.all(), rng)
    new_means, origins = refined(centroids[loose], seeds, joined[loose], top.centroids, workers)

    origin = Routing((), np.zeros((1, level.dim), np.float32))
    in_origin = np.where(is_odd, np.uint32(NOWHERE), np.uint32(0))
    top, origins = _with_level(origin, top, in_origin, new_means, origins, kernel)
    in_group = np.where(is_gone, np.uint32(NOWHERE), new_numbers(origins, is_odd)[owners])
    return *_with_level(top, routing, in_group, centroids, parents, kernel), is_gone


def _with_level(
    above: Routing, old: Routing, owners: Ids, centroids: Floats, parents: Longs, kernel: str
) -> tuple[Routing, Longs]:
    """One level more: the new centroids, and those of `old` that have an owner, as they are coded.

    Also returns their former numbers. These ascend, so that near lists keep near numbers.
    """
    fresh, kept = above.extended(centroids, kernel), np.flatnonzero(owners != NOWHERE)
    former = np.concatenate([kept, parents])
    order = np.argsort(former, kind="stable")
    numbers = np.argsort(order).astype(np.uint32)
    new, held = fresh.levels[-1], old.levels[-1].copy()
    level = Lists.with_room((counted(owners, len(new.sizes)) + new.sizes).astype(np.int64), new.dim)
    for part in (held, new):
        slots = part.slots(np.arange(len(part.sizes)))
        places, homes = np.divmod(slots, BLOCK_ROWS), np.full(part.ids.size, NOWHERE, np.uint32)
        was = part.ids[places]
        if part is held:
            homes[slots] = owners[was]
            part.ids[places] = np.append(numbers, 0)[np.searchsorted(kept, was)]
        else:
            homes[slots] = part.owners(places[0])
            part.ids[places] = numbers[len(kept) + was]
        _native.append_entries(*level.arrays, part.blocks, homes)
    decoded = np.concatenate([old.centroids[kept], fresh.centroids])[order]
    spreads, bias = (
        each[former[order]] if len(each) else each for each in (old.spreads, old.list_bias)
    )
    return Routing((*above.levels, level), decoded, spreads, bias), former[order]


def new_numbers(former: Longs, is_gone: Mask) -> Ids:
    """For each former number, with one more place at the end for NOWHERE."""
    numbers, kept = np.full(len(is_gone) + 1, NOWHERE, np.uint32), np.flatnonzero(~is_gone[former])
    numbers[former[kept]] = kept
    return numbers
