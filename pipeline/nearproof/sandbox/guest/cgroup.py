"""A container's limits and usage, read from inside, for cgroup v1 and v2."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_UNLIMITED = 1 << 60  # v1 spells "no limit" as a number near 2**63


@dataclass(frozen=True)
class Usage:
    anonymous_bytes: int = 0
    """Heap, stacks and shared memory: what the kernel cannot take back without swap."""
    cache_bytes: int = 0
    peak_bytes: int = 0
    """The kernel's own high-water mark of the two together, or 0 where it keeps none."""
    cpu_s: float = 0.0
    oom_kills: int = 0


def read_text(path: Path) -> str:
    """Nothing, for a file that this kernel does not have or a process that has just gone."""
    try:
        return path.read_text()
    except OSError:
        return ""


def read_counters(path: Path) -> dict[str, int]:
    """The lines of a kernel file that read `name 123` or `Name: 123 kB`."""
    rows = (line.replace(":", " ").split() for line in read_text(path).splitlines())
    return {
        row[0]: int(row[1]) * (1024 if row[-1] == "kB" else 1)
        for row in rows
        if len(row) > 1 and row[1].isdigit()
    }


def read_cpus(path: Path) -> list[int]:
    """The numbers in a kernel file that reads `0-3,8`."""
    spans = (span.split("-") for span in read_text(path).replace(",", " ").split())
    return [number for span in spans for number in range(int(span[0]), int(span[-1]) + 1)]


class Cgroup:
    """The control group of this process. A limit of None is one that is not in force."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._mount = root / "sys/fs/cgroup"
        self.version = 2 if (self._mount / "cgroup.controllers").exists() else 1
        lines = (line.split(":", 2) for line in read_text(root / "proc/self/cgroup").splitlines())
        self._paths = {name: path for _, names, path in lines for name in names.split(",")}

    def _file(self, name: str) -> Path:
        controller = name.partition(".")[0] if self.version == 1 else ""
        mount = self._mount / controller
        nested = mount / self._paths.get(controller, "").lstrip("/")
        # Most engines mount the container's own group as the root of the hierarchy.
        return (nested if nested.is_dir() else mount) / name

    def _number(self, name: str, column: int = 0) -> int | None:
        words = read_text(self._file(name)).split()
        if len(words) > column and words[column].isdigit() and int(words[column]) < _UNLIMITED:
            return int(words[column])
        return None

    def memory_limit(self) -> int | None:
        return self._number("memory.max" if self.version == 2 else "memory.limit_in_bytes")

    def swap_limit(self) -> int | None:
        if read_counters(self._root / "proc/meminfo").get("SwapTotal") == 0:
            return 0
        if self.version == 2:
            return self._number("memory.swap.max")
        both, memory = self._number("memory.memsw.limit_in_bytes"), self.memory_limit()
        return None if both is None or memory is None else both - memory

    def cpu_limit(self) -> float:
        """The tighter of the quota and the cpuset. Affinity is no limit: a process can widen it."""
        if self.version == 2:
            quota, period = self._number("cpu.max"), self._number("cpu.max", 1)
        else:
            quota, period = self._number("cpu.cfs_quota_us"), self._number("cpu.cfs_period_us")
        name = "cpuset.cpus.effective" if self.version == 2 else "cpuset.cpus"
        cpus = len(read_cpus(self._file(name))) or os.cpu_count() or 1
        return min(cpus, quota / period) if quota and period else cpus

    def pids_limit(self) -> int | None:
        return self._number("pids.max")

    def usage(self) -> Usage | None:
        """None where the kernel does not account for memory, or does not limit it.

        An engine that could set no limit has made no group, so this one holds other processes too.
        """
        stat = read_counters(self._file("memory.stat"))
        if not stat or self.memory_limit() is None:
            return None
        if self.version == 2:
            anonymous, cache, shared = stat["anon"], stat["file"], stat.get("shmem", 0)
            peak, events = self._number("memory.peak"), "memory.events"
            cpu_s = read_counters(self._file("cpu.stat")).get("usage_usec", 0) / 1e6
        else:
            anonymous, cache, shared = stat["rss"], stat["cache"], stat.get("shmem", 0)
            peak, events = self._number("memory.max_usage_in_bytes"), "memory.oom_control"
            cpu_s = (self._number("cpuacct.usage") or 0) / 1e9
        oom_kills = read_counters(self._file(events)).get("oom_kill", 0)
        return Usage(anonymous + shared, max(0, cache - shared), peak or 0, cpu_s, oom_kills)


def process_tree(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """A process's folder in /proc and those of all below it, each with those of its threads."""
    pending = [root]
    while pending:
        process = pending.pop()
        names = next(os.walk(process / "task"), ("", [], []))[1]
        threads = [process / "task" / name for name in names]
        for thread in threads:
            pending += (root.with_name(pid) for pid in read_text(thread / "children").split())
        yield process, threads


def process_usage(pid: int) -> Usage:
    """The resident memory of a process and its descendants, where no cgroup is theirs alone."""
    found = [read_counters(each / "status") for each, _ in process_tree(Path(f"/proc/{pid}"))]
    anonymous = sum(each.get("RssAnon", 0) + each.get("RssShmem", 0) for each in found)
    return Usage(anonymous, sum(each.get("RssFile", 0) for each in found))
