"""Runs a stage's program, and tells the host how far it is and why it failed."""

import errno
import importlib
import math
import socket
import time
import traceback
from pathlib import Path

from nearproof.errors import InvalidOutput
from nearproof.progress import Progress
from nearproof.sandbox.guest import importing
from nearproof.sandbox.guest.channel import Channel, Message
from nearproof.sandbox.guest.gate import is_held, wait_for_the_host
from nearproof.sandbox.guest.packages import restart_with_packages

_PROGRESS_INTERVAL_S = 0.1


def run_program(module: str, connection: socket.socket, is_restarted: bool = False) -> None:
    connection.set_inheritable(False)
    channel = Channel(connection)
    try:
        program = importlib.import_module(module)
        if not is_restarted:
            if is_held(module):
                wait_for_the_host(connection)
            restart_with_packages(module, connection)
        program.serve(channel)
    except InvalidOutput as error:
        _fail(channel, "invalid_output", str(error))
    except Exception as error:
        traceback.print_exc()
        status = "out_of_memory" if isinstance(error, MemoryError) else "crashed"
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            status = "no_space"
        _fail(channel, status, f"{type(error).__name__}: {error}", _place_of(error))


def _fail(channel: Channel, status: str, error: str, place: str = "") -> None:
    channel.send(Message("failed", {"status": status, "error": error[:1000], "place": place}))


def _place_of(error: Exception) -> str:
    """The last line of the submission's own that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if importing.is_submitted(Path(frame.filename))]
    return (
        f"in {own[-1].name}, line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
    )


def progress_to(channel: Channel) -> Progress:
    """A `Progress` that reaches the host's display. It may be called from any thread, and often."""
    last_what, last_time = "", -math.inf

    def report(what: str, done: float, total: float | None) -> None:
        nonlocal last_what, last_time
        is_due = time.monotonic() > last_time + _PROGRESS_INTERVAL_S
        if what != last_what or done == total or is_due:
            last_what, last_time = what, time.monotonic()
            fields = {"what": str(what), "done": float(done), "total": float(total or 0) or None}
            channel.send(Message("progress", fields))

    return report
