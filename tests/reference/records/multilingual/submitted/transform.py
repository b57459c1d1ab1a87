"""A frozen, language-aware map of embedding vectors. It needs numpy and weights.npz beside it.

Every row is mapped on its own: scaled to unit length, centred on its language's mean, then
multiplied by that language's matrix for passages or for questions. A linear gate tells the two
apart from the vector alone, and blends both results for a vector that lies between them.
"""

# `nearproof fit` copies this file into the submission as transform.py: import nothing but numpy.

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
FORMAT_VERSION = 1
WEIGHTS_FILE = "weights.npz"


class Weights(NamedTuple):
    """For L languages and d dimensions. A stack of one matrix serves every language."""

    languages: NDArray[np.str_]  # (L,)
    means: Floats  # (L, d)
    passage_maps: Floats  # (L or 1, d, d)
    question_maps: Floats  # (L or 1, d, d)
    question_offsets: Floats  # (L, d)
    gate: Floats  # (d + 1,): a direction, then a bias


def unit(vectors: Floats) -> Floats:
    """The rows at unit length. A zero row stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(norms > 0, norms, 1), np.float32)


def load(submission_dir: str | Path) -> Weights:
    with np.load(Path(submission_dir) / WEIGHTS_FILE) as stored:
        if (version := stored["format_version"]) != FORMAT_VERSION:
            raise ValueError(f"{WEIGHTS_FILE} has format {version}, expected {FORMAT_VERSION}.")
        return Weights(*(stored[name] for name in Weights._fields))


def transform(vectors: Floats, languages: Sequence[str], state: Weights) -> Floats:
    known, dim = state.languages.tolist(), state.means.shape[1]
    if np.shape(vectors) != (len(languages), dim):
        raise ValueError(
            f"Expected {len(languages)} vectors of {dim} dimensions, one for each language code, "
            f"but got shape {np.shape(vectors)}."
        )
    passage_maps = np.broadcast_to(state.passage_maps, (len(known), dim, dim))
    question_maps = np.broadcast_to(state.question_maps, (len(known), dim, dim))
    vectors, codes = unit(np.asarray(vectors, np.float32)), np.asarray(languages)
    mapped = np.zeros_like(vectors)
    for code in np.unique(codes).tolist():
        if code not in known:
            raise ValueError(f"Unknown language code {code!r}: fitted for {', '.join(known)}.")
        language, rows = known.index(code), np.flatnonzero(codes == code)
        centred = vectors[rows] - state.means[language]
        # Clipped, not thresholded: rounding that differs between batches must not flip a row.
        question = np.clip(centred @ state.gate[:-1] + state.gate[-1], 0, 1)
        for share, inputs, matrix in (
            (1 - question, centred, passage_maps[language]),
            (question, centred - state.question_offsets[language], question_maps[language]),
        ):
            some = share > 0
            mapped[rows[some]] += share[some, None] * unit(inputs[some] @ matrix)
    return mapped
