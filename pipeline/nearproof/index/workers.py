"""The threads of a build."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from threadpoolctl import threadpool_limits

from nearproof.index import _native
from nearproof.progress import Progress, silent

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_VALUES = 1 << 20
"""The numbers in the block of rows that a thread works on. It bounds a build's working memory."""
THREAD_BYTES = 12 * BLOCK_VALUES
"""A thread holds a block in float32, centred, and projected."""
_BLOCKS_IN_A_BATCH = 16
"""For each thread."""


def blocks_of(rows: int, dim: int, together: int = 1) -> list[slice]:
    size = together * BLOCK_VALUES // max(dim, 128)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def small_blocks_of(rows: int, dim: int) -> list[slice]:
    """For a sample, of which `blocks_of` would make too few for the threads."""
    return blocks_of(rows, 4 * max(dim, 128))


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
        """Call `work` on each block of rows. The blocks do not depend on the thread count."""
        rows, dim = shape

        def report(share: float) -> None:
            if what:
                self.progress(what, round(share * rows), rows)

        self.map(work, blocks_of(rows, dim), report)

    def batches(self, shape: tuple[int, ...], what: str | None = None) -> Iterator[slice]:
        """For work that the engine shares out itself, and so without the GIL.

        Python reports the progress, and sees an interrupt, only between two batches.
        """
        rows, dim = shape
        for batch in blocks_of(rows, dim, _BLOCKS_IN_A_BATCH * self.threads):
            yield batch
            if what:
                self.progress(what, batch.stop, rows)

    def map(
        self,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        report: Callable[[float], None] | None = None,
    ) -> list[Result]:
        """The results in order, or the error of the first item that has one.

        `report` gets the share that is done, and only the calling thread calls it.
        """
        results: dict[int, Result] = {}
        errors: dict[int, BaseException] = {}

        def attempt(number: int, worker: int) -> None:
            if errors and min(list(errors)) < number:
                return
            try:
                results[number] = work(items[number])
                if report and worker == 0 and (done := len(results)) < len(items):
                    report(done / len(items))
            except BaseException as error:
                # An interrupt, or an error of `report`, stops the earlier items too.
                is_own = isinstance(error, Exception) and number not in results
                errors[number if is_own else -1] = error

        _native.share(len(items), min(self.threads, len(items)), attempt)
        if errors:
            raise errors[min(errors)]
        if report and items:
            report(1)
        return [results[number] for number in range(len(items))]


ALONE = Workers("portable", 1, silent)
"""For work that needs no kernel, where a caller has no threads to give."""


class _SerialBlas:
    """BLAS rounds differently on each number of threads, and the blocks keep all of ours busy.

    Its limit holds for the whole process, so only the last of several builds may lift it.
    """

    def __init__(self) -> None:
        self._lock, self._builds, self._limit = threading.Lock(), 0, ExitStack()
        # A child must not be born with the lock taken.
        release = self._lock.release
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=release, after_in_child=release
        )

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
