"""From paired timings to the ratio of two speeds at one recall, with its interval.

A container's luck, such as where its pages lie, repeats in all of its timings. So a round, which is
a new container for each side, is one observation, however often the two were timed in it.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtrit

from nearproof.data.vectors import Array

CONFIDENCE = 0.95
NEGLIGIBLE = 1.01
"""Copies of one entry can differ by this in ways that no round changes, such as their paths."""
_NARROW = 1.02
"""An interval that reaches no farther than this tells a gain of 5 % from none."""
_NARROW_SHARE = 0.2
_CLEARLY_SLOWER = 1.05
_CACHED_SHARE = 0.25
"""A search that is repeated in less than this share of its first time has a cache."""
_LEAST_MISSES = 1e-3


class Timed(BaseModel):
    """A probe in one container. Its first time is that of queries which were new to it."""

    number: int
    recall: float
    seconds: list[float]

    @property
    def typical_s(self) -> float:
        """Of the times that a cache of answers is unlikely to have given."""
        return statistics.median(s for s in self.seconds if s >= _CACHED_SHARE * self.seconds[0])


Round = tuple[list[Timed], list[Timed]]
"""For each side, the probes around the recall at which they are compared."""


class Ratio(BaseModel, frozen=True):
    """B's speed over A's."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, logarithms: Sequence[float]) -> Self:
        """Student's interval, for one logarithm from each round. A and B start first by turns.

        What starting first gains or costs cancels in the mean, so it is no part of the noise.
        """
        count, mean = len(logarithms), float(np.mean(logarithms))
        variance = float(np.reshape(logarithms, (-1, 2)).var(axis=0, ddof=1).mean())
        reach = stdtrit(count - 2, (1 + CONFIDENCE) / 2) * math.sqrt(variance / count)
        return cls(value=math.exp(mean), low=math.exp(mean - reach), high=math.exp(mean + reach))

    @property
    def faster(self) -> Literal["A", "B"] | None:
        return "B" if self.low > NEGLIGIBLE else "A" if self.high < 1 / NEGLIGIBLE else None

    @property
    def is_narrow(self) -> bool:
        """Whether more rounds would tell nothing new. To ask if a side is faster by now, round
        after round, would find differences that are not there."""
        return math.log(self.high / self.value) <= max(
            math.log(_NARROW), _NARROW_SHARE * abs(math.log(self.value))
        )


class SpeedUp(BaseModel, frozen=True):
    ratio: Ratio
    seconds: tuple[float, float]
    """Each side's typical time for all the queries."""
    recalls: tuple[float, float]
    """What those times are for. They differ where a side's probes do not span the aim."""
    repeats_refused: bool
    """Repeated queries told another story than new ones, so only the new ones count."""


def ladder(probes: Sequence[Timed]) -> list[Timed]:
    """By rising recall, without those that another clearly beats. Near ties all stay, so that
    noise does not make two copies of an entry choose different probes."""
    fastest = {p.recall: p for p in sorted(probes, key=lambda p: -p.typical_s)}
    rising = [fastest[recall] for recall in sorted(fastest)]
    return [
        probe
        for place, probe in enumerate(rising)
        if probe.typical_s <= _CLEARLY_SLOWER * min(other.typical_s for other in rising[place:])
    ]


def common_recall(ladders: Sequence[Sequence[Timed]], gate: float) -> float:
    """The nearest to the gate that both ladders span or, if they do not meet, come closest to."""
    low, high = max(each[0].recall for each in ladders), min(each[-1].recall for each in ladders)
    return min(max(gate, min(low, high)), max(low, high))


def around(probes: Sequence[Timed], recall: float) -> list[Timed]:
    """The nearest probe on each side of a recall, where there is one."""
    rising = sorted(probes, key=lambda probe: probe.recall)
    below = [probe for probe in rising if probe.recall < recall][-1:]
    above = [probe for probe in rising if probe.recall >= recall][:1]
    return above if above and above[0].recall == recall else below + above


def estimate(rounds: Sequence[Round], recall: float) -> SpeedUp:
    times = [np.array([_log_seconds(side, recall) for side in sides]) for sides in rounds]
    chosen = [each[:, :1] for each in times]
    ratio, is_refused = _ratio(chosen), False
    if all(each.shape[1] > 1 for each in times):
        repeats = [each[:, 1:] for each in times]
        finer, shares = _ratio(repeats), _typical_s(repeats) / _typical_s(chosen)
        is_refused = finer.low > ratio.high or finer.high < ratio.low or min(shares) < _CACHED_SHARE
        if not is_refused:
            ratio, chosen = _ratio(times), times
    reached = [[_reached(side, recall) for side in sides] for sides in rounds]
    return SpeedUp(
        ratio=ratio,
        seconds=_typical_s(chosen).tolist(),
        recalls=np.mean(reached, axis=0).tolist(),
        repeats_refused=is_refused,
    )


def _log_seconds(probes: Sequence[Timed], recall: float) -> Array:
    """For each repeat. Time grows about as a power of the share of neighbours that are missed."""
    chosen = around(probes, recall)
    *places, wanted = (
        -math.log(1 - each + _LEAST_MISSES) for each in (*(p.recall for p in chosen), recall)
    )
    repeats = np.log([probe.seconds for probe in chosen]).T
    return np.array([np.interp(wanted, places, repeat) for repeat in repeats])


def _reached(probes: Sequence[Timed], recall: float) -> float:
    recalls = [probe.recall for probe in probes]
    return min(max(recall, min(recalls)), max(recalls))


def _ratio(times: Sequence[Array]) -> Ratio:
    """Neighbours in time share the machine's speed, and the median passes over its hiccups."""
    return Ratio.of([float(np.median(a - b)) for a, b in times])


def _typical_s(times: Sequence[Array]) -> Array:
    return np.asarray(np.exp(np.mean([np.median(each, axis=1) for each in times], axis=0)))
