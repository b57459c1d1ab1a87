"""A small generated dataset with the faults of a real multilingual encoder.

Each language shifts and bends the space in its own way, translations differ along a few noisy
directions, and a question holds only part of its passage, in a register of its own.
"""

from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nearproof.data.cache import cache_name, cache_path, is_whole
from nearproof.kinds.multilingual.data.layout import TEXT_SUFFIX, write_array, write_pools
from nearproof.kinds.multilingual.data.official import LANGUAGES
from nearproof.kinds.multilingual.pools import Floats, Pool, Vectors
from nearproof.progress import Progress

VERSION = 1  # raise it with any change below, so that cached files are made again
DIM = 96
NOISY_DIRECTIONS = 12
POOLS = {"news": (60, LANGUAGES), "wiki": (40, LANGUAGES[:6])}  # passages, languages
QUESTIONS_PER_PASSAGE = 5
TEXTS_PER_LANGUAGE = 200
_POOL_FILES = (
    *product(["corpus"], ["documents.jsonl", "vectors.npy"]),
    *product(["development", "heldout"], ["queries.jsonl", "qrels.jsonl", "vectors.npy"]),
)


class Encoder:
    """Turns meanings into vectors."""

    def __init__(self, seed: int = 0) -> None:
        self.rng = np.random.default_rng(seed)
        self._shifts = self.meanings(1) + 0.6 * self.meanings(len(LANGUAGES))
        bends = 0.35 / DIM**0.5 * self.meanings(len(LANGUAGES) * DIM).reshape(-1, DIM, DIM)
        self._bends = np.eye(DIM) + bends
        self._noise = 0.15 * self.meanings(NOISY_DIRECTIONS)
        self._register = self.meanings(1)

    def meanings(self, count: int) -> Floats:
        return self.rng.standard_normal((count, DIM), np.float32)

    def encode(self, meanings: Floats, languages: NDArray[np.str_]) -> Vectors:
        language = [LANGUAGES.index(code) for code in languages]
        values = np.einsum("ni,nij->nj", meanings, self._bends[language]) + self._shifts[language]
        values += self.rng.standard_normal((len(values), NOISY_DIRECTIONS)) @ self._noise
        return Vectors((values + 0.3 * self.meanings(len(values))).astype(np.float32), languages)

    def pool(self, name: str, passages: int, languages: tuple[str, ...]) -> Pool:
        """Every passage in every language, and questions about each passage in turn."""
        meanings = self.meanings(passages)
        rows = self.rng.permutation(passages * len(languages)).reshape(passages, -1)
        passage, language = np.divmod(np.argsort(rows, axis=None), len(languages))
        documents = self.encode(meanings[passage], np.array(languages)[language])
        about = np.arange(passages).repeat(QUESTIONS_PER_PASSAGE)
        questions = 0.5 * meanings[about] + 0.8 * self.meanings(len(about)) + self._register
        queries = self.encode(questions, self.rng.choice(languages, len(about)))
        return Pool(name, documents, queries, rows[about])


def generate(progress: Progress) -> Path:
    folder = cache_path("demos", cache_name("multilingual", VERSION))
    texts = {code: folder / "train" / f"{code}{TEXT_SUFFIX}" for code in LANGUAGES}
    of_pools = (folder / part / name / file for name in POOLS for part, file in _POOL_FILES)
    if all(map(is_whole, [*texts.values(), *of_pools])):
        return folder
    progress("Generating demo data", 0, 1)
    encoder = Encoder()
    pools = [encoder.pool(name, *shape) for name, shape in POOLS.items()]
    public = [np.arange(len(pool.queries)) < 0.4 * len(pool.queries) for pool in pools]
    write_pools(folder, list(map(Pool.only, pools, public)), "development")
    write_pools(folder, list(map(Pool.only, pools, map(np.invert, public))), "heldout")
    for code, path in texts.items():
        meanings = encoder.meanings(TEXTS_PER_LANGUAGE)
        write_array(path, encoder.encode(meanings, np.full(len(meanings), code)).values)
    progress("Generating demo data", 1, 1)
    return folder
