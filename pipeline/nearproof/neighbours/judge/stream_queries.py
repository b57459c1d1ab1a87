"""The queries of a streaming recheck, of which none is asked twice.

An entry that has met a query can keep its neighbours up to date and never search. A perturbed copy
is matched to its original, and official queries among filler are known by their hashes. So the
recheck has no official query, and the judged ones are a secret sample of all that it asks.
"""

import math
from collections.abc import Iterator
from secrets import randbits
from typing import IO

import numpy as np

from nearproof.data import Stream
from nearproof.data.vectors import Array, VectorFile
from nearproof.progress import Progress

JUDGED = 20_000
"""In all. Each costs an exact search."""
_PARTNERS = 256


class FreshQueries:
    """They wait in `spool`, since those of the final runbook take 2.6 GB."""

    def __init__(self, data: Stream, spool: IO[bytes], progress: Progress) -> None:
        random = np.random.default_rng(randbits(128))  # the entry is told the run's own seed
        self._spool, self._searches = spool, len(data.runbook.searches)
        count = min(data.query_count, math.ceil(JUDGED / self._searches))
        self.judged: list[Array] = []
        """For each search, the places in its batch of the queries that count."""
        sample = []
        for batch in _batches(data, random):
            np.save(spool, batch)
            self.judged.append(random.choice(len(batch), count, replace=False))
            sample.append(batch[self.judged[-1]])
            progress("Drawing new queries", len(sample), self._searches)
        self.truths = data.neighbours_each(np.stack(sample), progress)

    def __iter__(self) -> Iterator[Array]:
        self._spool.seek(0)
        return (np.load(self._spool) for _ in range(self._searches))


def _batches(data: Stream, random: np.random.Generator) -> Iterator[Array]:
    """The rows are dealt out to the searches, and each asks those of its own that the index does
    not hold just then. Where they are too few, blends fill the batch."""
    base, wanted, lives = data.base, data.query_count, data.runbook.lives
    spans = np.array([(life.rows.start, life.rows.stop) for life in lives]).reshape(-1, 2)
    hands = np.array_split(random.permutation(base.rows), len(data.runbook.searches))
    for search, hand in enumerate(hands):
        held = np.flatnonzero([search in life.searches for life in lives])
        starts, stops = np.sort(spans[held], axis=0).T
        is_absent = starts.searchsorted(hand, "right") == stops.searchsorted(hand, "right")
        real = base.take(hand[is_absent][:wanted]).astype(np.float32)
        yield random.permutation(np.vstack([real, blends(base, wanted - len(real), random)]))


def blends(base: VectorFile, count: int, random: np.random.Generator) -> Array:
    """Each lies between a row and the nearest of some others, and so keeps close to the data."""
    own, others = random.integers(base.rows, size=count), random.integers(base.rows, size=_PARTNERS)
    centre = base.centre.astype(np.float32)
    rows, partners = base.take(own) - centre, base.take(others) - centre
    scores = np.einsum("ij,ij->i", partners, partners) - 2 * rows @ partners.T
    scores[own[:, None] == others] = np.inf
    shares = random.uniform(0.4, 0.6, (count, 1))
    blended = centre + rows + shares * (partners[scores.argmin(axis=1)] - rows)
    is_whole = np.dtype(base.dtype).kind in "iu"
    return np.asarray(blended.round() if is_whole else blended, np.float32)
