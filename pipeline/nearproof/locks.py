"""Turns between processes. The kernel lets go of a lock however its holder ends."""

import fcntl
import os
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


@contextmanager
def try_folder(folder: Path, *, shared: bool) -> Iterator[bool]:
    """Whether the folder's lock could be had at once. If so, it is held until the block ends."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            is_ours = True
        except BlockingIOError:
            is_ours = False
        yield is_ours
    finally:
        os.close(descriptor)
