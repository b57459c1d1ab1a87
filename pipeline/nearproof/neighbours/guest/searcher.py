"""The program of a search task's stages. Each request from the host is one method of `Searcher`."""

import ctypes
import json
import mmap
import os
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from nearproof.errors import InvalidOutput
from nearproof.neighbours.guest import index_class
from nearproof.neighbours.guest.context import Context
from nearproof.neighbours.guest.packing import Layout, as_csr, unpack
from nearproof.progress import Progress
from nearproof.sandbox.guest.channel import Channel, Message
from nearproof.sandbox.guest.moving import allow_moves_between_mounts
from nearproof.sandbox.guest.worker import progress_to

Array = NDArray[Any]
_DONE = Message("done")


def serve(channel: Channel) -> None:
    answer_until_end(channel, _Served(channel))


def answer_until_end(channel: Channel, searcher: "Searcher") -> None:
    while True:
        channel.send(searcher.answer(channel.receive()))


class Searcher:
    filling_method = "add"

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def answer(self, request: Message) -> Message:
        reply: Message = getattr(self, request.kind)(**request.fields, **request.arrays)
        return reply

    def open(
        self,
        file: str,
        class_name: str | None,
        context: dict[str, Any],
        vectors: dict[str, Any],
        methods: Sequence[str] = ("search",),
        files: dict[str, dict[str, Any]] | None = None,
    ) -> Message:
        scratch, dataset = Path(context.pop("scratch_dir")), context.pop("dataset_path")
        files = files or {}
        self._beside = {name: _read_vectors(**file) for name, file in files.items()}
        self._context = Context(
            **context,
            scratch_dir=scratch,
            dataset_path=Path(dataset) if dataset else None,
            progress=self._progress,
            sample_queries=self._beside.pop("sample_queries", None),
            beside_paths={name: Path(files[name]["path"]) for name in self._beside},
        )
        self._context.make_current()
        allow_moves_between_mounts()
        offset_bytes = self._context.dataset_offset_bytes
        self._xb = _read_vectors(dataset, offset_bytes, **vectors) if dataset else None
        self._dim = vectors["dim"]
        self._class, warning = index_class.find_class(
            Path(file), class_name, scratch, methods, self.filling_method
        )
        return Message("opened", {"saves": index_class.can_save(self._class), "warning": warning})

    def describe(
        self, file: str, class_name: str | None, scratch: str, methods: Sequence[str]
    ) -> Message:
        """What only an import can tell: which class a submission's file comes down to."""
        chosen, _ = index_class.find_class(
            Path(file), class_name, Path(scratch), methods, self.filling_method
        )
        solved = Path(scratch, index_class.SOLVED_FILE)
        fields = {
            "class_name": (not solved.exists() and class_name) or chosen.__name__,
            "names_context": index_class.names_context(chosen),
            "saves": index_class.can_save(chosen),
            "has_probes": callable(getattr(chosen, "probes", None)),
        }
        code = np.fromfile(solved if solved.exists() else file, np.uint8)
        return Message("described", fields, {"code": code})

    def build(self, settings: dict[str, Any], ask_probes: bool) -> Message:
        self._index = self._class(self._dim, **settings, **self._context_for(self._class))
        self._index.add(self._xb, *self._beside.values())
        saves = bool(getattr(self._index, "is_savable", True))
        return Message("built", {"probes": self._probes() if ask_probes else [], "saves": saves})

    def probes_after_load(self) -> Message:
        try:
            return Message("built", {"probes": self._probes()})
        except AttributeError:
            traceback.print_exc()
            return _DONE

    def _probes(self) -> Any:
        # An attribute of that name is more likely a number of lists to visit.
        has_them = callable(getattr(self._index, "probes", None))
        return json.loads(
            json.dumps(list(self._index.probes()) if has_them else [], default=_plain)
        )

    def save(self, folder: str) -> Message:
        self._index.save(Path(folder))
        return _DONE

    def load(self, folder: str) -> Message:
        load = self._class.load
        self._index = load(Path(folder), self._xb, **self._context_for(load))
        return _DONE

    def warm_up(self, layout: Layout, stored: Array, params: dict[str, Any]) -> Message:
        self._search(unpack(layout, stored), params)
        return _DONE

    def unmap(self) -> Message:
        """Let go of the dataset's mapped pages, which the host could not evict otherwise."""
        path = str(self._context.dataset_path)
        for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
            addresses, permissions, *_, mapped = line.split(maxsplit=5)
            # A writable private mapping may hold the submission's own changes.
            if mapped == path and "w" not in permissions:
                start, end = (int(address, 16) for address in addresses.split("-"))
                ctypes.CDLL(None).madvise(
                    ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED
                )
        return _DONE

    def search(self, batch: Sequence[Array], params: dict[str, Any]) -> Message:
        started = perf_counter()
        # Lists and lazy arrays take time to read and to free, and the host's clock runs meanwhile.
        found = answer_arrays(self._search(batch, params), "search")
        return Message("found", {"seconds": perf_counter() - started}, found)

    def search_singly(self, layout: Layout, stored: Array, params: dict[str, Any]) -> Message:
        batch, started = unpack(layout, stored), perf_counter()
        self._search(batch, params)
        return Message("timed", {"seconds": perf_counter() - started})

    def _search(self, batch: Sequence[Array], params: dict[str, Any]) -> object:
        return self._index.search(batch[0], self._context.k, *batch[1:], **params)

    def _context_for(self, function: Callable[..., Any]) -> dict[str, Context]:
        return {"context": self._context} if index_class.names_context(function) else {}


class _Served(Searcher):
    """Adds the exchange that the host times. It ends with a request for the `distances`."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(progress_to(channel))
        self._channel = channel
        self._held: dict[str, Any] = {}
        """Sending the distances and freeing the queries take time, so both wait for later."""

    def race(self, layout: Layout, size: int, params: dict[str, Any]) -> Message:
        found = self.search(unpack(layout, self._await_queries(size)), params)
        self._held |= found.arrays
        return Message(found.kind, found.fields, {"ids": found.arrays["ids"]})

    def distances(self) -> Message:
        held, self._held = self._held, {}
        return Message("found", {}, {key: held[key] for key in held.keys() & {"distances"}})

    def _await_queries(self, size: int) -> mmap.mmap:
        # Their file is charged to the host, and the memory limit is meant to cover the queries.
        ballast = np.ones(size, np.uint8)
        self._channel.send(Message("ready"))
        descriptor = self._channel.receive_file()
        mapping = mmap.mmap(descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        os.close(descriptor)
        self._held = {"ballast": ballast, "mapping": mapping}
        return mapping


def _read_vectors(
    path: str,
    offset_bytes: int,
    rows: int,
    dim: int,
    dtype: str,
    stride_bytes: int,
    nonzeros: int | None,
    mapped: bool = True,
) -> Any:
    if nonzeros is not None:
        stored = np.memmap(path, np.int32, "r")
        return as_csr(stored if mapped else np.array(stored))
    itemsize = np.dtype(dtype).itemsize
    items = (rows - 1) * (stride_bytes // itemsize) + dim
    flat = np.memmap(path, dtype, "r", offset_bytes, items)
    if stride_bytes == dim * itemsize:
        xb: Array = flat.reshape(rows, dim)
    else:
        xb = as_strided(flat, (rows, dim), (stride_bytes, itemsize), subok=True)
    if not mapped:
        xb = np.array(xb, np.float32, order="C")
    xb.flags.writeable = False
    return xb


def answer_arrays(result: object, method: str) -> dict[str, Array]:
    """What that method returned: its "ids", and its "distances" if they are numbers."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InvalidOutput(f"{method} returned {type(result).__name__}, not (distances, ids)")
    arrays = {"distances": _numbers(result[0]), "ids": _numbers(result[1])}
    if arrays["ids"] is None:
        raise InvalidOutput(f"{method} returned ids that are not a rectangular array of numbers")
    return {name: array for name, array in arrays.items() if array is not None}


def _numbers(value: object) -> Array | None:
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    if array.dtype.kind not in "iuf":
        return None
    # The channel carries only the machine's own byte order, and no long doubles.
    return array.astype(f"={array.dtype.kind}{min(array.dtype.itemsize, 8)}", copy=False)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InvalidOutput(f"probes() returned a {type(value).__name__}, which JSON cannot hold")
