"""Folders that a submission wrote, and the page cache. No symlink is followed."""

import ctypes
import mmap
import os
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np


def regular_files(folder: Path) -> Iterator[tuple[Path, int]]:
    """Each file and its size. Raises `OSError` for a folder that cannot be listed."""
    pending = [folder]
    while pending:
        path = pending.pop()
        try:
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                pending += path.iterdir()
            elif stat.S_ISREG(status.st_mode):
                yield path, status.st_size
        except (FileNotFoundError, NotADirectoryError):
            continue  # the stage is still running, and has just removed it


def folder_bytes(folder: Path) -> int:
    return sum(size for _, size in regular_files(folder))


@contextmanager
def work_folder(path: Path) -> Iterator[Path]:
    """A new folder for a stage to write in, removed afterwards whatever was done to it."""
    path.mkdir()
    try:
        yield path
    finally:
        # Unlike shutil, these two cope with locked folders and with any depth.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, path.absolute()], stderr=subprocess.DEVNULL, check=False)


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
