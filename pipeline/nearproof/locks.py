"""Turns between processes. The kernel lets go of a lock however its holder ends."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from nearproof.progress import Progress


def wait_for_lock(file: IO[Any], waiting: str, progress: Progress) -> None:
    """Holds the lock until `file` is closed. `waiting` is shown while another has it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        progress(waiting, 0, None)
        fcntl.flock(file, fcntl.LOCK_EX)


@contextmanager
def exclusive(path: Path, what: str, progress: Progress) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        wait_for_lock(lock, what, progress)
        yield
