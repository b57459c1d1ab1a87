"""A frozen, language-aware map of embedding vectors. It needs numpy and weights.npz beside it.

Every row is mapped on its own: scaled to unit length, centred on its language's mean, then
multiplied by that language's matrix for passages or for questions. A linear gate tells the two
apart from the vector alone, and blends both results for a vector that lies between them.
A vector that is close to the mean of a fitted passage's translations is pulled to their code.
"""

# `nearproof fit` copies this file into the submission as transform.py: import nothing but numpy.

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
FORMAT_VERSION = 2
WEIGHTS_FILE = "weights.npz"
PULL_WIDTH = 0.05  # the rise in cosine over which a family's pull grows from none to all
_NONE = np.zeros(0, np.float32)


class Weights(NamedTuple):
    """For L languages, d dimensions and F families. A stack of one matrix serves every language."""

    languages: NDArray[np.str_]  # (L,)
    means: Floats  # (L, d)
    passage_maps: Floats  # (L or 1, d, r): into the first r dimensions, which are the shared ones
    question_maps: Floats  # (L or 1, d, r or d)
    question_offsets: Floats  # (L, d)
    gate: Floats  # (d + 1,): a direction, then a bias
    # Only the method `pool` has these, and format 1 has none.
    whitening: Floats = _NONE  # (d, d): into the space of `centres`
    centres: Floats = _NONE  # (F, d)
    edges: Floats = _NONE  # (F,): the cosine to each centre at which its pull begins
    codes: Floats = _NONE  # (F, d)


def unit(vectors: Floats) -> Floats:
    """The rows at unit length. A zero row stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(norms > 0, norms, 1), np.float32)


def load(submission_dir: str | Path) -> Weights:
    with np.load(Path(submission_dir) / WEIGHTS_FILE) as stored:
        if (version := stored["format_version"]) not in (1, FORMAT_VERSION):
            raise ValueError(
                f"{WEIGHTS_FILE} has format {version}, expected 1 or {FORMAT_VERSION}."
            )
        return Weights(**{name: stored[name] for name in Weights._fields if name in stored})


def transform(vectors: Floats, languages: Sequence[str], state: Weights) -> Floats:
    known, dim = state.languages.tolist(), state.means.shape[1]
    if np.shape(vectors) != (len(languages), dim):
        raise ValueError(
            f"Expected {len(languages)} vectors of {dim} dimensions, one for each language code, "
            f"but got shape {np.shape(vectors)}."
        )
    vectors, codes = unit(np.asarray(vectors, np.float32)), np.asarray(languages)
    mapped = np.zeros_like(vectors)
    for code in np.unique(codes).tolist():
        if code not in known:
            raise ValueError(f"Unknown language code {code!r}: fitted for {', '.join(known)}.")
        language, rows = known.index(code), np.flatnonzero(codes == code)
        mapped[rows] = _mapped(vectors[rows] - state.means[language], language, state)
    return mapped


def _mapped(centred: Floats, language: int, state: Weights) -> Floats:
    for_passages = state.passage_maps[language % len(state.passage_maps)]
    for_questions = state.question_maps[language % len(state.question_maps)]
    mapped, shared = np.zeros_like(centred), for_passages.shape[1]
    # Clipped, not thresholded: rounding that differs between batches must not flip a row.
    question = np.clip(centred @ state.gate[:-1] + state.gate[-1], 0, 1)[:, None]

    some = question[:, 0] < 1
    mapped[some, :shared] = (1 - question[some]) * unit(centred[some] @ for_passages)
    some = question[:, 0] > 0
    asked = (centred[some] - state.question_offsets[language]) @ for_questions
    lengths = np.linalg.norm(asked[:, :shared], axis=1, keepdims=True)
    asked /= np.where(lengths > 0, lengths, 1)
    asked[:, :shared] *= question[some]
    # The other dimensions would only lengthen a passage, and so lower all its cosines.
    asked[:, shared:] *= np.maximum(2 * question[some] - 1, 0)
    mapped[some, : asked.shape[1]] += asked

    if len(state.edges):
        cosines = unit(centred @ state.whitening) @ state.centres.T
        pulls = np.clip((cosines - state.edges) / PULL_WIDTH, 0, 1)
        mapped *= np.maximum(1 - pulls.sum(axis=1, keepdims=True), 0)
        mapped += pulls @ state.codes
    return mapped
