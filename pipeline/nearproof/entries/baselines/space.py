"""The form in which a baseline stores vectors: how many dimensions, and how many bits each."""

from dataclasses import dataclass
from typing import Any

import faiss
import numpy as np

from nearproof.data.vectors import Array, Metric

CODEC_BYTES = {"Flat": 4.0, "SQfp16": 2.0, "SQ8": 1.0, "SQ4": 0.5}
SIMD_WIDTH = 16
PCA_ROWS = 50_000


@dataclass(frozen=True)
class Storage:
    width: int
    codec: str
    """A name from faiss's index factory."""

    @classmethod
    def within(cls, budget_bytes: float, width: int, finest: str = "Flat") -> "Storage":
        """The most exact form that fits. Bits go first, as they cost less recall than width."""
        for codec, size in CODEC_BYTES.items():
            if size <= CODEC_BYTES[finest] and width * size <= budget_bytes:
                return cls(width, codec)
        fitting = int(budget_bytes / CODEC_BYTES["SQ4"]) // SIMD_WIDTH * SIMD_WIDTH
        return cls(min(max(fitting, SIMD_WIDTH), width), "SQ4")

    def prepare(self, quantizer_owner: Any) -> None:
        """Sixteen levels are too few to spend on outliers."""
        if self.codec == "SQ4":
            quantizer_owner.sq.rangestat = faiss.ScalarQuantizer.RS_meanstd
            quantizer_owner.sq.rangestat_arg = 2.6


class Space:
    """The vectors as they are."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.faiss_metric = faiss.METRIC_INNER_PRODUCT if metric == "ip" else faiss.METRIC_L2

    def points(self, vectors: Array, *widths: int) -> list[Array]:
        """What to store of `vectors` in an index of each width."""
        return [vectors] * len(widths)

    def queries(self, vectors: Array) -> Array:
        return vectors

    def distances(self, found: Array, vectors: Array, queries: Array) -> Array:
        """The task's distances, from faiss's."""
        return 1 - found if self.metric == "ip" else np.sqrt(np.maximum(found, 0))


class ProjectedSpace(Space):
    """Principal components under L2, which ranks unit vectors as the dot product does.

    Coordinate 0 is 0 in a query. In a stored point it adds half of the squared length that was cut
    off: all of it would be right if the lost parts of neighbours were unrelated, none if equal.
    """

    def __init__(self, metric: Metric, mean: Array, axes: Array) -> None:
        self.metric, self.faiss_metric, self.mean, self.axes = metric, faiss.METRIC_L2, mean, axes
        # In faiss and not numpy, whose own thread pool would spin against faiss's.
        self._transform = faiss.LinearTransform(axes.shape[1], len(axes), True)
        faiss.copy_array_to_vector(axes.ravel(), self._transform.A)
        faiss.copy_array_to_vector(-axes @ mean, self._transform.b)
        self._transform.is_trained = True

    @classmethod
    def fit(cls, metric: Metric, sample: Array, *widths: int, seed: int) -> "ProjectedSpace":
        """The leading coordinates up to each of the rising `widths` are a space of their own."""
        if metric == "ip" and not np.allclose(_squares(sample), 1, atol=0.02):
            raise ValueError("this baseline projects the vectors, so they must have unit length")
        mean = sample.mean(axis=0)
        principal = np.linalg.eigh(np.cov(sample.T))[1].T[::-1]
        random, axes = np.random.default_rng(seed), [np.zeros((1, len(mean)))]
        for group in np.split(principal, [width - 1 for width in widths])[:-1]:
            # A rotation evens out the variance, so that each code's bits are equally well spent.
            axes.append(np.linalg.qr(random.standard_normal((len(group),) * 2))[0] @ group)
        return cls(metric, mean, np.vstack(axes).astype(np.float32))

    def points(self, vectors: Array, *widths: int) -> list[Array]:
        projected, squares = self.queries(vectors), self._centred_squares(vectors)
        points = [projected[:, :width].copy() for width in widths]
        for kept in points:
            kept[:, 0] = np.sqrt(np.maximum(squares - _squares(kept), 0) / 2)
        return points

    def queries(self, vectors: Array) -> Array:
        projected: Array = self._transform.apply(vectors)
        return projected

    def distances(self, found: Array, vectors: Array, queries: Array) -> Array:
        lost = self._centred_squares(vectors) - _squares(queries)
        squares: Array = np.maximum(found + lost[:, None], 0)
        return squares / 2 if self.metric == "ip" else np.sqrt(squares)

    def _centred_squares(self, vectors: Array) -> Array:
        along_mean = np.einsum("ij,j->i", vectors, self.mean)
        return np.asarray(_squares(vectors) - 2 * along_mean + self.mean @ self.mean)


def _squares(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))
