"""Storage that only the engine can measure.

That can take it seconds of CPU time, which would slow the stage that is being timed. So while a
stage runs, the engine is asked only rarely, unless its disk fills far enough to break the limit.
"""

import math
import shutil
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from nearproof.errors import MachineError
from nearproof.sandbox.runner import OwnStage

_INTERVAL_S = 1.0
_REST_FACTOR = 20
_LONGEST_WAIT_S = 60
"""An engine may keep a layer or a volume on another disk than the one that it names."""


class Gauge:
    def __init__(self, own: OwnStage, limit_bytes: int) -> None:
        self._measure, self._disk, self._limit_bytes = own.measure, own.disk, limit_bytes
        self._free_bytes = math.inf
        self._newly_taken()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._repeat, daemon=True)
        self.sizes: Mapping[str, int] = {}
        """The bytes in each place, by the words for it in a sentence."""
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
        took_s, taken, measured_at = 0.0, 0.0, time.monotonic()
        while not self._ended.wait(_INTERVAL_S):
            taken += self._newly_taken()
            may_be_over = max(self.sizes.values(), default=0) + taken > self._limit_bytes
            wait_s = max(_REST_FACTOR * took_s, 0 if may_be_over else _LONGEST_WAIT_S)
            if (started := time.monotonic()) >= measured_at + wait_s:
                with suppress(MachineError):
                    self.sizes, taken = self._measure(), 0
                measured_at = time.monotonic()
                took_s = measured_at - started

    def _newly_taken(self) -> float:
        """The bytes that the disk has lost since the last call. A hidden one may have lost any."""
        try:
            before, self._free_bytes = self._free_bytes, shutil.disk_usage(self._disk).free
        except OSError:
            return math.inf
        return max(0, before - self._free_bytes)
