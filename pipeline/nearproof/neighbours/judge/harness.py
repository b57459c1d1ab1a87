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
_LONGEST_NAME = 150


def hits(ids: Array, counted: Array, k: int) -> Array:
    """For each query, how many distinct ones of its first k ids are in `Truth.counted`.

    Where fewer than k rows can be found, padding is one more id to the harness, and so to us.
    """
    is_credited = (counted >= 0) | (np.arange(counted.shape[1]) < k)
    ordered = np.sort(ids[:, :k], axis=1)
    is_hit = np.column_stack(
        [((counted == column[:, None]) & is_credited).any(axis=1) for column in ordered.T]
    )
    is_hit[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return np.asarray(is_hit.sum(axis=1))


def result_path(folder: Path, k: int, algo: str, number: int, *arguments: object) -> Path:
    """Named after its arguments. The probe's number leads, so that no two share a name."""
    words = re.sub(r"\W+", "_", json.dumps(arguments, sort_keys=True)).strip("_")
    name = f"{number}_{words[-_LONGEST_NAME:] or 'default'}"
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
