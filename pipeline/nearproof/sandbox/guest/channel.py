"""Messages between the host and a stage: a JSON header, then raw arrays. Nothing is pickled."""

import json
import math
import socket
import threading
from collections.abc import Mapping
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
    """One end of a stream socket. A call waits, and raises `EOFError` once either end is shut."""

    def __init__(self, connection: socket.socket, max_array_bytes: float = math.inf) -> None:
        connection.setblocking(True)
        self._socket = connection
        self._max_array_bytes = max_array_bytes
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        arrays = {name: np.asarray(a, order="C") for name, a in message.arrays.items()}
        layouts = {name: (a.dtype.str, a.shape) for name, a in arrays.items()}
        header = json.dumps([message.kind, message.fields, layouts]).encode()
        try:
            with self._sending:
                self._socket.sendall(len(header).to_bytes(_LENGTH_BYTES, "big") + header)
                for part in filter(None, map(_bytes_of, arrays.values())):
                    self._socket.sendall(part)
        except ConnectionError:
            raise EOFError from None

    def receive(self) -> Message:
        self._fill(memoryview(prefix := bytearray(_LENGTH_BYTES)))
        if (length := int.from_bytes(prefix, "big")) > MAX_HEADER_BYTES:
            raise ProtocolError("bytes that are not a message, or one of over 1 MiB")
        self._fill(memoryview(header := bytearray(length)))
        try:
            kind, fields, layouts = json.loads(header)
            message = Message(str(kind), dict(fields), self._allocate(layouts))
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            raise ProtocolError("bytes that are not a message") from None
        for array in message.arrays.values():
            self._fill(_bytes_of(array))
        return message

    def send_file(self, descriptor: int) -> None:
        """Share an open file with the other end, which has to be waiting in `receive_file`."""
        socket.send_fds(self._socket, [b"\0"], [descriptor])

    def receive_file(self) -> int:
        descriptors = socket.recv_fds(self._socket, 1, 1)[1]
        if not descriptors:
            raise EOFError
        return descriptors[0]

    def _fill(self, buffer: memoryview) -> None:
        while buffer:
            try:
                count = self._socket.recv_into(buffer)
            except ConnectionError:
                count = 0
            if not count:
                raise EOFError
            buffer = buffer[count:]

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
