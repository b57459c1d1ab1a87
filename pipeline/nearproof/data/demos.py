"""Small generated datasets, so that every task runs with nothing to download.

Points are drawn from overlapping clusters in a few latent dimensions and bent into many. As in
real embeddings, neighbours then cross any partition's borders, so recall varies with effort.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearproof.data.cache import cache_name, cache_path, make_once
from nearproof.data.formats import Location
from nearproof.data.prepare import write_vectors
from nearproof.data.sparse import sparse_rows, write_csr
from nearproof.data.vectors import Array
from nearproof.progress import Progress

_CLUSTERS = 200
_TERMS = 30_522
_SPARSE_RECIPE = {"base.csr": (10_000, 60), "queries.csr": (500, 24)}
"""Rows, and the terms that are drawn for each."""


def _like_sift(features: Array) -> Array:
    """Whole numbers from 0 to 255, many of them 0."""
    return np.asarray(np.clip(np.rint(20 + 60 * features), 0, 255), np.float32)


def _like_clip(features: Array) -> Array:
    """Unit vectors with a falling spectrum and a common direction."""
    dim = features.shape[1]
    spread = (1 + np.arange(dim, dtype=np.float32) / 8) ** -0.4
    rows = features * (spread / np.linalg.norm(spread)) + 0.5 / dim**0.5
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def _like_attention(features: Array) -> Array:
    """Rows of uneven length around a common direction."""
    lengths = np.exp(0.3 * features[:, :1])
    return np.asarray(lengths * (features + 0.3), np.float32)


@dataclass(frozen=True)
class Demo:
    """The recipe of a demo. Any change to its numbers makes new files."""

    rows: int
    queries: int
    dim: int
    latent_dim: int
    dtype: str
    finish: Callable[[Array], Array]
    seed: int = 0
    query_shift: float = 0
    """How far the queries lie from the rows, in each latent dimension, as a cluster's radius."""

    def fetch(self, progress: Progress, _: object) -> tuple[Location, Location, None]:
        recipe = (self.rows, self.queries, self.dim, self.latent_dim, self.dtype, self.seed)
        shifted = [self.query_shift] * bool(self.query_shift)
        folder = cache_path("demos", cache_name(recipe, self.finish.__name__, *shifted))
        base, queries = folder / "base.h5", folder / "queries.h5"

        def generate() -> None:
            progress("Generating demo data", 0, 1)
            points = self.draw()
            write_vectors(base, (self.rows, self.dim), self.dtype, [points[: self.rows]])
            write_vectors(queries, (self.queries, self.dim), "float32", [points[self.rows :]])
            progress("Generating demo data", 1, 1)

        for path in (queries, base):
            make_once(path, generate, progress)
        return Location(base), Location(queries), None

    def draw(self) -> Array:
        """The rows, and then the queries."""
        rng, count = np.random.default_rng(self.seed), self.rows + self.queries
        centres = 0.8 * rng.standard_normal((_CLUSTERS, self.latent_dim), np.float32)
        latent = centres[rng.integers(_CLUSTERS, size=count)]
        latent += rng.standard_normal(latent.shape, np.float32)
        latent[self.rows :] += self.query_shift
        mixing = rng.standard_normal((self.latent_dim, self.dim), np.float32)
        features = np.tanh(latent @ (mixing / self.latent_dim**0.5))
        features += 0.4 * (rng.random(features.shape, np.float32) - 0.5)
        return self.finish(features)


def fetch_sparse_demo(progress: Progress, _: object) -> tuple[Location, Location, None]:
    """Weights of a few terms a row, from topics that share their common terms, as in SPLADE."""
    folder = cache_path("demos", cache_name(_SPARSE_RECIPE, _TERMS))

    def generate() -> None:
        progress("Generating demo data", 0, 1)
        rng = np.random.default_rng(0)
        topics = (_TERMS * rng.random((_CLUSTERS, 300)) ** 3).astype(np.int64)
        for name, (count, length) in _SPARSE_RECIPE.items():
            ranks = (300 * rng.random((count, length)) ** 2).astype(np.int64)
            two_topics = rng.integers(_CLUSTERS, size=(count, 2))[:, np.arange(length) % 3 // 2]
            weights = rng.gamma(2, 0.5, ranks.shape) * (1 + ranks / 20) ** -0.5
            terms, ends = topics[two_topics, ranks].ravel(), length * np.arange(count + 1)
            rows = sparse_rows(weights.ravel(), terms, ends, _TERMS)
            rows.sum_duplicates()
            write_csr(folder / name, rows.shape, rows.nnz, [rows])
        progress("Generating demo data", 1, 1)

    for name in reversed(_SPARSE_RECIPE):
        make_once(folder / name, generate, progress)
    return Location(folder / "base.csr"), Location(folder / "queries.csr"), None


SIFT_DEMO = Demo(50_000, 2_000, dim=128, latent_dim=16, dtype="float32", finish=_like_sift)
LAION_DEMO = Demo(30_000, 1_000, dim=768, latent_dim=24, dtype="float16", finish=_like_clip)
TEXT_DEMO = Demo(20_000, 1_000, 384, 24, "float32", _like_clip, seed=1, query_shift=0.5)
WIKIPEDIA_DEMO = Demo(10_000, 500, 1024, 24, "float16", _like_clip, seed=2)
ATTENTION_DEMO = Demo(20_000, 1_000, 128, 24, "float32", _like_attention, seed=3, query_shift=0.5)
