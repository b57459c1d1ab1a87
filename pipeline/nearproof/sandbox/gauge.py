"""Storage that only the engine can measure. It may be slow to, so it is asked from a thread."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from nearproof.errors import MachineError

_INTERVAL_S = 1.0
_REST_FACTOR = 20
"""Measuring takes CPU time from the machine whose stage is being timed."""


class Gauge:
    def __init__(self, measure: Callable[[], Mapping[str, int]]) -> None:
        """`measure` gives the bytes in each place, by the words for it in a sentence."""
        self._measure = measure
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._repeat, daemon=True)
        self.sizes: Mapping[str, int] = {}
        self.has_failed = False
        """Whether the last reading, the one that `finish` takes, is missing."""

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        """Measure for the last time, once the stage has ended."""
        if self._ended.is_set():
            return
        self._ended.set()
        self._thread.join()
        try:
            self.sizes = self._measure()
        except MachineError:
            self.has_failed = True

    def _repeat(self) -> None:
        took_s = 0.0
        while not self._ended.wait(_INTERVAL_S + _REST_FACTOR * took_s):
            started = time.monotonic()
            with suppress(MachineError):
                self.sizes = self._measure()
            took_s = time.monotonic() - started
