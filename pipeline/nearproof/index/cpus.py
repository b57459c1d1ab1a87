"""How many threads can run at once."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def usable_cpus(root: Path = Path("/")) -> int:
    """Within both the process's affinity and the CPU quotas of its cgroup and of those above."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder, names in _quota_files(root):
        with suppress(OSError):
            quota, period = " ".join((folder / name).read_text() for name in names).split()
            if quota.isdigit():  # no quota is "max" in cgroup v2, and -1 in v1
                cpus = min(cpus, math.ceil(int(quota) / int(period)))
    return cpus


def _quota_files(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Up to the top of the hierarchy, which is where most engines mount a container's own group."""
    mount, groups = root / "sys/fs/cgroup", root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield mount / group, ["cpu.max"]
            elif "cpu" in controllers.split(","):
                yield mount / "cpu" / group, ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
