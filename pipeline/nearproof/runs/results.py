"""Result files, in the one form that all of an edition's official evaluators read."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from nearproof import __version__
from nearproof.data.truth import Truth
from nearproof.data.vectors import Array
from nearproof.data.writing import write_arrays
from nearproof.spec.task import Flavour

FORMAT_VERSION = 1

_TEXT_KEYS = ("algo", "data", "size", "task", "params")
_COMMON_KEYS = ("algo", "params", "buildtime", "querytime")
METADATA_KEYS: dict[Flavour, tuple[str, ...]] = {
    "2024": ("data", "size", *_COMMON_KEYS),
    "2025": ("dataset", "task", *_COMMON_KEYS),
}
"""An evaluator crashes on a root attribute that its edition does not list."""


@dataclass(frozen=True)
class Metadata:
    algo: str
    data: str
    size: str
    task: str
    params: str
    buildtime_s: float
    querytime_s: float


def write_result(
    path: Path, ids: Array, distances: Array, metadata: Metadata, flavour: Flavour = "2024"
) -> None:
    """Takes (queries, k) arrays, with ids from 0 and -1 for padding. Writes all or nothing."""
    write_result_blocks(path, ids.shape, [(distances, ids)], metadata, flavour)


def write_result_blocks(
    path: Path,
    shape: tuple[int, ...],
    blocks: Iterable[tuple[Array, Array]],
    metadata: Metadata,
    flavour: Flavour,
) -> None:
    """The same from (distances, ids) of a few rows at a time."""
    texts = {key: _storable(getattr(metadata, key)) for key in _TEXT_KEYS}
    times = {"buildtime": float(metadata.buildtime_s), "querytime": float(metadata.querytime_s)}
    values: dict[str, str | float] = {**texts, "dataset": texts["data"], **times}
    _write(path, shape, blocks, {key: values[key] for key in METADATA_KEYS[flavour]})


def write_gold(path: Path, truth: Truth) -> None:
    """A SISAP gold file is a result file without the metadata."""
    _write(path, truth.ids.shape, [(truth.distances, truth.ids)], {})


def _write(
    path: Path,
    shape: tuple[int, ...],
    blocks: Iterable[tuple[Array, Array]],
    metadata: dict[str, str | float],
) -> None:
    def describe(file: h5py.File) -> None:
        for key, value in metadata.items():
            file.attrs[key] = file[key] = value  # Python reads the one, Julia the other.
        ours = file.create_group("nearproof")
        ours.attrs.update(format_version=FORMAT_VERSION, version=__version__)

    # Row-major (queries, k) has the bytes of the rules' column-major k x queries.
    layouts = {"knns": (shape, "int32"), "dists": (shape, "float32")}
    stored = ({"knns": _official_ids(ids), "dists": distances} for distances, ids in blocks)
    write_arrays(path, layouts, stored, describe)


def ids_from_0(knns: Array) -> Array:
    """The inverse of what `write_result` does to ids."""
    return knns.astype(np.int64) - 1


def _official_ids(ids: Array) -> Array:
    """From 1, which turns padding into 0."""
    return (ids.astype(np.int64) + 1).astype(np.int32)


def _storable(text: str) -> str:
    """HDF5 text is UTF-8 that ends at the first NUL."""
    return text.encode(errors="replace").decode().replace("\0", "?")
