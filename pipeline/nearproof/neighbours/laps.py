"""From repeated timings of one probe to the time that ranks it, and how sure that is."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

_SLOWER_FACTOR, _SLOWER_S = 1.5, 0.005
_MISS_CHANCE = 0.1
_DRIFT = 1.06
"""Two runs differ by more than the laps of one: each has its own build, pages and moment."""
_FEWEST_QUIET = 3
_MOST_SLOWED = 50


def is_slower(seconds: float, than_s: float) -> bool:
    return seconds > _SLOWER_FACTOR * than_s + _SLOWER_S


@dataclass(frozen=True)
class Lap:
    seconds: float
    least_s: float
    """Less than `seconds` if the machine disturbed it."""


@dataclass(frozen=True)
class Pace:
    median_s: float
    low_s: float
    high_s: float
    is_disturbed: bool

    @classmethod
    def of(cls, laps: Sequence[Lap]) -> "Pace":
        """Disturbed laps are left out if enough others remain. If not, the interval reaches down
        to what they might have taken on an idle machine."""
        quiet = [lap for lap in laps if lap.least_s == lap.seconds]
        counted = quiet if len(quiet) >= min(_FEWEST_QUIET, len(laps)) else laps
        median = statistics.median(lap.seconds for lap in counted)
        outside = _outside_interval(len(counted))
        low = max(sorted(lap.least_s for lap in counted)[outside], median / _MOST_SLOWED)
        high = sorted(lap.seconds for lap in counted)[-1 - outside]
        return cls(median, min(low, median / _DRIFT), max(high, median * _DRIFT), counted is laps)

    def around(self, seconds: float) -> tuple[float, float]:
        """An interval for a probe that counts by one timing, which may have done more work."""
        scale = seconds / self.median_s if is_slower(seconds, self.high_s) else 1
        return min(scale * self.low_s, seconds / _DRIFT), max(scale * self.high_s, seconds * _DRIFT)


def _outside_interval(count: int) -> int:
    """How many laps at each end a 90 % confidence interval for the median leaves out."""
    chances = (2 * sum(math.comb(count, n) for n in range(k + 1)) / 2**count for k in range(count))
    return max(0, sum(chance <= _MISS_CHANCE for chance in chances) - 1)
