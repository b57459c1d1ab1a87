"""A fresh process for each measurement, and what the kernel says of its memory."""

import ctypes
import gc
import multiprocessing
import os
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import TypeVar

from nearproof.errors import MachineError

T = TypeVar("T")


def isolated(label: str, work: Callable[[], T], threads: int) -> T:
    """Calls `work` in a new interpreter whose thread pools hold at most `threads`."""
    os.environ.update(OMP_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS=str(threads))
    # Our index asks for huge pages. This gives them to the libraries that do not.
    os.environ["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(work).result()
        except BrokenProcessPool:
            raise MachineError(f"{label} crashed or ran out of memory.") from None
        except (MemoryError, RuntimeError) as error:  # what native libraries raise
            raise MachineError(f"{label} failed: {error!r}") from error


def resident_bytes() -> int:
    """Memory in use now, less cached files and what the allocator only keeps for later."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return _status_bytes("VmRSS") - _status_bytes("RssFile")


def restart_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def peak_bytes() -> int:
    """Right only if the files now mapped were resident all along."""
    return _status_bytes("VmHWM") - _status_bytes("RssFile")


def _status_bytes(field: str) -> int:
    (kib,) = re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return int(kib) * 1024
