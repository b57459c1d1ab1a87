"""A plan is the settings of one search. An effort curve orders plans by effort."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from nearproof.index.arrays import Floats

EVERYTHING = 2**31 - 1
"""A count that no index reaches."""
UNUSUAL_SHARE = 0.2


@dataclass(frozen=True)
class Plan:
    """pipeline/native/model.h explains the fields."""

    groups: int
    nprobe: int
    probe_radius: float
    margin: float
    max_shortlist: int
    refine: bool
    rerank_margin: float
    exact: bool

    def with_room(self, factor: float) -> "Plan":
        """The same margins, with room for `factor` times the lists and candidates within them."""
        counts = self.groups, self.nprobe, self.max_shortlist
        groups, nprobe, size = (math.ceil(min(count * factor, EVERYTHING)) for count in counts)
        return replace(self, groups=groups, nprobe=nprobe, max_shortlist=size)

    def widened(self, factor: float) -> "Plan":
        """A plan for about `factor` times the work. An infinite factor leaves nothing out."""

        def loosened(share: float) -> float:
            return (share + 0.02) * math.sqrt(factor) - 0.02

        return replace(
            self.with_room(factor),
            probe_radius=loosened(self.probe_radius),
            margin=loosened(self.margin),
            rerank_margin=loosened(self.rerank_margin),
        )

    def is_sound(self) -> bool:
        counts = self.groups, self.nprobe, self.max_shortlist
        shares = self.probe_radius, self.margin, self.rerank_margin
        return (
            all(type(count) is int and 0 < count <= EVERYTHING for count in counts)
            and all(share >= 0 for share in shares)
            and type(self.refine) is type(self.exact) is bool
        )


@dataclass(frozen=True)
class CurvePoint:
    effort: float
    recall: float
    """Measured on the user's sample queries, or else on base vectors that were held out."""
    plan: Plan


@dataclass(frozen=True)
class CentroidDistances:
    """How far some queries were from their nearest centroids, as squared distances."""

    usual: float = math.inf
    """`UNUSUAL_SHARE` of them were further."""
    rare: float = math.inf
    """One in a hundred was further."""

    @property
    def far(self) -> float:
        """Well beyond nearly all of them."""
        return 1.5 * self.rare

    @classmethod
    def of(cls, squared_distances: Floats) -> Self:
        usual, rare = np.quantile(squared_distances, [1 - UNUSUAL_SHARE, 0.99]).clip(0)
        return cls(float(usual), float(rare))


@dataclass(frozen=True)
class EffortCurve:
    k: int
    points: tuple[CurvePoint, ...]
    """Effort and recall both rise."""
    centroid_distances: CentroidDistances = CentroidDistances()
    """Of the queries that the recalls were measured on."""

    def is_sound(self, has_tails: bool) -> bool:
        efforts = [point.effort for point in self.points]
        return (
            type(self.k) is int
            and self.k > 0
            and len(efforts) > 0
            and all(low < high for low, high in pairwise([0, *efforts, math.inf]))
            and all(0 <= point.recall <= 1 and point.plan.is_sound() for point in self.points)
            and (has_tails or not any(point.plan.refine for point in self.points))
        )

    def plan(self, effort: float, k: int) -> Plan:
        above = bisect_right(self.points, effort, key=lambda point: point.effort)
        low = self.points[max(above - 1, 0)]
        if above == 0:
            plan = low.plan
        elif above == len(self.points):
            plan = low.plan.widened(effort / low.effort)
        else:
            high = self.points[above]
            plan = _between(low.plan, high.plan, (effort - low.effort) / (high.effort - low.effort))
        longer = -(-plan.max_shortlist * k // self.k) + k
        return plan if k <= self.k else replace(plan, max_shortlist=longer)

    def effort_for(self, recall: float) -> float:
        """Past the last point, each halving of the misses is taken to double the effort."""
        top = self.points[-1]
        if recall >= 1:
            return math.inf
        if recall > top.recall:
            return top.effort * (1 - top.recall) / (1 - recall)
        recalls, efforts = zip(
            *((point.recall, point.effort) for point in self.points), strict=True
        )
        return float(np.interp(recall, recalls, efforts))


def _between(low: Plan, high: Plan, share: float) -> Plan:
    def mixed(first: float, second: float) -> float:
        return first if first == second else first + share * (second - first)

    # Counts are rounded up, so that recall is never under the line between the points.
    # Refining finds more only as the margin grows, so recall rises evenly where it sets in too.
    return replace(
        high if share else low,
        groups=math.ceil(mixed(low.groups, high.groups)),
        nprobe=math.ceil(mixed(low.nprobe, high.nprobe)),
        probe_radius=mixed(low.probe_radius, high.probe_radius),
        margin=mixed(low.margin, high.margin),
        rerank_margin=mixed(low.rerank_margin, high.rerank_margin),
    )
