"""The threads of a build."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Self

from threadpoolctl import threadpool_limits

from nearproof.progress import Progress

BLOCK_VALUES = 1 << 20
"""The numbers in the block of rows that a thread works on. It bounds a build's working memory."""
THREAD_BYTES = 12 * BLOCK_VALUES
"""A thread holds a block in float32, centred, and projected."""


def blocks_of(rows: int, dim: int) -> list[slice]:
    size = BLOCK_VALUES // max(dim, 128)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def block_bytes(rows: int, dim: int, threads: int = 1) -> int:
    """What the blocks of so many threads take together."""
    return min(threads * THREAD_BYTES, rows * dim * THREAD_BYTES // BLOCK_VALUES)


@dataclass(frozen=True)
class Workers:
    """No result may depend on `threads`. So plan for one, and give the others what is left."""

    kernel: str
    threads: int
    progress: Progress

    def within(self, spare_bytes: float) -> Self:
        """One thread, and as many of the others as this memory has room for."""
        more = min(self.threads - 1, max(spare_bytes, 0) / THREAD_BYTES)
        return replace(self, threads=1 + int(more))

    def each_block(
        self, shape: tuple[int, ...], work: Callable[[slice], None], what: str | None = None
    ) -> None:
        """Call `work` on consecutive blocks of rows. They do not depend on the thread count."""
        rows, dim = shape
        blocks = blocks_of(rows, dim)
        # The allocator keeps what a thread has freed. Once that has ended, the next one reuses it.
        pool = ThreadPoolExecutor(self.threads)
        try:
            for block, _ in zip(blocks, pool.map(work, blocks), strict=True):
                if what:
                    self.progress(what, block.stop, rows)
        finally:
            pool.shutdown(cancel_futures=True)


class _SerialBlas:
    """BLAS rounds differently on each number of threads, and the blocks keep all of ours busy.

    Its limit holds for the whole process, so only the last of several builds may lift it.
    """

    def __init__(self) -> None:
        self._lock, self._builds, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._builds:
                self._limit.enter_context(threadpool_limits(1, "blas"))
            self._builds += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._builds -= 1
            if not self._builds:
                self._limit.close()


_SERIAL_BLAS = _SerialBlas()


@contextmanager
def start_workers(kernel: str, threads: int, progress: Progress) -> Iterator[Workers]:
    with _SERIAL_BLAS:
        yield Workers(kernel, threads, progress)
