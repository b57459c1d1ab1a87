"""The threads of a build."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from nearproof.progress import Progress

BLOCK_VALUES = 1 << 20
"""The numbers in the block of rows that a thread works on. It bounds a build's working memory."""


def blocks_of(rows: int, dim: int) -> list[slice]:
    size = BLOCK_VALUES // max(dim, 128)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


@dataclass(frozen=True)
class Workers:
    kernel: str
    threads: int
    progress: Progress
    pool: ThreadPoolExecutor

    def each_block(
        self, shape: tuple[int, ...], work: Callable[[slice], None], what: str | None = None
    ) -> None:
        """Call `work` on consecutive blocks of rows. They do not depend on the thread count."""
        rows, dim = shape
        blocks = blocks_of(rows, dim)
        for block, _ in zip(blocks, self.pool.map(work, blocks), strict=True):
            if what:
                self.progress(what, block.stop, rows)


@contextmanager
def start_workers(kernel: str, threads: int, progress: Progress) -> Iterator[Workers]:
    # BLAS rounds differently on each number of threads, and the blocks keep all of ours busy.
    with threadpool_limits(1, "blas"):
        pool = ThreadPoolExecutor(threads)
        try:
            yield Workers(kernel, threads, progress, pool)
        finally:
            pool.shutdown(cancel_futures=True)
