"""Runs a frozen transform.py. Each request from the host is one method of `Frozen`.

Documents, queries and the audit's repeats all arrive as the same request: vectors and languages.
"""

import hashlib
import traceback
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InvalidOutput
from nearproof.sandbox.guest.channel import Channel, Message
from nearproof.sandbox.guest.importing import import_file


def serve(channel: Channel) -> None:
    frozen = Frozen()
    while True:
        request = channel.receive()
        channel.send(getattr(frozen, request.kind)(**request.fields, **request.arrays))


class Frozen:
    def load(self, folder: str) -> Message:
        self._module = import_file(Path(folder, "transform.py"))
        for name in ("load", "transform"):
            if not callable(getattr(self._module, name, None)):
                raise InvalidOutput(f"transform.py has no function {name}")
        self._state = self._module.load(folder)
        return Message("loaded")

    def transform(self, vectors: NDArray[np.float32], languages: list[str]) -> Message:
        # numpy refuses to make this writable, but torch.from_numpy writes to it regardless.
        given = np.frombuffer(vectors.tobytes(), np.float32).reshape(vectors.shape)
        codes, arrays = list(languages), {}
        try:
            result = _as_array(self._module.transform(given, codes, self._state))
            said = {"returned": f"{result.dtype} of shape {result.shape}"}
            if result.shape == vectors.shape and result.dtype.kind in "fiu":
                with np.errstate(over="ignore"):
                    arrays = {"vectors": result.astype(np.float32)}
        except Exception as error:
            traceback.print_exc()
            said = {"raised": f"{type(error).__name__}: {error}"[:1000]}
        wrote = codes != languages or not np.array_equal(given, vectors)
        return Message("transformed", {**said, "wrote_inputs": wrote}, arrays)

    def fingerprint(self) -> Message:
        return Message("fingerprint", {"sha256": fingerprint(self._state)})


def _is_tensor(value: object) -> bool:
    return all(hasattr(type(value), method) for method in ("detach", "cpu", "numpy"))


def _as_array(value: Any) -> NDArray[Any]:
    if _is_tensor(value):
        tensor = value.detach().cpu()
        try:
            value = tensor.numpy()
        except TypeError:  # numpy has neither bfloat16 nor sparse arrays
            value = tensor.to_dense().float().numpy()
    return np.asarray(value)


def fingerprint(state: object) -> str:
    """A hash of the numbers, text, arrays and tensors that Python can reach from `state`."""
    digest, pending = hashlib.sha256(), [state]
    seen: dict[int, object] = {}  # holds each object, so that its id is not used again
    while pending:
        value = pending.pop()
        if isinstance(value, str | bytes | bytearray | int | float | complex | np.generic | None):
            digest.update(repr(value).encode(errors="replace") + b"\0")
        elif id(value) not in seen:
            seen[id(value)] = value
            if not isinstance(value, np.ndarray) and not _is_tensor(value):
                pending += _parts(value)
            elif (array := _as_array(value)).dtype.hasobject:
                pending += array.ravel().tolist()
            else:
                digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest()


def _parts(value: Any) -> Iterable[object]:
    if isinstance(value, type | ModuleType):
        return
    if isinstance(value, FunctionType):
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                yield cell.cell_contents
    # Not any Mapping: an open .npz is one, and would read its file again.
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple | set | frozenset | deque):
        yield from value
    yield from getattr(value, "__dict__", {}).items()
    for base in type(value).__mro__:
        if "__slots__" in vars(base):
            slots = (slot for slot in vars(base).values() if isinstance(slot, MemberDescriptorType))
            yield from (getattr(value, slot.__name__, None) for slot in slots)
