"""Reads an untrusted result file: nothing outside it, and no more than the task calls for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np

from nearproof.data.apart import LibraryFault, read_apart
from nearproof.data.formats import open_hdf5, own_datasets
from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.neighbours.judge.evaluators import tolerate
from nearproof.neighbours.judge.faults import Fault
from nearproof.runs.results import METADATA_KEYS

_TIMES = ("buildtime", "querytime")
_TIMEOUT_S = 60
_MAX_METADATA_BYTES = 1 << 20
_SPARE_CHUNK_BYTES = 64 << 20
_ARRAY_KINDS = {"knns": "iu", "dists": "fiu"}
_SECONDS = "Write the seconds that it took, as one number."
T = TypeVar("T")


@dataclass(frozen=True)
class ResultFile:
    """The arrays as stored. Each is None where a fault says why it could not be read."""

    faults: tuple[Fault, ...]
    knns: Array | None = None
    dists: Array | None = None
    querytime_s: float | None = None
    params: str = ""
    size: str = ""


def read_result(path: Path, shape: tuple[int, int], *, strict: bool = False) -> ResultFile:
    """`shape` is (queries, k). Unless `strict`, metadata passes if some evaluator would read it."""
    found = inspect_result(path, lambda file: _read(file, shape, strict))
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
    return Fault.error("unreadable", f"It cannot be read: {_plain(cause)}.", fix)


def _read(file: h5py.File, shape: tuple[int, int], strict: bool) -> ResultFile:
    datasets = own_datasets(file)
    faults, about = array_faults(datasets, shape), read_metadata(file, strict)
    knns, dists = (None if key in faults else datasets[key][()] for key in _ARRAY_KINDS)
    return replace(about, faults=(*faults.values(), *about.faults), knns=knns, dists=dists)


def array_faults(datasets: dict[str, h5py.Dataset], shape: tuple[int, int]) -> dict[str, Fault]:
    """For each of the two arrays that must not be read."""
    found = {k: _array_fault(k, datasets.get(k), kinds, shape) for k, kinds in _ARRAY_KINDS.items()}
    return {key: fault for key, fault in found.items() if fault}


def read_metadata(file: h5py.File, strict: bool, *, counts_build: bool = False) -> ResultFile:
    """With `counts_build`, the time that is returned is the sum of the two, and either may be 0."""
    datasets = own_datasets(file)
    known = {key for keys in METADATA_KEYS.values() for key in keys}
    as_attributes = {key: file.attrs[key] for key in known if key in file.attrs}
    as_datasets = {
        key: dataset[()]
        for key, dataset in datasets.items()
        if key in known and dataset.shape == () and dataset.nbytes <= _MAX_METADATA_BYTES
    }
    values, names = as_datasets | as_attributes, [str(_plain(name)) for name in file.attrs]
    of_form = list(_metadata_faults(names, as_attributes, as_datasets))
    # The rank rests on querytime, whoever would read the file without it.
    if not strict and "querytime" in values and any(each.severity == "error" for each in of_form):
        warning = tolerate(dict.fromkeys(names) | as_attributes, as_datasets)
        of_form = [warning] if warning else of_form
    faults, seconds = of_form, _seconds(values.get("querytime"))
    if counts_build and seconds is not None:
        built_s = _seconds(values.get("buildtime"))
        seconds = None if built_s is None else seconds + built_s
        if built_s is None and not any(
            "buildtime" in f.finding and f.severity == "error" for f in faults
        ):
            faults.append(
                Fault.error("metadata", "It has no buildtime, which counts here.", _SECONDS)
            )
    if "querytime" in values:
        faults += _time_faults("querytime", values["querytime"], as_datasets, seconds != 0)
    params, size = (str(_plain(values.get(key, ""))) for key in ("params", "size"))
    return ResultFile(tuple(faults), None, None, seconds, params, size)


def _array_fault(
    key: str, dataset: h5py.Dataset | None, kinds: str, shape: tuple[int, int]
) -> Fault | None:
    if dataset is None:
        fix = "Store it in the file itself: links, virtual and external datasets are not followed."
        return Fault.error("missing_array", f"There is no dataset {key} at the root.", fix)
    if dataset.dtype.kind not in kinds:
        fix = f"Write it as {'float32' if 'f' in kinds else 'int32'}."
        return Fault.error("type", f"{key} holds {dataset.dtype}.", fix)
    if dataset.shape != shape:
        (queries, k), finding = shape, f"{key} has shape {dataset.shape}, expected {shape}."
        if dataset.shape == (k, queries):
            fix = "Julia's k x queries is (queries, k) in h5py: drop the transpose."
            return Fault.error("transposed", finding, fix)
        if dataset.ndim and dataset.shape[0] == queries:
            fix = f"Write {k} columns: more inflate some evaluators' recall, fewer crash them."
            return Fault.error("wrong_k", finding, fix)
        fix = "Answer each query once, in order, and check that the truth is for the same queries."
        return Fault.error("wrong_query_count", finding, fix)
    # HDF5 unpacks a whole chunk to read any of it, and a tiny file can declare one of gigabytes.
    chunk_bytes = math.prod(dataset.chunks or ()) * dataset.dtype.itemsize
    if chunk_bytes > dataset.nbytes + _SPARE_CHUNK_BYTES:
        finding = f"{key} is stored in chunks of {chunk_bytes:,} bytes, far more than it holds."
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
        finding = f"Python evaluators skip a file with fixed-length text in {_listed(fixed)}."
        yield Fault.error("metadata", finding, "Write variable-length strings: in h5py, a str.")
    if lone := [key for key in present if key not in as_attributes]:
        finding = f"Python evaluators read attributes, and there is none for {_listed(lone)}."
        yield Fault.warning("metadata", finding, "Write each as a root attribute too.")
    if flavour == "2024" and (lone := [key for key in present if key not in as_datasets]):
        finding = f"The 2024 Julia evaluator reads datasets, and there is none for {_listed(lone)}."
        yield Fault.warning("metadata", finding, "Write each as a scalar root dataset too.")

    for key in present:
        if key == "buildtime":
            yield from _time_faults(key, values[key], as_datasets)
        elif key not in _TIMES and not isinstance(values[key], str | bytes):
            finding = f"{key} is {_plain(values[key])!r:.60}, expected text."
            yield Fault.error("metadata", finding, "Write a string.")


def _time_faults(
    key: str, value: object, as_datasets: dict[str, object], may_be_0: bool = True
) -> Iterator[Fault]:
    shown, seconds = f"{_plain(value)!r:.60}", _seconds(value)
    if seconds is None or (seconds == 0 and not may_be_0):
        yield Fault.error("metadata", f"{key} is {shown}.", _SECONDS)
    elif key in as_datasets and not _is_close(_seconds(as_datasets[key]), seconds):
        finding = f"{key} is {shown} as an attribute, and something else as a dataset."
        yield Fault.error("metadata", finding, "Write the same value to both.")


def _plain(value: object) -> object:
    if isinstance(value, str):  # h5py hands over bytes that are not UTF-8 as surrogates.
        value = value.encode(errors="surrogateescape")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.item() if isinstance(value, np.generic) else value


def _seconds(value: object) -> float | None:
    if isinstance(value, np.floating | np.integer) and 0 <= value < math.inf:
        return float(value)
    return None


def _is_close(one: float | None, other: float) -> bool:
    return one is not None and math.isclose(one, other, rel_tol=1e-6)


def _listed(names: list[str]) -> str:
    return f"{', '.join(names):.200}"
