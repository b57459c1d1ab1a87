"""The CPU time of one call, split into what is serial and what threads share."""

import ctypes
import heapq
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from nearproof.index import _native

TICK_S = 0.001


@dataclass(frozen=True)
class Phase:
    """Work that the threads share. It ends when the last of them has finished."""

    threads: int
    pieces_s: list[float]

    def stretches(self) -> list[deque[float]]:
        ends = [len(self.pieces_s) * at // self.threads for at in range(self.threads + 1)]
        return [deque(self.pieces_s[ends[at] : ends[at + 1]]) for at in range(self.threads)]

    def longest_s(self) -> float:
        """As in team.cpp, a thread that has done its stretch takes from the ends of the next."""
        stretches, clocks = self.stretches(), [(0.0, thread) for thread in range(self.threads)]
        for _ in self.pieces_s:
            now_s, thread = clocks[0]
            own, *others = stretches[thread:] + stretches[:thread]
            piece_s = own.popleft() if own else next(filter(None, others)).pop()
            heapq.heapreplace(clocks, (now_s + piece_s, thread))
        return max(clocks)[0]


@dataclass(frozen=True)
class Timeline:
    serial_s: float
    """The caller's time outside the phases, and what it takes to start them."""
    gil_s: float
    """Within the phases, where only one thread at a time can hold Python's global lock."""
    phases: list[Phase]

    @property
    def work_s(self) -> float:
        return self.serial_s + sum(sum(phase.pieces_s) for phase in self.phases)

    @property
    def critical_s(self) -> float:
        return self.serial_s + self.gil_s + sum(phase.longest_s() for phase in self.phases)


def timeline_of(call: Callable[[], object]) -> Timeline:
    """Each thread is timed by its own CPU clock, so there may be more of them than CPUs."""
    counter, own_s = _gil_counter(), []

    def timed() -> None:
        started_s = time.thread_time()
        call()
        own_s.append(time.thread_time() - started_s)

    counter.start_counting()
    started_s = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, TICK_S, TICK_S)
    try:
        found = _native.time_phases(timed)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    ticks, held = (ctypes.c_long.in_dll(counter, name) for name in ("ticks", "ticks_under_gil"))
    helpers_gil_s = (time.process_time() - started_s) * held.value / max(ticks.value, 1)
    phases = [Phase(threads, [ns / 1e9 for ns in pieces]) for threads, pieces, _ in found]
    # The caller's ticks do not tell a phase from the rest, so its share is taken to be like theirs.
    by_all_s = sum(sum(phase.pieces_s) for phase in phases)
    by_helpers_s = by_all_s - sum(sum(phase.stretches()[0]) for phase in phases)
    gil_s = helpers_gil_s and helpers_gil_s * by_all_s / by_helpers_s
    return Timeline(own_s[0] - sum(ns for _, _, ns in found) / 1e9, gil_s, phases)


@cache
def _gil_counter() -> ctypes.CDLL:
    with TemporaryDirectory() as folder:
        library, source = Path(folder, "gil.so"), Path(__file__).with_name("gil.c")
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(str(library))
