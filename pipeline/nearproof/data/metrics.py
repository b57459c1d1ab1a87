"""The field's words for a metric, and what cosine becomes: the dot product of unit vectors."""

from pathlib import Path
from typing import Literal

import h5py
import numpy as np

from nearproof.data.formats import Matrix, inspect_hdf5, is_hdf5, own_datasets
from nearproof.data.prepare import is_unit, looks_unit
from nearproof.data.vectors import Metric
from nearproof.progress import Progress

TaskMetric = Literal["l2", "ip", "cosine"]

_NORMALIZED = ("normalized", "normalised")
_WORDS: dict[TaskMetric, tuple[str, ...]] = {
    "l2": ("euclidean", "l2"),
    "cosine": ("angular", "cosine", "cos", *_NORMALIZED),
    "ip": ("ip", "dot", "dot_product", "inner_product", "mips"),
}
"""The first of each is the one that `declared_distance` gives."""
NAMES: dict[TaskMetric, str] = {"l2": "L2", "ip": "the dot product", "cosine": "cosine"}
_KEYS = ("distance", "metric")
_MAX_WORD_BYTES = 256


def metric_named(word: str | None) -> TaskMetric | None:
    plain = (word or "").strip().lower().replace("-", "_").replace(" ", "_")
    return next((metric for metric, words in _WORDS.items() if plain in words), None)


def lacking(word: str) -> str:
    return f"The file declares the metric {word!r}, and nearproof has only l2, ip and cosine."


def searched_as(metric: TaskMetric) -> Metric:
    """What an entry is told, and what its answers are measured by."""
    return "ip" if metric == "cosine" else metric


def declared_distance(path: Path) -> str | None:
    """One of "euclidean", "angular" and "ip", or the file's own word for a metric that we lack."""
    word = inspect_hdf5(path, _declared_word) if is_hdf5(path) else None
    return _WORDS[metric][0] if (metric := metric_named(word)) else word


def cosine_word(base: Matrix, metric: str) -> str | None:
    """VIBE's word for these vectors, if they are searched by their cosine.

    Its files declare "normalized" for rows of unit length, and "cosine" for any others.
    """
    path = base.location.path
    word = inspect_hdf5(path, _declared_word) if is_hdf5(path) else None
    if word and metric_named(word) == "cosine":
        return "normalized" if word.lower() in _NORMALIZED else "cosine"
    if metric == "cosine":
        return "normalized" if looks_unit(base) else "cosine"
    return None


def needs_scaling(
    base: Matrix, metric: TaskMetric, declared: str | None, progress: Progress
) -> bool:
    """Whether the vectors have to be scaled to unit length before they are searched."""
    if base.nonzeros:
        return False
    if metric == "cosine":
        return not is_unit(base, progress)
    return metric == "ip" and metric_named(declared) == "cosine" and not looks_unit(base)


def _declared_word(file: h5py.File) -> str | None:
    """As an attribute or a dataset, of any kind of text, alone or in an array of one."""
    datasets = own_datasets(file)
    small = [datasets[k] for k in _KEYS if k in datasets and datasets[k].nbytes <= _MAX_WORD_BYTES]
    stored = [*(file.attrs[key] for key in _KEYS if key in file.attrs), *(d[()] for d in small)]
    for value in map(np.asarray, stored):
        word = value.item() if value.size == 1 else None
        if isinstance(word, str):
            word = word.encode(errors="replace")
        if isinstance(word, bytes) and word.strip():
            return word.decode(errors="replace").strip()[:60]
    return None
