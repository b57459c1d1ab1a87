"""What a run has to itself. Runs on one machine take different CPUs and data, or take turns."""

import errno
import random
import socket
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from nearproof.progress import Progress
from nearproof.sandbox.topology import choose_cpus, shape_of, usable_cpus

CLAIM_NAME = "nearproof"
"""A claim is an abstract socket. All users see it, and it goes however its holder ends."""
_READERS = 64
_shared: ContextVar[dict[str, tuple[int, ...]] | None] = ContextVar("shared", default=None)


@contextmanager
def sharing_claims() -> Iterator[None]:
    """For jobs that run inside each other, and take turns by themselves: an inner one gets what an
    outer one holds, where it would otherwise wait for ever."""
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


@contextmanager
def claim_cpus(count: int, progress: Progress) -> Iterator[tuple[int, ...]]:
    """A run claims whole cores, so that no other run gets the threads that it leaves idle.

    It waits for CPUs that are as good as those of an idle machine, or it could not be ranked.
    """
    usable = usable_cpus()
    best = shape_of(choose_cpus(usable, count))

    def choose(taken: Collection[int]) -> dict[int, int]:
        cpus = choose_cpus([cpu for cpu in usable if cpu.core not in taken], count)
        is_as_good = shape_of(cpus) == best and len(cpus) == min(count, len(usable))
        return {cpu.number: cpu.core for cpu in cpus if is_as_good}

    with _claim("cpu", choose, "its CPUs", progress) as numbers:
        yield numbers


def claim_file(path: Path, is_alone: bool, progress: Progress) -> AbstractContextManager[object]:
    """Runs share a file's page cache, so one whose time depends on that has the file alone.

    A run claims its file before its CPUs, so that two cannot wait for each other.
    """

    def choose(taken: Collection[int]) -> dict[int, int]:
        free = [place for place in range(_READERS) if place not in taken]
        return {place: place for place in (free * (not taken) if is_alone else free[:1])}

    return _claim(f"{path.stat().st_dev}-{path.stat().st_ino}", choose, "the dataset", progress)


@contextmanager
def _claim(
    name: str, choose: Callable[[Collection[int]], Mapping[int, int]], what: str, progress: Progress
) -> Iterator[tuple[int, ...]]:
    """`choose` is told the places that other runs have. It returns what it wants, each with the
    place to claim for it, or nothing to wait. No place is held meanwhile."""
    taken: set[int] = set()
    held = {} if (shared := _shared.get()) is None else shared
    if name in held:
        yield held[name]
        return
    while True:
        if not (wanted := choose(taken)):
            progress(f"Waiting for another run to free {what}", 0, None)
            time.sleep(random.uniform(0.1, 0.3))
            taken.clear()
            continue
        with ExitStack() as claims:
            refused = {at for at in set(wanted.values()) if not _bind(f"{name}-{at}", claims)}
            if not refused:
                held[name] = tuple(wanted)
                claims.callback(held.pop, name)
                yield held[name]
                return
        taken |= refused


def _bind(name: str, claims: ExitStack) -> bool:
    try:
        claims.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0{CLAIM_NAME}-{name}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
