"""Files that are made once and kept: written whole or not at all, and named for their inputs.

Each has a seal, its size and time as it was written, by which a damaged one is made again.
"""

import hashlib
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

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
            put_in_place(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()


def put_in_place(draft: Path, path: Path) -> None:
    """Renames a finished file, and seals it if it belongs to the cache."""
    if seal := _seal_path(path):
        status = draft.stat()
        seal.parent.mkdir(parents=True, exist_ok=True)
        # The draft's name keeps two writers apart.
        (new := seal.with_name(draft.name)).write_text(f"{status.st_size} {status.st_mtime_ns}\n")
        new.replace(seal)
    draft.replace(path)


def is_whole(path: Path) -> bool:
    """Whether a file is as it was written. One without a seal only has to hold something."""
    if not path.is_file() or not (status := path.stat()).st_size:
        return False
    size, time_ns = _seal(path) or (status.st_size, status.st_mtime_ns)
    if path.is_relative_to(cache_folder() / "downloads"):  # a user may put their own copy there
        return status.st_size >= size
    return (status.st_size, status.st_mtime_ns) == (size, time_ns)


def _seal(path: Path) -> tuple[int, int] | None:
    seal = _seal_path(path)
    found = seal and seal.is_file() and re.fullmatch(rb"(\d+) (\d+)\n", seal.read_bytes())
    return (int(found[1]), int(found[2])) if found else None


def _seal_path(path: Path) -> Path | None:
    if not path.is_relative_to(cache_folder()):
        return None
    return cache_path("seals", cache_name(path.relative_to(cache_folder()).parts))


def make_once(path: Path, make: Callable[[], None], progress: Progress) -> None:
    """Calls `make` unless `path` is whole, in one process at a time.

    Otherwise the slower of two runs would replace the file while the quicker one reads it.
    """
    if is_whole(path):
        return
    lock_path = cache_path("locks", cache_name(path.parent.name, path.name))
    with ExitStack() as stack:
        with writing(lock_path):
            lock = stack.enter_context(lock_path.open("a"))
            wait_for_lock(lock, "Waiting for another run to prepare the same data", progress)
        if not is_whole(path):
            make()


def remembered(kind: str, name: str, find: Callable[[], str]) -> str:
    """What `find` returned when it was first called under this name."""
    record = cache_path(kind, name)
    if not (_seal(record) and is_whole(record)):
        text = find()
        with atomic_write(record) as file:
            file.write(text.encode())
        return text
    return record.read_text()


def stored_arrays(path: Path) -> dict[str, NDArray[Any]] | None:
    """Those of an .npz file, unless it is missing or fails its own checksums."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
            return dict(stored) if is_whole(path) else None
    except MemoryError:
        raise
    except Exception:  # zipfile and numpy have an error for each part that can be damaged
        return None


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
