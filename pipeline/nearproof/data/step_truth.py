"""The exact neighbours at each search of a runbook, or the files that claim to list them.

Rows that come and go together are searched once, for all the steps that they live through. A
step's truth is merged from those lists. The steps are halved again and again, and a list joins at
the largest spans that it outlasts, so it is merged a logarithmic number of times.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from nearproof.data.cache import cache_name, is_whole, make_once, remembered, stamp
from nearproof.data.exact import resumable_neighbours
from nearproof.data.formats import Location
from nearproof.data.runbook import Life, Runbook
from nearproof.data.truth import (
    Truth,
    UnfitTruth,
    cached_truth,
    farthest_tie,
    most_columns,
    past_ties,
    read_padded,
    require_alike,
    store_truth,
    truth_path,
)
from nearproof.data.vectors import Array, Metric, VectorFile, distances_to, spread
from nearproof.data.watch import Watch
from nearproof.progress import Progress

_SPARE_COLUMNS = 2
_QUERIES_CHECKED = 32
_READINGS: dict[str, Callable[[Array], Array]] = {
    "squared": lambda stored: np.sqrt(np.abs(stored)),
    "plain": lambda stored: stored,
    "products": lambda stored: 1 - stored,
    "negated products": lambda stored: 1 + stored,
}
"""What a file's distances may be, and how each kind becomes ours."""


def step_file(folder: Path, number: int) -> Path:
    return folder / f"step{number}.gt100"


@dataclass(frozen=True)
class StepSearch:
    """A `Truth` here has k columns, and more only for ties."""

    runbook: Runbook
    base: VectorFile
    queries: Array
    k: int
    metric: Metric

    def truths(
        self, numbers: Sequence[int], among: Callable[[Life], Truth] | None = None
    ) -> Iterator[tuple[int, Truth]]:
        """At the steps `numbers`, which ascend. `among` stands for the method, and remembers."""
        nearest = among or cache(self.among)

        def descend(
            low: int, high: int, spans: list[tuple[int, int, Life]], best: Truth
        ) -> Iterator[tuple[int, Truth]]:
            shorter = []
            for first, last, life in spans:
                if first <= low and high <= last:
                    best = self._merged(best, nearest(life))
                elif max(first, low) < min(last, high):
                    shorter.append((first, last, life))
            if high - low == 1:
                yield numbers[low], best
            elif high > low:
                yield from descend(low, middle := (low + high) // 2, shorter, best)
                yield from descend(middle, high, shorter, best)

        place, shape = partial(bisect_left, numbers), (len(self.queries), self.k)
        spans = [
            (place(life.steps.start), place(life.steps.stop), life) for life in self.runbook.lives
        ]
        return descend(0, len(numbers), spans, Truth(np.full(shape, -1), np.full(shape, np.inf)))

    def at(self, number: int) -> Truth:
        return next(self.truths([number], self.among))[1]

    def among(self, life: Life) -> Truth:
        offset = self.base.offset_bytes + life.rows.start * self.base.stride_bytes
        rows = replace(self.base, offset_bytes=offset, rows=len(life.rows))

        def search(numbers: Array, width: int) -> Truth:
            return Truth(*resumable_neighbours(rows, self.queries[numbers], width, self.metric))

        found = past_ties(search, len(self.queries), self.k, _SPARE_COLUMNS, self.metric)
        ids = np.where(found.ids < 0, -1, found.ids + life.ids.start)
        return Truth(ids, found.distances).trimmed(self.k, self.metric)

    def kept(self, name: str, watch: Watch, progress: Progress) -> Callable[[int], Truth]:
        """Fills the cache with the truth of each search, and returns what reads it from there."""
        searches, lives = self.runbook.searches, self.runbook.lives
        waiting = {life for life in lives if life.searches}
        total = left = sum(len(life.rows) for life in waiting)

        def among(life: Life) -> Truth:
            nonlocal left

            def compute() -> Truth:
                with watch:
                    return self.among(life)

            found = cached_truth(f"{name}/rows-{cache_name(life)}", compute)
            left -= len(life.rows) * (life in waiting)
            waiting.discard(life)
            progress("Computing ground truth", total - left, total)
            return found

        def fill() -> None:
            missing = [n for n in searches if not is_whole(truth_path(f"{name}/{n}"))]
            for number, truth in self.truths(missing, among):
                store_truth(f"{name}/{number}", truth.trimmed(self.k, self.metric))
            for spent in truth_path(f"{name}/0").parent.glob("rows-*"):
                spent.unlink(missing_ok=True)
            progress("Computing ground truth", total, total)

        for number in reversed(searches):  # The last to be written is the one that others wait for.
            make_once(truth_path(f"{name}/{number}"), fill, progress)
        return lambda number: cached_truth(f"{name}/{number}", partial(self.at, number))

    def given(
        self, folder: Path, name: str, watch: Watch, progress: Progress
    ) -> Callable[[int], Truth]:
        """Checks a folder of big-ann's files, one for each search, and returns what reads them."""
        watches = {n: Watch.start(step_file(folder, n)) for n in self.runbook.searches}

        def read(number: int, reading: str = "plain") -> Truth:
            with watches[number]:
                claim = read_padded(Location(watches[number].path), len(self.queries), self.k)
            if claim.stored is None:
                raise UnfitTruth(f"{claim.location} has ids, and lacks their distances.")
            distances = _READINGS[reading](claim.stored.astype(float))
            found = Truth(claim.ids, np.where(claim.ids < 0, np.inf, distances), claim.ties)
            return found.trimmed(self.k, self.metric)

        def verify() -> str:
            with watch:
                return self._verify(folder, read, progress)

        stamps = [stamp(each.path) for each in watches.values()]
        return partial(read, reading=remembered("steps", cache_name(name, stamps), verify))

    def _verify(self, folder: Path, read: Callable[[int], Truth], progress: Progress) -> str:
        """Every id must be alive, and a few queries are searched. Returns a key of `_READINGS`."""
        sample, k = spread(len(self.queries), _QUERIES_CHECKED), self.k
        few, searches = replace(self, queries=self.queries[sample]), self.runbook.searches
        pairs = []
        for done, (number, exact) in enumerate(few.truths(searches), 1):
            claim, where = read(number), step_file(folder, number)
            rows = self.runbook.rows_at(number, claim.ids)
            if len(dead := claim.ids[(rows < 0) & (claim.ids >= 0)]):
                raise UnfitTruth(
                    f"{where} lists the id {dead[0]:,}, which is not there at that step."
                )
            measured = distances_to(self.base, few.queries, rows[sample, :k], self.metric)
            require_alike(where, sample, measured, exact, self.base, few.queries, self.metric)
            is_listed = np.isfinite(measured)
            pairs.append([claim.distances[sample, :k][is_listed], measured[is_listed]])
            progress("Checking ground truth", done, len(searches))
        stored, measured = np.hstack(pairs)
        errors = {name: np.abs(ours(stored) - measured).sum() for name, ours in _READINGS.items()}
        reading = min(errors, key=errors.__getitem__)
        if not errors[reading] <= 0.01 * np.abs(measured - (self.metric == "ip")).sum():
            raise UnfitTruth(f"The distances in {folder} are not those of the ids beside them.")
        return reading

    def _merged(self, old: Truth, new: Truth) -> Truth:
        kth = old.distances[:, self.k - 1]
        touched = np.flatnonzero(new.distances[:, 0] <= farthest_tie(kth, self.metric))
        ids = np.hstack([old.ids[touched], new.ids[touched]])
        distances = np.hstack([old.distances[touched], new.distances[touched]])
        order = np.lexsort((ids, distances))[:, : most_columns(self.k)]
        both = Truth(*(np.take_along_axis(each, order, 1) for each in (ids, distances)))
        return old.with_lists(touched, both.trimmed(self.k, self.metric))
