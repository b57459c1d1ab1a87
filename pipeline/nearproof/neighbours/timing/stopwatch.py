"""Times a stage by the host's clock, and tells whether the rest of the machine slowed it."""

import time
from dataclasses import dataclass

from nearproof.sandbox.session import Stage

TOLERATED_SHARE = 0.1
"""Of a timing, what it may lose. That is less than the difference at which runs share a rank."""
_WINDOW_S = 0.25
"""Linux counts a CPU's idle time in hundredths of a second, so other programs show only in many."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    lost_s: float
    """The most of `seconds` that a busy machine can be to blame for. It is never taken off."""
    is_disturbed: bool

    def __add__(self, other: "Timing") -> "Timing":
        seconds, lost_s = self.seconds + other.seconds, self.lost_s + other.lost_s
        is_disturbed = (self.is_disturbed or other.is_disturbed) and is_much(lost_s, seconds)
        return Timing(seconds, lost_s, is_disturbed)


def is_much(lost_s: float, of_s: float) -> bool:
    return lost_s > TOLERATED_SHARE * of_s


class Stopwatch:
    """It runs from when it is made."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._before = stage, stage.spent()
        self._host_cpu_s, self._started = time.process_time(), time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def stop(self) -> Timing:
        """An entry can make its own threads wait, but it cannot make other programs run."""
        seconds, spent = self.seconds, self._stage.spent() - self._before
        lost_s = min(seconds, spent.lost_s + spent.host_late_s)
        if not is_much(lost_s, seconds):
            return Timing(seconds, lost_s, False)
        time.sleep(max(0, _WINDOW_S - self.seconds))
        spent = self._stage.spent() - self._before
        # An entry can keep us busy, with its log for one. That shows in both of the other figures.
        ours_s = 2 * (time.process_time() - self._host_cpu_s)
        others_s = spent.others_s + spent.host_late_s - ours_s
        return Timing(seconds, lost_s, is_much(others_s, self.seconds))
