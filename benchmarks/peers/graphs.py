"""Libraries that walk a graph. The width is the beam.

These libraries raise a beam to k, which can overshoot a low recall target by far. So a width
under k asks for that many neighbours only, and the missing ones count as misses.
"""

from functools import cached_property

import numpy as np

from benchmarks.peers.base import Peer, Save
from benchmarks.workload import Workload
from nearproof.data.vectors import Array


class Hnswlib(Peer):
    module = "hnswlib"

    def build(self, base: Array) -> Save:
        index = self.library.Index("l2", base.shape[1])
        index.init_index(len(base), M=16, ef_construction=128)
        index.add_items(base, num_threads=1)
        save: Save = index.save_index
        return save

    def load(self, path: str) -> None:
        self.index = self.library.Index("l2", self.workload.base.dim)
        self.index.load_index(path)

    def search(self, queries: Array, k: int, width: int, variant: int) -> Array:
        self.index.set_ef(width)
        ids: Array = self.index.knn_query(queries, min(k, width), num_threads=self.threads)[0]
        return ids


class SymphonyQG(Peer):
    module = "rabitqlib"
    DEGREE = 32

    @classmethod
    def suits(cls, workload: Workload) -> bool:
        return workload.ranks_as_l2 and workload.base.dim >= 64

    def build(self, base: Array) -> Save:
        index = self.library.SymqgIndex(base.shape[1], max_degree=self.DEGREE)
        index.add(base, num_threads=1)
        save: Save = index.save
        return save

    def load(self, path: str) -> None:
        self.index = self.library.SymqgIndex.load(path)

    def search(self, queries: Array, k: int, width: int, variant: int) -> Array:
        ids: Array = self.index.search(queries, min(k, width), width, num_threads=self.threads)[0]
        return ids


class WideSymphonyQG(SymphonyQG):
    """With twice the edges: faster at a high recall."""

    DEGREE = 64


class ProjectedSymphonyQG(SymphonyQG):
    """On the leading principal components only: faster where a low recall is enough."""

    COMPONENTS = 128

    @classmethod
    def suits(cls, workload: Workload) -> bool:
        return workload.ranks_as_l2 and workload.base.dim > cls.COMPONENTS

    @cached_property
    def axes(self) -> Array:
        _, by_rising_variance = np.linalg.eigh(np.cov(self.workload.read_base(50_000).T))
        return by_rising_variance[:, -self.COMPONENTS :].astype(np.float32)

    def build(self, base: Array) -> Save:
        return super().build(base @ self.axes)

    def search(self, queries: Array, k: int, width: int, variant: int) -> Array:
        return super().search(queries @ self.axes, k, width, variant)


class Glass(Peer):
    """HNSW walked on 4-bit or 8-bit codes, which is the variant, and reranked in float16."""

    module = "glass"
    setting = "beam {width}, {variant} bits"

    def build(self, base: Array) -> Save:
        self.library.set_num_threads(1)
        save: Save = self.library.Index("HNSW", "L2", "SQ8U", R=32, L=200).build(base).save
        return save

    def load(self, path: str) -> None:
        base, glass = self.workload.read_base(), self.library
        self.index = {
            bits: glass.Searcher(glass.Graph(path), base, "L2", f"SQ{bits}U", "FP16")
            for bits in self.variants(1)
        }
        for searcher in self.index.values():
            searcher.optimize(1)

    def variants(self, k: int) -> list[int]:
        return [4, 8]

    def search(self, queries: Array, k: int, width: int, variant: int) -> Array:
        self.index[variant].set_ef(width)
        ids: Array = self.index[variant].batch_search(queries, min(k, width), self.threads)[0]
        return ids.reshape(len(queries), -1)


class Deglib(Peer):
    """On 8-bit vectors, like the entry that won SISAP 2024. The variant is the results kept."""

    module = "deglib"
    setting = "eps 0.04 ln {width}, keep {variant}"
    max_width = 512

    @cached_property
    def grid(self) -> tuple[Array, float] | None:
        """The centre and step of the 256 levels, or None where the values are bytes already."""
        head = self.workload.read_base(20_000)
        if np.array_equal(head, head.astype(np.uint8)):
            return None
        centre = self.workload.read_base().mean(axis=0)
        return centre, float(np.quantile(np.abs(head - centre), 0.9999)) / 127

    def encode(self, vectors: Array) -> Array:
        if self.grid:
            centre, step = self.grid
            vectors = np.rint((vectors - centre) / step) + 128
        return vectors.clip(0, 255).astype(np.uint8)

    def build(self, base: Array) -> Save:
        metric = self.library.Metric.Uint8_L2
        graph = self.library.build_from_data(self.encode(base), metric=metric, thread_count=1)
        save: Save = graph.save_graph
        return save

    def load(self, path: str) -> None:
        self.index = self.library.load_readonly_graph(path)

    def variants(self, k: int) -> list[int]:
        return sorted({max(k // 2, 1), max(2 * k // 3, 1), k, max(2 * k, 10)})

    def search(self, queries: Array, k: int, width: int, variant: int) -> Array:
        # deglib has no beam: it goes on while within 1 + eps of its worst result. The work grows
        # about exponentially with eps, so this makes it about proportional to the width.
        eps = 0.04 * np.log(width)
        found = self.index.search(self.encode(queries), eps=eps, k=variant, threads=self.threads)
        ids: Array = found[0][..., :k]
        return ids
