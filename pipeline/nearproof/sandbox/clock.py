"""A stage's time limit, and the time that the machine took from it."""

import operator
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from nearproof.sandbox.guest.cgroup import read_text
from nearproof.sandbox.outcome import Failure
from nearproof.spec.units import format_duration

_PATIENCE_S = 5.0


@dataclass(frozen=True)
class Spent:
    """Seconds since a stage began. The difference of two covers the time between them."""

    cpu_s: float = 0
    lost_s: float = 0
    """In which other programs, the hypervisor or a shortage of memory kept the stage waiting."""
    others_s: float = 0
    """What those took from each of its CPUs on average, whether or not the stage wanted it."""
    host_late_s: float = 0
    """In which nearproof itself, outside the stage, was stopped or waiting for a CPU."""
    watching_s: float = 0
    """The CPU time that watching the stage took. An entry can raise it, as with a long log."""

    @property
    def excused_s(self) -> float:
        """Our watching shows in both figures, and is no sign of a busy machine."""
        return max(0, self.lost_s + self.host_late_s - 2 * self.watching_s)

    def __sub__(self, earlier: "Spent") -> "Spent":
        return Spent(*(now - vars(earlier)[name] for name, now in vars(self).items()))


class Clock:
    """The monitor's thread feeds it, and the thread that made it reads it."""

    def __init__(self, stage: str, timeout_s: float) -> None:
        self.subject = f"The {stage} stage"
        """What a sentence about its end starts with."""
        self._driver = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
        self._before = self._read_host()
        self._unheard_s = self._heard_at = self._metered_at = 0.0
        self._meter = (0.0, 0.0, 0.0)
        self.restart(timeout_s)

    def restart(self, timeout_s: float) -> None:
        self.timeout_s, self.overran = timeout_s, False
        self._limit = time.monotonic() + timeout_s, self.totals()

    def credit(self, seconds: float) -> None:
        self._limit = self._limit[0] + seconds, self._limit[1]

    def totals(self) -> Spent:
        waited_s, watching_s = map(operator.sub, self._read_host(), self._before)
        return Spent(*self._meter, self._unheard_s + waited_s, watching_s)

    def hear(self, sent_at: float, meter: tuple[float, float, float] | None) -> None:
        """A report of the supervisor, whose monotonic clock is the host's."""
        now = time.monotonic()
        self._unheard_s += max(0, now - max(sent_at, self._heard_at))
        self._heard_at = now
        if meter:
            self._meter, self._metered_at = meter, sent_at

    def is_overdue(self, now: float) -> bool:
        return now > self._limit[0]

    def verdict(self, now: float) -> Failure | None:
        """For an overdue stage. It runs on for as long as lost time may explain that."""
        deadline, at_start = self._limit
        if self._metered_at < deadline and now < deadline + _PATIENCE_S:
            return None
        since = self.totals() - at_start
        if now - deadline > since.excused_s:
            limit = format_duration(self.timeout_s)
            return Failure("timeout", f"{self.subject} ran past its {limit}.")
        self.overran = True
        return self.excuse() if now - deadline > max(self.timeout_s, _PATIENCE_S) else None

    def excuse(self) -> Failure:
        since = self.totals() - self._limit[1]
        reason = (
            f"{self.subject} ran past its {format_duration(self.timeout_s)}, but a busy "
            f"machine took up to {format_duration(since.excused_s)} from it. "
            "Resume the run when the machine is quieter."
        )
        return Failure("interrupted", reason, machine_fault=True)

    def _read_host(self) -> tuple[float, float]:
        """How long the thread that drives the stage has waited for a CPU, and the others ran."""
        ran_ns, waited_ns, _ = map(int, read_text(self._driver).split() or (0, 0, 0))
        return waited_ns / 1e9, time.process_time() - ran_ns / 1e9
