"""Measures how much of a stage's time the rest of the machine took away.

A stage that waits for a CPU may only be waiting for its own threads, and another program on its
CPUs may use only what it left idle. So time counts as lost only as far as both happened at once.
A program on the other thread of a core makes nobody wait, but takes up to half of that core.
"""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path

from nearproof.sandbox.guest.cgroup import process_tree, read_cpus, read_text

_TICK_S = 1 / os.sysconf("SC_CLK_TCK")
_MOST_RIVALS = 50
"""How many others a thread that has gone is assumed to have shared its CPU with, at most."""


class Meter:
    """Totals for this process and all below it. `lost_s` errs on the high side."""

    def __init__(self, cgroup_cpu_s: float = 0, root: Path = Path("/")) -> None:
        self._proc, self._cpus = root / "proc", os.sched_getaffinity(0)
        siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        self._beside = {
            other: own
            for own in self._cpus
            for other in read_cpus(root / siblings.format(own))
            if other not in self._cpus
        }
        """The threads of the stage's cores that are not its own, each with one that is."""
        self._busy_s = self._read_busy()
        self._threads: dict[str, tuple[float, float]] = {}
        self._machine, self._used_s = self._read_machine(), cgroup_cpu_s or _own_cpu_s()
        self.cpu_s = self.lost_s = self.others_s = 0.0

    def update(self, cgroup_cpu_s: float = 0, is_near_memory_limit: bool = False) -> None:
        """No process can hide its CPU time from a cgroup. Without one, processes are added up."""
        before, self._machine = self._machine, self._read_machine()
        elapsed, idle, stolen, stalled = (
            now - then for now, then in zip(self._machine, before, strict=True)
        )
        summed_s, ran, waited = self._read_stage()
        used_s = cgroup_cpu_s or summed_s
        own, self._used_s = max(0.0, used_s - self._used_s), used_s
        # At its own limit, a stage's reclaim shows as the machine's memory pressure too.
        stalled *= not is_near_memory_limit
        others = len(self._cpus) * elapsed - idle - stolen - own
        self.cpu_s += own
        # Without a cpuset, the stage may have been on those threads itself.
        shared = max(0.0, self._shared_s() + min(0.0, others)) / 2
        self.others_s += (others + stolen + shared) / len(self._cpus) + stalled
        others, lost = max(0.0, others), 0.0
        if own:
            # A thread takes its counters with it. A fair scheduler made it wait in proportion.
            waited += max(0.0, own - ran) * min(others / (own + idle), _MOST_RIVALS)
            lost = min(waited, others) + stolen * own / (own + others) + min(own / 2, shared)
        # That is CPU time, and a stage that keeps many CPUs busy makes it up in less.
        self.lost_s += min(elapsed, lost * elapsed / max(elapsed, own + lost) + stalled)

    def _read_machine(self) -> tuple[float, ...]:
        """The time, and the seconds that were idle, stolen and short of memory."""
        ours = self._read_ticks(self._cpus).values()
        idle = sum(ticks[3] + ticks[4] for ticks in ours) * _TICK_S
        stolen = sum(ticks[7] for ticks in ours) * _TICK_S
        # The last line is `full`: the time in which all who wanted to run were stalled.
        stalled_us = read_text(self._proc / "pressure/memory").rpartition("total=")[2]
        return time.monotonic(), idle, stolen, int(stalled_us or 0) / 1e6

    def _shared_s(self) -> float:
        """Since the last call, the most time in which a core had two threads at work."""
        before, self._busy_s = self._busy_s, self._read_busy()
        busy = {cpu: now - before.get(cpu, now) for cpu, now in self._busy_s.items()}
        return sum(min(busy.get(cpu, 0) for cpu in pair) for pair in self._beside.items())

    def _read_busy(self) -> dict[int, float]:
        ticks = self._read_ticks({*self._beside, *self._beside.values()}) if self._beside else {}
        return {cpu: sum(each[:3]) * _TICK_S for cpu, each in ticks.items()}

    def _read_ticks(self, cpus: Collection[int]) -> dict[int, list[int]]:
        """By CPU: user, nice, system, idle, iowait, irq, softirq and steal."""
        names = {f"cpu{number}": number for number in cpus}
        rows = (line.split() for line in read_text(self._proc / "stat").splitlines())
        return {names[row[0]]: list(map(int, row[1:9])) for row in rows if row[0] in names}

    def _read_stage(self) -> tuple[float, float, float]:
        """Its processes' CPU time. And since the last call, how long its threads ran and waited."""
        total_s, threads = _own_cpu_s(), {}
        for process, its_threads in islice(process_tree(self._proc / "self"), 1, None):
            with suppress(OSError, IndexError):  # it has just gone
                reaped = read_text(process / "stat").rpartition(")")[2].split()
                total_s += _cpu_s(int(process.name)) + (int(reaped[13]) + int(reaped[14])) * _TICK_S
            for thread in its_threads:
                if counters := read_text(thread / "schedstat").split():
                    threads[thread.name] = int(counters[0]) / 1e9, int(counters[1]) / 1e9
        threads["meter"] = time.process_time(), 0
        ran = waited = 0.0
        for name, (ran_s, waited_s) in threads.items():
            ran_before, waited_before = self._threads.get(name, (0, 0))
            ran += max(0, ran_s - ran_before)
            waited += max(0, waited_s - waited_before)
        self._threads = threads
        return total_s, ran, waited


def _own_cpu_s() -> float:
    return time.process_time() + sum(os.times()[2:4])


def _cpu_s(pid: int) -> float:
    """Of a process's threads, past ones included. The number is `clock_getcpuclockid`'s."""
    return time.clock_gettime(~pid << 3 | 2)
