"""A file that lives in memory and has no path, so only its descriptor leads to it."""

import ctypes
import os
from typing import BinaryIO

_MFD_CLOEXEC = 1


def open_memory_file(name: str) -> BinaryIO:
    """An empty file, open to read and write. `name` only labels it in /proc."""
    # conda-forge builds Python against a glibc older than this call, so its `os` lacks it.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), name)
    return os.fdopen(descriptor, "r+b")
