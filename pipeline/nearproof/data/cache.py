"""Files that are made once and kept: written whole or not at all, and named for their inputs."""

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nearproof.errors import MachineError
from nearproof.locks import wait_for_lock
from nearproof.paths import cache_folder
from nearproof.progress import Progress

_FORMAT_VERSION = 1
DRAFT_SUFFIX = ".nearproof-draft"
_ABANDONED_AFTER_S = 3600


def cache_name(*inputs: object) -> str:
    """A file name that changes with any of `inputs`, and with the cache's format."""
    return hashlib.sha256(repr((_FORMAT_VERSION, inputs)).encode()).hexdigest()[:24]


def cache_path(kind: str, name: str) -> Path:
    return cache_folder() / kind / name


def stamp(path: Path) -> tuple[str, int, int, int]:
    """What tells, without reading a file, that it is still the same."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ino


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes the folder of `path`, and blames the machine for any failure to write there."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise MachineError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` only once it is complete and on disk."""
    draft = path.with_name(f".{uuid.uuid4().hex}{DRAFT_SUFFIX}")
    try:
        with writing(path):
            with draft.open("x+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def make_once(path: Path, make: Callable[[], None], progress: Progress) -> None:
    """Calls `make` unless `path` exists, in one process at a time.

    Otherwise the slower of two runs would replace the file while the quicker one reads it.
    """
    if path.exists():
        return
    lock_path = cache_path("locks", cache_name(path.parent.name, path.name))
    with ExitStack() as stack:
        with writing(lock_path):
            lock = stack.enter_context(lock_path.open("a"))
            wait_for_lock(lock, "Waiting for another run to prepare the same data", progress)
        if not path.exists():
            make()


def remembered(kind: str, name: str, find: Callable[[], str]) -> str:
    """What `find` returned when it was first called under this name."""
    record = cache_path(kind, name)
    if not record.exists():
        text = find()
        with atomic_write(record) as file:
            file.write(text.encode())
    return record.read_text()


def require_space(path: Path, needed_bytes: int, purpose: str) -> None:
    """Checks the disk under `path`, after removing the drafts that killed processes left there."""
    with writing(path):
        for draft in path.parent.glob(f".*{DRAFT_SUFFIX}"):
            with suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_S:
                    draft.unlink()
        free_bytes = shutil.disk_usage(path.parent).free
    if free_bytes < needed_bytes:
        raise MachineError(
            f"{purpose} needs {needed_bytes / 2**30:.2f} GiB, and {path.parent} has "
            f"{free_bytes / 2**30:.2f} GiB free. Make room, or set NEARPROOF_CACHE to another disk."
        )
