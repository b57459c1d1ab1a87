"""Which CPUs a run has. Runs on one machine take different ones, or take turns."""

import errno
import os
import random
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from nearproof.progress import Progress

CLAIM_NAME = "nearproof-cpu"
"""A claim is an abstract socket. All users see it, and it goes however its holder ends."""


def usable_cpus() -> list[int]:
    """Those that `taskset` or a scheduler left to us."""
    return sorted(os.sched_getaffinity(0))


@contextmanager
def claim_cpus(count: int, progress: Progress) -> Iterator[tuple[int, ...]]:
    """The first that no other run has. It holds none while it waits, so two cannot block."""
    usable = usable_cpus()
    while True:
        with ExitStack() as claims:
            free = (cpu for cpu in usable if _claim(cpu, claims))
            taken = tuple(cpu for _, cpu in zip(range(count), free, strict=False))
            if len(taken) == min(count, len(usable)):
                yield taken
                return
        progress("Waiting for another run to free its CPUs", 0, None)
        time.sleep(random.uniform(0.1, 0.3))


def _claim(cpu: int, claims: ExitStack) -> bool:
    try:
        claims.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0{CLAIM_NAME}-{cpu}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
