"""Messages between the host and a stage: a JSON header, then raw arrays. Nothing is pickled."""

import json
import math
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_HEADER_BYTES = 1 << 20
_LENGTH_BYTES = 4
_DTYPES = {np.dtype(code).str for code in "bBhHiIqQefd"}


class ProtocolError(Exception):
    """The other end sent something that is not a message, or one that is too large."""


@dataclass(frozen=True)
class Message:
    kind: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Anything that JSON can hold."""
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Integers or floats. Each is received straight into its own memory."""


class Channel:
    """One end of a stream socket.

    A deadline is a `time.monotonic()` value. A call that passes its deadline raises `TimeoutError`
    and loses nothing: the next call carries on where it stopped. A closed end raises `EOFError`.
    """

    def __init__(self, connection: socket.socket, max_array_bytes: float = math.inf) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._max_array_bytes = max_array_bytes
        self._sending = threading.Lock()
        self._unsent: deque[memoryview] = deque()
        self._parser = self._parse()
        self._wanted: memoryview | Message = memoryview(b"")

    def send(self, message: Message, deadline: float | None = None) -> None:
        arrays = {name: np.asarray(a, order="C") for name, a in message.arrays.items()}
        layouts = {name: (a.dtype.str, a.shape) for name, a in arrays.items()}
        header = json.dumps([message.kind, message.fields, layouts]).encode()
        with self._sending:
            self._unsent.append(memoryview(len(header).to_bytes(_LENGTH_BYTES) + header))
            self._unsent.extend(_bytes_of(a) for a in arrays.values() if a.size)
            while self._unsent:
                self._wait(select.POLLOUT, deadline)
                try:
                    rest = self._unsent[0][self._socket.send(self._unsent[0]) :]
                except ConnectionError:
                    raise EOFError from None
                self._unsent.popleft()
                if rest:
                    self._unsent.appendleft(rest)

    def receive(self, deadline: float | None = None) -> Message:
        while isinstance(self._wanted, memoryview):
            if not self._wanted:
                self._wanted = next(self._parser)
                continue
            self._wait(select.POLLIN, deadline)
            try:
                count = self._socket.recv_into(self._wanted)
            except ConnectionError:
                count = 0
            if not count:
                raise EOFError
            self._wanted = self._wanted[count:]
        message = self._wanted
        # A new parser, so that the old one keeps no array alive.
        self._parser, self._wanted = self._parse(), memoryview(b"")
        return message

    def send_file(self, descriptor: int) -> None:
        """Share an open file with the other end, which has to be waiting in `receive_file`."""
        self._wait(select.POLLOUT, None)
        socket.send_fds(self._socket, [b"\0"], [descriptor])

    def receive_file(self) -> int:
        self._wait(select.POLLIN, None)
        descriptors = socket.recv_fds(self._socket, 1, 1)[1]
        if not descriptors:
            raise EOFError
        return descriptors[0]

    def _wait(self, event: int, deadline: float | None) -> None:
        poller = select.poll()
        poller.register(self._socket, event)
        left_ms = None if deadline is None else max(0.0, deadline - time.monotonic()) * 1000
        if not poller.poll(left_ms):
            raise TimeoutError

    def _parse(self) -> Generator[memoryview | Message, None, None]:
        """Yields each buffer that has to be filled, and then the message."""
        prefix = bytearray(_LENGTH_BYTES)
        yield memoryview(prefix)
        if int.from_bytes(prefix) > MAX_HEADER_BYTES:
            raise ProtocolError("bytes that are not a message, or one of over 1 MiB")
        header = bytearray(int.from_bytes(prefix))
        yield memoryview(header)
        try:
            kind, fields, layouts = json.loads(header)
            message = Message(str(kind), dict(fields), self._allocate(layouts))
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            raise ProtocolError("bytes that are not a message") from None
        yield from map(_bytes_of, message.arrays.values())
        yield message

    def _allocate(self, layouts: dict[str, tuple[str, list[int]]]) -> dict[str, NDArray[Any]]:
        arrays = {}
        room = self._max_array_bytes
        for name, (dtype, shape) in layouts.items():
            if dtype not in _DTYPES:
                raise ProtocolError(f"an array of {dtype!r}, which is not a plain number type")
            room -= math.prod(map(int, shape)) * np.dtype(dtype).itemsize
            if room < 0:
                raise ProtocolError(f"an array of shape {(*shape,)}, far more than was asked for")
            arrays[name] = np.empty(shape, dtype)
        return arrays


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
