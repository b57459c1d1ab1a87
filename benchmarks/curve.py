"""Finds where a search crosses a recall target, with few searches, and its speed there."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.clock import now_s
from nearproof.data.vectors import Array

RUNGS_PER_DOUBLING = 4

Search = Callable[[Array, float], Array]
"""(queries, setting) -> ids"""


class Point(NamedTuple):
    recall: float
    qps: float


@dataclass(frozen=True)
class Crossing:
    """The neighbouring rungs on either side of a target, each with its weight there."""

    weights: dict[int, float]

    @property
    def upper(self) -> int:
        return max(self.weights)

    def interpolate(self, figure: Callable[[int], float]) -> float:
        """Linear in recall and in the logarithm of the figure."""
        return math.prod(figure(rung) ** weight for rung, weight in self.weights.items())


@dataclass
class Curve:
    """Recall and speed along a ladder of rising settings. Rungs are measured when first needed."""

    search: Search
    ladder: Sequence[float]
    queries: Array
    recall_of: Callable[[Array], float]
    points: dict[int, Point] = field(default_factory=dict)

    def point(self, rung: int) -> Point:
        if rung not in self.points:
            started = now_s()
            found = self.search(self.queries, self.ladder[rung])
            qps = len(self.queries) / (now_s() - started)
            self.points[rung] = Point(self.recall_of(found), qps)
        return self.points[rung]

    def first_qps(self, crossing: Crossing) -> float:
        """From the searches that found the crossing: free, but noisy."""
        return crossing.interpolate(lambda rung: self.point(rung).qps)

    def time_s(self, rung: int) -> float:
        """One search, with the threads now in force."""
        started = now_s()
        self.search(self.queries, self.ladder[rung])
        return now_s() - started

    def cross(self, target: float, start: int, slowest_qps: float = 0) -> Crossing | None:
        """None if the target is out of reach, or of reach at `slowest_qps` or more."""
        below = above = start
        step = 1
        while self.point(above).recall < target:
            gain = self.point(above).recall - self.point(below).recall
            gap = target - self.point(above).recall
            stalled = above - below == RUNGS_PER_DOUBLING and 8 * gain < gap < target / 2
            if stalled or above == len(self.ladder) - 1 or self.point(above).qps < slowest_qps:
                return None
            below, above = above, min(above + step, len(self.ladder) - 1)
            step = min(2 * step, RUNGS_PER_DOUBLING)
        while self.point(below).recall >= target:
            if below == 0:
                return Crossing({0: 1.0})
            above, below = below, max(below - step, 0)
            step *= 2
        while above - below > 1:
            middle = (below + above) // 2
            below, above = (
                (middle, above) if self.point(middle).recall < target else (below, middle)
            )
        low, high = self.point(below).recall, self.point(above).recall
        share = (target - low) / (high - low)
        return Crossing({below: 1 - share, above: share})


def geometric_ladder(lowest: float, highest: float) -> list[float]:
    rungs = round(RUNGS_PER_DOUBLING * math.log2(highest / lowest))
    return [lowest * 2 ** (rung / RUNGS_PER_DOUBLING) for rung in range(rungs + 1)]
