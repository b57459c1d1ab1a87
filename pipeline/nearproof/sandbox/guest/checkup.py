"""The program of `nearproof doctor`: it tries to pass its own limits, by a bounded amount."""

import contextlib
import hashlib
import os
import threading
import time

import numpy as np

from nearproof.sandbox.guest.channel import Channel, Message

_BUSY_S = 0.8


def serve(channel: Channel) -> None:
    tried = channel.receive().fields
    channel.send(Message("found", {"cpus": _busy_cpus(), "threads": _threads(tried["threads"])}))
    held = np.ones(tried["memory_bytes"], np.uint8)
    time.sleep(1)  # long enough for a supervisor that only samples
    channel.send(Message("survived", {"memory_bytes": held.size}))


def _busy_cpus() -> float:
    def spin() -> None:
        while time.monotonic() < started + _BUSY_S:
            hashlib.sha256(block)  # releases the GIL

    os.sched_setaffinity(0, range(os.cpu_count() or 1))
    block, started, cpu_before = bytes(1 << 20), time.monotonic(), time.process_time()
    threads = [threading.Thread(target=spin) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return (time.process_time() - cpu_before) / (time.monotonic() - started)


def _threads(wanted: int) -> int:
    release = threading.Event()
    with contextlib.suppress(RuntimeError):
        for _ in range(wanted):
            threading.Thread(target=release.wait).start()
    running = threading.active_count()
    release.set()
    return running
