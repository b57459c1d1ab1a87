"""Folders that a submission wrote, and the page cache. No symlink is followed."""

import ctypes
import mmap
import os
import shutil
import stat
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

SCRATCH_PREFIX = ".scratch-"
"""Starts the name of whatever in a run's folder is of no use once the run has stopped."""
_ENTRY_BYTES = 4096


def _entries(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Everything below a folder. Raises `OSError` for one that cannot be listed."""
    pending = [folder]
    while pending:
        path = pending.pop()
        try:
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                pending += path.iterdir()
            if path != folder:
                yield path, status
        except (FileNotFoundError, NotADirectoryError):
            continue  # the stage is still running, and has just removed it


def regular_files(folder: Path) -> Iterator[tuple[Path, int]]:
    """Each file and its size."""
    return ((path, s.st_size) for path, s in _entries(folder) if stat.S_ISREG(s.st_mode))


def folder_bytes(folder: Path) -> int:
    """Empty files take a disk's inodes, and blocks can be reserved past the end of a file."""
    return sum(max(s.st_size, 512 * s.st_blocks, _ENTRY_BYTES) for _, s in _entries(folder))


def owners(folder: Path) -> set[int]:
    """The users who own a folder and what is in it."""
    return {folder.lstat().st_uid, *(status.st_uid for _, status in _entries(folder))}


@contextmanager
def work_folder(path: Path) -> Iterator[Path]:
    """A new folder for a stage to write in, removed afterwards whatever was done to it."""
    remove(path)  # a run that was killed may have left it
    path.mkdir()
    try:
        yield path
    finally:
        remove(path)


# Unlike shutil, the two tools below cope with locked folders and with any depth.


def unlock(path: Path) -> None:
    if not path.is_symlink():
        run_tool("chmod", "-R", "u+rwX", path.absolute())


def remove(*paths: Path) -> None:
    for path in filter(os.path.lexists, paths):
        unlock(path)
        run_tool("rm", "-rf", path.absolute())


def run_tool(*command: str | Path) -> str:
    """Returns its complaint, if it has one."""
    return subprocess.run(command, capture_output=True, text=True, errors="replace").stderr[-300:]


def evict_folder(folder: Path) -> None:
    """Put its files on the disk, and out of the page cache."""
    reset_page_cache([folder], 0)


def reset_page_cache(paths: Iterable[Path], room_bytes: int) -> None:
    """Leaves nothing there of what an earlier stage chose to read. Files and folders are evicted,
    and then read again whole if they all fit in `room_bytes`."""
    files: list[tuple[Path, int]] = []
    for path in map(Path.resolve, paths):
        files += [(path, path.stat().st_size)] if path.is_file() else regular_files(path)
    fits = sum(size for _, size in files) < room_bytes
    for path, _ in files:
        with suppress(PermissionError):  # then the stage cannot read it either
            evict(path)
            if fits:
                with path.open("rb") as file, Path(os.devnull).open("wb") as nowhere:
                    shutil.copyfileobj(file, nowhere, 1 << 20)


def evict(path: Path) -> None:
    """Drop a file from the page cache, but for the pages that some process has mapped."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if not os.fstatvfs(descriptor).f_flag & os.ST_RDONLY:
            os.fdatasync(descriptor)  # a dirty page would stay
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)


def cached_share(path: Path) -> float | None:
    """The share of a file that is in the page cache, or None where the kernel will not tell."""
    # mincore calls every page resident unless the caller owns the file or may write to it.
    if path.stat().st_uid != os.geteuid() and not os.access(path, os.W_OK):
        return None
    mapped = np.memmap(path, np.uint8, "r")
    pages = np.zeros(-(-mapped.size // mmap.PAGESIZE), np.uint8)
    failed = ctypes.CDLL(None).mincore(
        ctypes.c_void_p(mapped.ctypes.data),
        ctypes.c_size_t(mapped.size),
        ctypes.c_void_p(pages.ctypes.data),
    )
    return None if failed else float(np.count_nonzero(pages & 1) / pages.size)
