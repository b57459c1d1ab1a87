"""Result files, in the one form that all of an edition's official evaluators read."""

import io
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from nearproof import __version__
from nearproof.data.cache import atomic_write
from nearproof.data.truth import Truth
from nearproof.data.vectors import Array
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
    texts = {key: _storable(getattr(metadata, key)) for key in _TEXT_KEYS}
    times = {"buildtime": float(metadata.buildtime_s), "querytime": float(metadata.querytime_s)}
    values: dict[str, str | float] = {**texts, "dataset": texts["data"], **times}
    _write(path, ids, distances, {key: values[key] for key in METADATA_KEYS[flavour]})


def write_gold(path: Path, truth: Truth) -> None:
    """A SISAP gold file is a result file without the metadata."""
    _write(path, truth.ids, truth.distances, {})


def _write(path: Path, ids: Array, distances: Array, metadata: dict[str, str | float]) -> None:
    image = io.BytesIO()  # HDF5 cannot close a file cleanly on a full disk.
    with h5py.File(image, "w") as file:
        # Row-major (queries, k) has the bytes of the rules' column-major k x queries.
        file["knns"] = _official_ids(ids)
        file["dists"] = distances.astype(np.float32)
        for key, value in metadata.items():
            file.attrs[key] = file[key] = value  # Python reads the one, Julia the other.
        ours = file.create_group("nearproof")
        ours.attrs.update(format_version=FORMAT_VERSION, version=__version__)
    with atomic_write(path) as target:
        target.write(image.getvalue())


def ids_from_0(knns: Array) -> Array:
    """The inverse of what `write_result` does to ids."""
    return knns.astype(np.int64) - 1


def _official_ids(ids: Array) -> Array:
    """From 1, which turns padding into 0."""
    return (ids.astype(np.int64) + 1).astype(np.int32)


def _storable(text: str) -> str:
    """HDF5 text is UTF-8 that ends at the first NUL."""
    return text.encode(errors="replace").decode().replace("\0", "?")
