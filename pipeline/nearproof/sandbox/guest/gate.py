"""Holds back a program whose whole life is timed."""

import importlib
import socket

_LENGTH_BYTES = 4
_READY = b'["ready", {}, {}]'


def is_held(program: str) -> bool:
    return getattr(importlib.import_module(program), "IS_HELD", False)


def wait_for_the_host(connection: socket.socket) -> None:
    """Says that the container is up, and lets nothing of the submission run until the host's clock
    does. Even its packages, or its own image's Python, could otherwise begin the work.

    These are messages of a `Channel`, which needs the numpy that such an image's supervisor lacks.
    """
    connection.sendall(len(_READY).to_bytes(_LENGTH_BYTES, "big") + _READY)
    length = int.from_bytes(connection.recv(_LENGTH_BYTES, socket.MSG_WAITALL), "big")
    if not length or not connection.recv(length, socket.MSG_WAITALL):
        raise EOFError
