"""The recall rule and the result files of big-ann-benchmarks' harness, for all of its tracks."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import h5py
import numpy as np

from nearproof import __version__
from nearproof.data.vectors import Array, Metric
from nearproof.data.writing import write_arrays
from nearproof.neighbours.judge.probes import folder_name

FORMAT_VERSION = 1
_TIE = 1e-6
_LONGEST_NAME = 150


def as_stored(distances: Array, metric: Metric) -> Array:
    """Our L2 or 1 - dot, as its truth files have them: squared, or the product itself."""
    wide = distances.astype(float)
    return (wide**2 if metric == "l2" else 1 - wide).astype(np.float32)


def hits(ids: Array, truth_ids: Array, truth_distances: Array, k: int) -> Array:
    """For each query, how many distinct ones of its first k ids the truth credits.

    That is the truth's first k, and those after them for as long as their stored distance stays
    within 1e-6 of the k-th. Padding that both have is an id like any other.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        is_tied = np.abs(truth_distances[:, k:] - truth_distances[:, k - 1 : k]) < _TIE
    ends = k + np.logical_and.accumulate(is_tied, axis=1).sum(axis=1)
    is_credited = np.arange(ends.max()) < ends[:, None]
    credited = truth_ids[:, : ends.max()]
    ordered = np.sort(ids[:, :k], axis=1)
    is_hit = np.column_stack(
        [((credited == column[:, None]) & is_credited).any(axis=1) for column in ordered.T]
    )
    is_hit[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return np.asarray(is_hit.sum(axis=1))


def result_path(folder: Path, k: int, algo: str, number: int, *arguments: object) -> Path:
    """Named after its arguments. The probe's number leads, so that no two share a name."""
    words = re.sub(r"\W+", "_", json.dumps(arguments, sort_keys=True)).strip("_")
    name = f"{number}_{words[-_LONGEST_NAME:]}".rstrip("_")
    return folder / str(k) / folder_name(algo) / f"{name}.hdf5"


def attributes(
    algo: str,
    params: Mapping[str, object],
    dataset: str,
    metric: Metric,
    k: int,
    build_s: float,
    search_times_s: Sequence[float],
    index_bytes: int = 0,
    is_filtered: bool = False,
) -> dict[str, object]:
    """Those that the files of every track have."""
    return {
        "algo": folder_name(algo),
        "name": f"{folder_name(algo)} {json.dumps(params)}",
        "dataset": folder_name(dataset),
        "distance": "euclidean" if metric == "l2" else "ip",
        "type": "knn_filtered" if is_filtered else "knn",
        "count": k,
        "run_count": len(search_times_s),
        "search_times": np.array(search_times_s, float),
        "private_queries": False,
        "build_time": float(build_s),
        "index_size": index_bytes / 1024,
    }


def write_result(
    path: Path,
    about: Mapping[str, object],
    shapes: Mapping[str, tuple[int, ...]],
    blocks: Iterable[Mapping[str, Array]],
) -> None:
    """Each block has the next ids of some keys, from 0 and with -1 for padding."""

    def describe(file: h5py.File) -> None:
        file.attrs.update(about)
        ours = file.create_group("nearproof")
        ours.attrs.update(format_version=FORMAT_VERSION, version=__version__)

    write_arrays(path, {key: (shape, "int32") for key, shape in shapes.items()}, blocks, describe)
