"""Groups of equal rows. Only the first of each is coded, and a search adds the others to it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearproof.index.arrays import Floats, Ids, Vectors, is_wide
from nearproof.index.workers import Workers, blocks_of, small_blocks_of

_SHARE_WORTH_A_PASS = 0.005


@dataclass(frozen=True)
class Copies:
    firsts: Ids
    """The lowest id of each group, ascending."""
    starts: NDArray[np.int64]
    """Group i's other rows are `ids[starts[i] : starts[i + 1]]`, ascending."""
    ids: Ids


NO_COPIES = Copies(np.empty(0, np.uint32), np.zeros(1, np.int64), np.empty(0, np.uint32))


def find_copies(rows: Vectors, sample: Floats, workers: Workers) -> Copies:
    """The groups that are in the sample twice.

    That takes no memory for the other rows. A group that is missed is too small to slow a search.
    """
    blocks = small_blocks_of(*sample.shape)
    hashes = np.concatenate(workers.map(lambda at: _hashes(sample[at]), blocks))
    known, places, counts = np.unique(hashes, return_index=True, return_counts=True)
    if len(sample) - len(known) <= _SHARE_WORTH_A_PASS * len(sample):
        return NO_COPIES
    known, places = known[counts > 1], places[counts > 1]
    found: dict[int, Ids] = {}

    def match(block: slice) -> None:
        with np.errstate(over="ignore"):  # encoding names a row that is not finite
            values = rows[block].astype(np.float32, order="C", copy=False)
        hashes = _hashes(values)
        groups = np.searchsorted(known, hashes).clip(max=len(known) - 1)
        alike = np.flatnonzero(known[groups] == hashes)
        equal = alike[(values[alike] == sample[places[groups[alike]]]).all(1)]
        found[block.start] = np.array([block.start + equal, groups[equal]], np.uint32)

    workers.each_block(rows.shape, match, "Finding copies")
    ids, groups = np.concatenate([found.pop(start) for start in sorted(found)], axis=1)
    _, first_places, groups = np.unique(groups, return_index=True, return_inverse=True)
    firsts = ids[first_places][groups]
    others = ids != firsts
    if is_wide(rows.dtype):  # they were compared in float32
        for block in blocks_of(len(ids), rows.shape[1]):
            others[block] &= (rows[ids[block]] == rows[firsts[block]]).all(1)
    ids, firsts = ids[others], firsts[others]
    distinct, sizes = np.unique(firsts, return_counts=True)
    return Copies(distinct, np.append(0, np.cumsum(sizes)), ids[np.argsort(firsts, kind="stable")])


def draw_distinct(
    rows: int, count: int, copies: Copies, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Up to `count` row numbers in random order, of which none is a copy of an earlier row."""
    distinct = rows - len(copies.ids)
    ranks = rng.choice(distinct, min(count, distinct), replace=False)
    distinct_before = np.sort(copies.ids) - np.arange(len(copies.ids), dtype=np.uint32)
    return ranks + np.searchsorted(distinct_before, ranks.astype(np.uint32), "right")


def _hashes(rows: Floats) -> NDArray[np.uint64]:
    factors = np.random.default_rng(0).integers(2**64, size=rows.shape[1], dtype=np.uint64)
    hashes: NDArray[np.uint64] = np.einsum("ij,j->i", rows.view(np.uint32), factors)
    return hashes
