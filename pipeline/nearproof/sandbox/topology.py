"""Chooses a stage's CPUs by the cores, caches and sockets that they are part of."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from nearproof.sandbox.guest.cgroup import read_cpus, read_text

DEVICES = Path("/sys/devices")
_FULL_CAPACITY, _CAPACITY_STEP = 1024, 128
"""Cores of one design differ a little in their capacity, and still count as equals."""


@dataclass(frozen=True)
class Cpu:
    """A hardware thread. A core, a last-level cache and a socket each go by their lowest CPU."""

    number: int
    core: int
    cache: int
    node: str
    socket: int
    slowness: int
    """0, but for the efficiency cores of a hybrid CPU."""


class Shape(NamedTuple):
    """How many of each a set of CPUs has a part in."""

    sockets: int
    nodes: int
    caches: int
    cores: int
    slow_cores: int


def usable_cpus() -> list[Cpu]:
    """Those that `taskset` or a scheduler left to us."""
    return describe_cpus(os.sched_getaffinity(0))


def describe_cpus(numbers: Iterable[int]) -> list[Cpu]:
    """Where the kernel tells nothing, each is a core of its own in one socket."""
    efficient = read_cpus(DEVICES / "cpu_atom/cpus")

    def describe(number: int) -> Cpu:
        folder = DEVICES / f"system/cpu/cpu{number}"
        socket = min(read_cpus(folder / "topology/core_siblings_list"), default=0)
        caches = map(read_cpus, folder.glob("cache/index*/shared_cpu_list"))
        capacity = int(read_text(folder / "cpu_capacity") or _FULL_CAPACITY)
        return Cpu(
            number,
            core=min(read_cpus(folder / "topology/thread_siblings_list"), default=number),
            cache=min(max(caches, key=len, default=()), default=socket),
            node=next(folder.glob("node*"), Path()).name,
            socket=socket,
            slowness=max((_FULL_CAPACITY - capacity) // _CAPACITY_STEP, int(number in efficient)),
        )

    return [describe(number) for number in sorted(numbers)]


def shape_of(cpus: Sequence[Cpu]) -> Shape:
    parts = (set(map(attrgetter(part), cpus)) for part in ("socket", "node", "cache", "core"))
    sockets, nodes, caches, cores = map(len, parts)
    return Shape(sockets, nodes, caches, cores, len({cpu.core for cpu in cpus if cpu.slowness}))


def choose_cpus(among: Sequence[Cpu], count: int) -> list[Cpu]:
    """A thread of every core before a second of any, fast cores first, and close together."""
    tiers = defaultdict[tuple[int, int], list[Cpu]](list)
    for core in _groups(among, attrgetter("core")):
        for thread, cpu in enumerate(core):
            tiers[thread, cpu.slowness].append(cpu)
    chosen: list[Cpu] = []
    for tier in sorted(tiers):
        chosen += _packed(tiers[tier], count - len(chosen), ("socket", "node", "cache"))
    return sorted(chosen, key=attrgetter("number"))


def best_cpus(count: int) -> list[int]:
    """The numbers of those that a run gets on an idle machine."""
    return [cpu.number for cpu in choose_cpus(usable_cpus(), count)]


def _packed(cpus: list[Cpu], count: int, levels: Sequence[str]) -> list[Cpu]:
    """In as few of the first level as can be, and within those, of the next."""
    if not levels or count >= len(cpus):
        return cpus[:count]
    groups = sorted(_groups(cpus, attrgetter(levels[0])), key=len, reverse=True)
    if roomy := [group for group in groups if len(group) >= count]:
        return min((_packed(group, count, levels[1:]) for group in roomy), key=shape_of)
    rest = [cpu for group in groups[1:] for cpu in group]
    return groups[0] + _packed(rest, count - len(groups[0]), levels)


def _groups(cpus: Iterable[Cpu], key: Callable[[Cpu], Hashable]) -> Iterable[list[Cpu]]:
    groups = defaultdict[Hashable, list[Cpu]](list)
    for cpu in cpus:
        groups[key(cpu)].append(cpu)
    return groups.values()
