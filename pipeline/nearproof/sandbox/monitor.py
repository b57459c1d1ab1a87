"""Watches a stage from a thread of the host: its reports, its output, its time and its storage."""

import contextlib
import json
import selectors
import shutil
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, TextIO

from nearproof.sandbox.clock import Clock, Spent
from nearproof.sandbox.files import folder_bytes
from nearproof.sandbox.gauge import Gauge
from nearproof.sandbox.guest.cgroup import Usage
from nearproof.sandbox.guest.supervisor import ASK
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.runner import StageSpec
from nearproof.spec.units import format_size

LOG_HEAD_BYTES = 4 << 20
LOG_TAIL_BYTES = 256 << 10
DISK_RESERVE_BYTES = 64 << 20
"""A stage is stopped before it takes the last of the disk, so that run.json can be written."""
_STORAGE_INTERVAL_S = 1.0
_GRACE_S = 10.0


class CappedLog:
    """Keeps the start of a stage's output and its end, where the traceback is."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._tail = b""
        self._seen = 0

    def write(self, data: bytes) -> None:
        room = max(0, LOG_HEAD_BYTES - self._seen)
        self._seen += len(data)
        self._file.write(data[:room])
        self._file.flush()
        self._tail = (self._tail + data[room:])[-LOG_TAIL_BYTES:]

    def finish(self) -> None:
        if (dropped := self._seen - LOG_HEAD_BYTES - len(self._tail)) > 0:
            self._file.write(f"\n[{dropped:,} bytes of output left out]\n".encode())
        self._file.write(self._tail)


class Monitor(threading.Thread):
    """Ends with the stage. Its measurements are final once it has been joined."""

    def __init__(
        self,
        spec: StageSpec,
        connections: list[socket.socket],
        log: Path,
        samples: Path,
        gauge: Gauge | None = None,
    ) -> None:
        super().__init__(daemon=True)
        self._spec, self._gauge = spec, gauge
        self._watch, self._output, self._channel = connections
        self._log_path, self._samples_path = log, samples
        self._give_up_at = float("inf")
        self._next_sample_s = self._next_storage_check = self._next_question = 0.0
        self.started_at = time.monotonic()
        self.clock = Clock(spec.name, spec.timeout_s)
        self._unanswered, self._answered = 0, threading.Condition()
        self.in_force: Mapping[str, float | None] = {}
        self.cpus: Sequence[int] = ()
        self.last = Usage()
        self.peak_bytes = self.peak_anonymous_bytes = self.peak_cache_bytes = 0
        self.stored_bytes = 0
        self.exit_code: int | None = None
        self.failure: Failure | None = None

    def stop(self, failure: Failure | None = None) -> None:
        """Hang up. The supervisor then kills the worker and sends its last report."""
        self.failure = self.failure or failure
        self._give_up_at = min(self._give_up_at, time.monotonic() + _GRACE_S)
        with contextlib.suppress(OSError):
            self._watch.shutdown(socket.SHUT_WR)

    def spent(self, order: bytes = ASK) -> Spent:
        """As of now: it waits for the supervisor to carry out the order and read its meter."""
        self._ask(order)
        with self._answered:
            while self._unanswered and self.is_alive():
                self._answered.wait(0.1)
        return self.clock.totals()

    def end_clock(self) -> None:
        """A limit that was passed stays missed, also where the machine is to blame."""
        if self.clock.overran:
            self.stop(self.clock.excuse())

    def _ask(self, order: bytes = ASK) -> None:
        with self._answered, contextlib.suppress(OSError):
            self._unanswered += self._watch.send(order)

    def run(self) -> None:
        if self._gauge:
            self._gauge.start()
        try:
            with self._log_path.open("ab") as log, self._samples_path.open("w") as samples:
                samples.write("seconds,anonymous_bytes,cache_bytes\n")
                self._listen(CappedLog(log), samples)
        except OSError as error:
            self.stop(Failure("interrupted", f"The host could not keep the log: {error}.", True))
        finally:
            # Wakes whoever waits for a reply. What has already arrived can still be read.
            with contextlib.suppress(OSError):
                self._channel.shutdown(socket.SHUT_RDWR)

    def _listen(self, log: CappedLog, samples: TextIO) -> None:
        unread = b""
        with selectors.DefaultSelector() as selector:
            selector.register(self._watch, selectors.EVENT_READ)
            selector.register(self._output, selectors.EVENT_READ)
            while selector.get_map() and time.monotonic() < self._give_up_at:
                # From before the wait, so that a host that was stopped first hears how late it is.
                now = time.monotonic()
                for key, _ in selector.select(0.1):
                    connection = self._watch if key.fileobj is self._watch else self._output
                    data = _read(connection)
                    if not data:
                        selector.unregister(connection)
                    if connection is self._output:
                        log.write(data)
                    elif data:
                        *lines, unread = (unread + data).split(b"\n")
                        for line in lines:
                            self._note(line, samples)
                    else:
                        # A process that escaped the supervisor may hold the output open.
                        self._give_up_at = time.monotonic() + 0.5
                self._enforce(now)
        log.finish()

    def _note(self, line: bytes, samples: TextIO) -> None:
        report = json.loads(line)
        self.clock.hear(report["at"], report.get("meter"))
        if "meter" in report:
            with self._answered:
                self._unanswered -= report["answers"]
                self._answered.notify()
            return
        if "limits" in report:
            self.in_force, self.cpus = report["limits"], report.get("cpus", ())
            return
        usage = self.last = Usage(**report["usage"])
        self.exit_code = report.get("exit_code")
        anonymous, cache = usage.anonymous_bytes, usage.cache_bytes
        elapsed_s = time.monotonic() - self.started_at
        # Rows thin out as time passes, so that a day takes a few thousand. A new peak is kept.
        if elapsed_s >= self._next_sample_s or anonymous > 1.01 * self.peak_anonymous_bytes:
            self._next_sample_s = elapsed_s * 1.002
            samples.write(f"{elapsed_s:.2f},{anonymous},{cache}\n")
        self.peak_anonymous_bytes = max(self.peak_anonymous_bytes, anonymous)
        self.peak_cache_bytes = max(self.peak_cache_bytes, cache)
        self.peak_bytes = max(self.peak_bytes, usage.peak_bytes, anonymous + cache)

    def _enforce(self, now: float) -> None:
        if self.clock.is_overdue(now) and self.exit_code is None and not self.failure:
            if now > self._next_question:
                self._next_question = now + 0.1
                self._ask()
            if failure := self.clock.verdict(now):
                self.stop(failure)
        if now > self._next_storage_check:
            began = time.monotonic()
            self.check_storage()
            # A folder of very many files is walked less often.
            self._next_storage_check = began + _STORAGE_INTERVAL_S + 20 * (time.monotonic() - began)

    def check_storage(self) -> None:
        if self._gauge:
            self._check_gauge(self._gauge)
        for name, mount in self._spec.mounts.items():
            if not mount.writable:
                continue
            try:
                size = folder_bytes(mount.source.resolve())
            except OSError as error:
                if self._gauge and isinstance(error, PermissionError):
                    continue  # the image's user has closed it, so the gauge has its size
                reason = f"The {name} folder cannot be measured: {error.strerror}."
                return self.stop(Failure("violation", reason))
            self._count(f"{name} folder", size)
            if shutil.disk_usage(mount.source).free < DISK_RESERVE_BYTES:
                self.stop(Failure("interrupted", f"The disk of {mount.source} is full.", True))

    def _check_gauge(self, gauge: Gauge) -> None:
        if threading.current_thread() is not self:  # the stage has ended
            gauge.finish()
        if gauge.has_failed:
            self.in_force = {**self.in_force, "storage_bytes": None}
        for place, size in gauge.sizes.items():
            self._count(place, size)

    def _count(self, place: str, size: int) -> None:
        self.stored_bytes = max(self.stored_bytes, size)
        if size > (limit := self._spec.limits.storage_bytes):
            reason = (
                f"The {place} reached {format_size(size)}, "
                f"over the storage limit of {format_size(limit)}."
            )
            self.stop(Failure("violation", reason))

    def disk_is_short(self) -> bool:
        """Whether a writable folder's disk has less room than the storage limit promises."""
        folders = (mount.source for mount in self._spec.mounts.values() if mount.writable)
        room = self._spec.limits.storage_bytes - self.stored_bytes
        return any(shutil.disk_usage(folder).free < room for folder in folders)


def _read(connection: socket.socket) -> bytes:
    try:
        return connection.recv(1 << 18)
    except ConnectionError:
        return b""
