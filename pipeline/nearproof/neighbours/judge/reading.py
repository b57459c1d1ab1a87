"""Reads an untrusted result file: nothing outside it, and no more than the task calls for."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np

from nearproof.data.apart import LibraryFault, read_apart
from nearproof.data.formats import open_hdf5, own_datasets
from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.neighbours.judge.faults import Fault, unless_strict
from nearproof.runs.results import METADATA_KEYS

_TIMES = ("buildtime", "querytime")
_TIMEOUT_S = 60
_MAX_METADATA_BYTES = 1 << 20
_MAX_TEXT = 1 << 16
"""What is kept of a text, so that 30 of them leave run.json small enough to read."""
_SPARE_CHUNK_BYTES = 64 << 20
_SECONDS = "Write the seconds that it took, as one number."
T = TypeVar("T")


@dataclass(frozen=True)
class ResultFile:
    """The arrays as stored, up to column k + 1. Each is None where a fault says why."""

    faults: tuple[Fault, ...]
    knns: Array | None = None
    dists: Array | None = None
    querytime_s: float | None = None
    params: str = ""
    size: str = ""


def read_result(
    path: Path, shape: tuple[int, int], *, strict: bool = False, edition: int | None = None
) -> ResultFile:
    """`shape` is (queries, k)."""

    def read(file: h5py.File) -> ResultFile:
        arrays, about = Arrays(file, shape, strict, edition), read_metadata(file, strict)
        knns, dists = arrays.rows(range(shape[0])) if arrays.has_ids else (None, None)
        return replace(about, faults=(*arrays.faults, *about.faults), knns=knns, dists=dists)

    found = inspect_result(path, read)
    return ResultFile((found,)) if isinstance(found, Fault) else found


def inspect_result(path: Path, look: Callable[[h5py.File], T], more_cpu_s: float = 0) -> T | Fault:
    """What `look` makes of the file in a child process, or else why it cannot be read."""

    def open_and_look() -> T | Fault:
        try:
            with open_hdf5(path) as file:
                return look(file)
        except InputError as error:
            return _unreadable(str(error.__cause__))

    if path.is_symlink() or not path.is_file():
        return _unreadable("it is not a regular file, and links are not followed")
    try:
        return read_apart(open_and_look, _TIMEOUT_S + round(more_cpu_s))
    except LibraryFault as fault:
        return _unreadable(str(fault))


def _unreadable(cause: str) -> Fault:
    fix = "Write a plain HDF5 file, and close it before the program ends."
    return Fault.error("unreadable", f"It cannot be read: {plain(cause)}.", fix)


class Arrays:
    """A file's `knns` and `dists`. `faults` says what is wrong with their form."""

    def __init__(
        self,
        file: h5py.File,
        shape: tuple[int, int],
        strict: bool,
        edition: int | None,
        *,
        is_graph: bool = False,
    ) -> None:
        datasets, (queries, k) = own_datasets(file), shape
        self._knns, self._dists = datasets.get("knns"), datasets.get("dists")
        self._strict, self._columns = strict, slice(k + 1)
        found: tuple[int, ...] = getattr(self._knns, "shape", None) or ()
        columns = found[1] if len(found) == 2 and found[0] == queries else k
        # The evaluator of 2026 takes k or k + 1 columns, and the earlier ones any more than k.
        stored = queries, columns if k < columns and (edition != 2026 or columns == k + 1) else k
        fault = array_fault("knns", self._knns, stored, k + 1)
        self.has_ids, self.faults = not fault, [fault] if fault else []
        if fault:
            return
        if columns > k + is_graph:
            finding = f"knns has {columns:,} columns, and only the first {k} neighbours count."
            self._breach(Fault.error("wrong_k", finding, f"Write {k} columns."))
        if datasets["knns"].dtype.kind == "f":
            finding = f"knns holds {datasets['knns'].dtype}."
            self._breach(Fault.error("type", finding, "Write it as int32."))
        if fault := array_fault("dists", self._dists, stored, k + 1):
            self._without_distances(fault)

    def rows(self, rows: range) -> tuple[Array, Array | None]:
        """Their ids and distances, as stored."""
        assert self._knns is not None
        part, dists = (slice(rows.start, rows.stop), self._columns), None
        try:
            dists = None if self._dists is None else self._dists[part]
        except OSError as error:
            finding = f"dists cannot be read: {plain(str(error))}."
            self._without_distances(Fault.error("unreadable", finding, "Write it uncompressed."))
        return self._knns[part], dists

    def _without_distances(self, fault: Fault) -> None:
        self._dists = None
        self._breach(fault)

    def _breach(self, fault: Fault) -> None:
        self.faults += unless_strict([fault], self._strict)


def read_metadata(
    file: h5py.File, strict: bool, *, counts_build: bool = False, needs_time: bool = True
) -> ResultFile:
    """With `counts_build`, the time is the sum of the two, and either may be 0 or left out."""
    known = {key for keys in METADATA_KEYS.values() for key in keys}
    as_attributes = {key: file.attrs[key] for key in known if key in file.attrs}
    as_datasets = {
        key: dataset[()]
        for key, dataset in own_datasets(file).items()
        if key in known and dataset.shape in ((), (1,)) and dataset.nbytes <= _MAX_METADATA_BYTES
    }
    values, names = as_datasets | as_attributes, [str(plain(name)) for name in file.attrs]
    faults = unless_strict(_metadata_faults(names, as_attributes, as_datasets), strict)
    ranked_by, times = _TIMES if counts_build else ("querytime",), {}
    for key in ranked_by:
        copies = (seconds_in(each.get(key)) for each in (as_attributes, as_datasets))
        if sound := [seconds for seconds in copies if seconds is not None]:
            times[key] = max(sound)
    total_s: float | None = sum(times.values())
    # A time of 0 would win, and so might one that is in part negative or unreadable.
    unknown = [key for key in ranked_by if key in values.keys() - times.keys() or not total_s]
    if unknown and needs_time:
        value = f"{plain(values[unknown[0]])!r:.60}" if unknown[0] in values else "missing"
        finding = f"The rank rests on {unknown[0]}, which is {value}."
        faults, total_s = [Fault.error("metadata", finding, _SECONDS), *faults], None
    params, size = (str(plain(values.get(key, "")))[:_MAX_TEXT] for key in ("params", "size"))
    return ResultFile(tuple(faults), None, None, total_s, params, size)


def array_fault(
    key: str, dataset: h5py.Dataset | None, shape: tuple[int, int], read: int
) -> Fault | None:
    """Why it must not be read, up to the column `read`."""
    if dataset is None:
        fix = "Store it in the file itself: links, virtual and external datasets are not followed."
        return Fault.error("missing_array", f"There is no dataset {key} at the root.", fix)
    if dataset.dtype.kind not in "fiu":
        fix = f"Write it as {'float32' if key == 'dists' else 'int32'}."
        return Fault.error("type", f"{key} holds {dataset.dtype}.", fix)
    queries, k = shape
    if dataset.shape != shape:
        finding = f"{key} has shape {dataset.shape}, expected {shape}."
        if dataset.shape == (k, queries):
            fix = "Julia's k x queries is (queries, k) in h5py: drop the transpose."
            return Fault.error("transposed", finding, fix)
        if dataset.ndim and dataset.shape[0] == queries:
            return Fault.error("wrong_k", finding, f"Write {k} columns.")
        fix = "Answer each query once, in order, and check that the truth is for the same queries."
        return Fault.error("wrong_query_count", finding, fix)
    # HDF5 unpacks a whole chunk to read any of it, and a tiny file can declare one of gigabytes.
    chunk_bytes = math.prod(dataset.chunks or ()) * dataset.dtype.itemsize
    if chunk_bytes > queries * min(k, read) * dataset.dtype.itemsize + _SPARE_CHUNK_BYTES:
        finding = f"{key} is stored in chunks of {chunk_bytes:,} bytes, far more than is needed."
        return Fault.error("unreadable", finding, "Write it without chunks.")
    return None


def _metadata_faults(
    attribute_names: list[str], as_attributes: dict[str, object], as_datasets: dict[str, object]
) -> Iterator[Fault]:
    values = as_datasets | as_attributes
    flavour = max(METADATA_KEYS, key=lambda name: len(values.keys() & METADATA_KEYS[name]))
    keys = METADATA_KEYS[flavour]
    present = [key for key in keys if key in values]

    if absent := [key for key in keys if key not in values]:
        fix = "Write each as a root attribute and as a scalar root dataset."
        yield Fault.error("metadata", f"The metadata lacks {_listed(absent)}.", fix)
    if extra := [str(name) for name in attribute_names if name not in keys]:
        finding = f"The 2023 and 2025 evaluators crash on the extra attributes {_listed(extra)}."
        yield Fault.error("metadata", finding, "Move them into a group.")
    if fixed := [key for key in present if isinstance(as_attributes.get(key), bytes)]:
        finding = f"Some Python evaluators skip a file with fixed-length text in {_listed(fixed)}."
        yield Fault.error("metadata", finding, "Write variable-length strings: in h5py, a str.")
    if lone := [key for key in present if key not in as_attributes]:
        finding = f"Python evaluators read attributes, and there is none for {_listed(lone)}."
        yield Fault.warning("metadata", finding, "Write each as a root attribute too.")
    if flavour == "2024" and (lone := [key for key in present if key not in as_datasets]):
        finding = f"The 2024 Julia evaluator reads datasets, and there is none for {_listed(lone)}."
        yield Fault.warning("metadata", finding, "Write each as a scalar root dataset too.")

    for key in present:
        shown = f"{key} is {plain(values[key])!r:.60}"
        if key not in _TIMES:
            if not isinstance(values[key], str | bytes):
                yield Fault.error("metadata", f"{shown}, expected text.", "Write a string.")
        elif not isinstance(values[key], np.number) or (seconds := seconds_in(values[key])) is None:
            yield Fault.error("metadata", f"{shown}, expected a number.", _SECONDS)
        elif key in as_datasets and not _is_close(seconds_in(as_datasets[key]), seconds):
            finding = f"{shown} as an attribute, and something else as a dataset."
            yield Fault.error("metadata", finding, "Write the same value to both.")


def plain(value: object) -> object:
    if isinstance(value, str):  # h5py hands over bytes that are not UTF-8 as surrogates.
        value = value.encode(errors="surrogateescape")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.item() if isinstance(value, np.generic) else value


def seconds_in(value: object) -> float | None:
    """The organisers also read a number that is given as text, or in an array of one."""
    with suppress(TypeError, ValueError):
        if 0 <= (seconds := float(np.asarray(value).item())) < math.inf:
            return seconds
    return None


def _is_close(one: float | None, other: float) -> bool:
    return one is not None and math.isclose(one, other, rel_tol=1e-6)


def _listed(names: list[str]) -> str:
    return f"{', '.join(names):.200}"
