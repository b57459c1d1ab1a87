"""Exhaustive search, an inverted file, a graph and hashing, each in its textbook form."""

from typing import Any

import faiss

from nearproof.data.vectors import Array
from nearproof.entries.baselines import partition
from nearproof.entries.baselines.base import FaissBaseline, reserve
from nearproof.entries.baselines.probing import Probe
from nearproof.entries.baselines.space import PCA_ROWS, Storage


class Flat(FaissBaseline):
    """Exact, where memory holds the vectors as they are."""

    def train(self, xb: Array) -> None:
        storage = Storage.within(self.budget_bytes(len(xb)), self.dim)
        self.choose_space(xb, storage.width)
        self.index = self.new_store(xb, storage)

    def efforts(self) -> range:
        return range(1)

    def configure(self, k: int, effort: int, shortlist: int) -> Any:
        return self.index

    def probes(self) -> list[Probe]:
        return [{}]


class Ivf(FaissBaseline):
    """`effort` is the number of lists visited."""

    def train(self, xb: Array) -> None:
        # Each list doubles as it grows, and an id takes 8 bytes.
        storage = Storage.within(self.budget_bytes(len(xb)) / 1.75 - 8, self.dim)
        self.choose_space(xb, storage.width)
        lists, metric = partition.list_count(len(xb), 2), self.space.faiss_metric
        points = self.sample_points(xb, partition.TRAINING_ROWS_PER_LIST * lists, storage.width)
        quantizer = partition.train_quantizer(points, lists, metric, self.context.seed)
        self.index = faiss.index_factory(storage.width, f"IVF{lists},{storage.codec}", metric)
        self._quantizer = self.index.quantizer = quantizer
        self.index.own_fields = False
        storage.prepare(self.index)
        self.index.train(points)

    def efforts(self) -> range:
        return range(1, max(self.index.nlist // 8, self.thorough_effort) + 1)

    def configure(self, k: int, effort: int, shortlist: int) -> Any:
        self.index.nprobe = effort
        partition.aim_quantizer(self.index.quantizer, effort)
        return self.index


class Hnsw(FaissBaseline):
    """`effort` is the width of the beam."""

    thorough_effort = 256
    LINKS = 16

    def train(self, xb: Array) -> None:
        # The bottom layer has twice the links, at 4 bytes each, in an array that doubles.
        storage = Storage.within(self.budget_bytes(len(xb)) - 16 * self.LINKS - 24, self.dim)
        self.choose_space(xb, storage.width)
        layout = f"HNSW{self.LINKS},{storage.codec}"
        self.index = faiss.index_factory(storage.width, layout, self.space.faiss_metric)
        self.index.hnsw.efConstruction = 64
        store = faiss.downcast_index(self.index.storage)
        storage.prepare(store)
        self.index.train(self.sample_points(xb, PCA_ROWS, storage.width))
        reserve(store, len(xb))

    def efforts(self) -> range:
        return range(1, 1025)

    def configure(self, k: int, effort: int, shortlist: int) -> Any:
        self.index.hnsw.efSearch = effort
        return self.index


class Lsh(FaissBaseline):
    """Scans the signs of random projections. `effort` is how many candidates are reranked."""

    thorough_effort = 1024
    BITS = 256

    def train(self, xb: Array) -> None:
        storage = Storage.within(self.budget_bytes(len(xb)) - self.BITS / 8, self.dim, "SQfp16")
        self.choose_space(xb, storage.width)
        hashes = faiss.IndexLSH(storage.width, self.BITS, True, True)
        hashes.train(self.sample_points(xb, PCA_ROWS, storage.width))
        reserve(hashes, len(xb))
        # Hamming distance serves either metric, but IndexRefine wants both parts to name the same.
        hashes.metric_type = self.space.faiss_metric
        self.index = faiss.IndexRefine(hashes, self.new_store(xb, storage))

    def efforts(self) -> range:
        return range(self.context.k, max(self.context.k, 2048) + 1)

    def configure(self, k: int, effort: int, shortlist: int) -> Any:
        self.index.k_factor = max(effort / k, 1)
        return self.index
