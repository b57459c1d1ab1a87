"""What a run has to itself. Runs on one machine take different CPUs and data, or take turns."""

import errno
import os
import random
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import islice
from pathlib import Path

from nearproof.progress import Progress

CLAIM_NAME = "nearproof"
"""A claim is an abstract socket. All users see it, and it goes however its holder ends."""
_READERS = 64


def usable_cpus() -> list[int]:
    """Those that `taskset` or a scheduler left to us."""
    return sorted(os.sched_getaffinity(0))


def claim_cpus(count: int, progress: Progress) -> AbstractContextManager[tuple[int, ...]]:
    return _claim("cpu", usable_cpus(), count, "its CPUs", progress)


def claim_file(path: Path, is_alone: bool, progress: Progress) -> AbstractContextManager[object]:
    """Runs share a file's page cache, so one whose time depends on that has the file alone.

    A run claims its file before its CPUs, so that two cannot wait for each other.
    """
    name, count = f"{path.stat().st_dev}-{path.stat().st_ino}", _READERS if is_alone else 1
    return _claim(name, range(_READERS), count, "the dataset", progress)


@contextmanager
def _claim(
    name: str, places: Sequence[int], count: int, what: str, progress: Progress
) -> Iterator[tuple[int, ...]]:
    """The first places that no other run has. It holds none while it waits."""
    while True:
        with ExitStack() as claims:
            free = (place for place in places if _bind(f"{name}-{place}", claims))
            taken = tuple(islice(free, count))
            if len(taken) == min(count, len(places)):
                yield taken
                return
        progress(f"Waiting for another run to free {what}", 0, None)
        time.sleep(random.uniform(0.1, 0.3))


def _bind(name: str, claims: ExitStack) -> bool:
    try:
        claims.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0{CLAIM_NAME}-{name}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
