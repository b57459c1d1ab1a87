"""Libraries that scan a few lists of codes, then rerank. The variant is the number reranked."""

import math
from pathlib import Path

from benchmarks.peers.base import Peer, Save
from benchmarks.workload import Workload
from nearproof.data.vectors import Array

NARROW_DIM = 128


class ListPeer(Peer):
    setting = "{width} lists, rerank {variant}"
    max_width = 512

    def list_count(self, per_root: int) -> int:
        """The power of two nearest to `per_root` times the square root of the rows."""
        return 1 << round(math.log2(per_root * math.sqrt(self.workload.base.rows)))

    def variants(self, k: int) -> list[int]:
        # Codes tell rows of uneven length apart less well.
        factors = (1, 2, 4, 12) if self.workload.ranks_as_l2 else (1, 2, 4, 8, 16, 48)
        return sorted({k, *(factor * max(k, 6) for factor in factors)})


class Faiss(ListPeer):
    """IVF with 4-bit fast-scan PQ, two dimensions to a code, reranked on the originals."""

    module = "faiss"

    def build(self, base: Array) -> Save:
        dim, lists = base.shape[1], self.list_count(1)
        kept = min(dim, 256) // 2 * 2
        projection = "" if kept == dim else f"PCAR{kept},"
        index = self.library.index_factory(dim, f"{projection}IVF{lists},PQ{kept // 2}x4fs,RFlat")
        index.train(base[: 64 * lists])
        index.add(base)
        return lambda path: self.library.write_index(index, path)

    def load(self, path: str) -> None:
        self.index = self.library.read_index(path)
        self.lists = self.library.extract_index_ivf(self.index)

    def use_threads(self, threads: int) -> None:
        self.library.omp_set_num_threads(threads)

    def search(self, queries: Array, k: int, width: int, variant: int) -> Array:
        self.lists.nprobe = width
        # A shortlist of k holds the same ids before and after reranking, so that is skipped.
        searched = self.index.base_index if variant == k else self.index
        self.index.k_factor = variant / k
        ids: Array = searched.search(queries, k)[1]
        return ids


class FaissDot(Faiss):
    """The same under faiss's own dot product, which routes by the product with each centroid."""

    @classmethod
    def suits(cls, workload: Workload) -> bool:
        return workload.metric == "ip"

    def codes(self, dim: int) -> str:
        return f"PQ{dim // 2 if dim % 2 == 0 else dim}x4fsr,RFlat"

    def build(self, base: Array) -> Save:
        dim, lists = base.shape[1], self.list_count(2)
        recipe = f"IVF{lists},{self.codes(dim)}"
        index = self.library.index_factory(dim, recipe, self.library.METRIC_INNER_PRODUCT)
        index.train(base[:: max(1, len(base) // (64 * lists))])
        index.add(base)
        return lambda path: self.library.write_index(index, path)


class FaissDotFlat(FaissDot):
    """With the vectors themselves in the lists: faster where few lists hold close rivals."""

    setting = "{width} lists"

    def codes(self, dim: int) -> str:
        return "Flat"

    def variants(self, k: int) -> list[int]:
        return [0]

    def search(self, queries: Array, k: int, width: int, variant: int) -> Array:
        self.lists.nprobe = width
        ids: Array = self.index.search(queries, k)[1]
        return ids


class FaissDotHalf(FaissDotFlat):
    """In float16. On 250,000 rows it is `IVF1024,SQfp16`."""

    def codes(self, dim: int) -> str:
        return "SQfp16"


class RabitqIvf(ListPeer):
    """RaBitQ's IVF: a scan of 1-bit codes, refined by 4 more bits."""

    module = "rabitqlib"
    setting = "{width} lists"

    @classmethod
    def suits(cls, workload: Workload) -> bool:
        return workload.base.dim >= 64

    def build(self, base: Array) -> Save:
        lists = self.list_count(4)
        metric = "l2" if self.workload.ranks_as_l2 else "ip"
        index = self.library.IvfIndex(base.shape[1], lists, nbits=5, metric=metric)
        index.add(base, num_threads=1)
        save: Save = index.save
        return save

    def load(self, path: str) -> None:
        self.index = self.library.IvfIndex.load(path)

    def variants(self, k: int) -> list[int]:
        return [0]

    def search(self, queries: Array, k: int, width: int, variant: int) -> Array:
        ids: Array = self.index.search(queries, k, width, num_threads=self.threads)[0]
        return ids


class Scann(ListPeer):
    """A tree with asymmetric hashing. Under dot product, vectors spill to a second leaf (SOAR)."""

    module = "scann"

    @classmethod
    def suits(cls, workload: Workload) -> bool:
        return True

    def build(self, base: Array) -> Save:
        leaves, is_dot = self.list_count(2), self.workload.metric == "ip"
        spilling = {"spherical": True, "soar_lambda": 1.5} if is_dot else {}
        index = (
            self.library.scann_ops_pybind.builder(
                base, 10, "dot_product" if is_dot else "squared_l2"
            )
            .tree(leaves, 32, training_sample_size=50 * leaves, quantize_centroids=True, **spilling)
            .score_ah(2)
            .reorder(100)
            .set_n_training_threads(1)
            .build()
        )

        def save(path: str) -> None:
            Path(path).mkdir()
            index.serialize(path, relative_path=True)

        return save

    def load(self, path: str) -> None:
        self.index = self.library.scann_ops_pybind.load_searcher(path)

    def use_threads(self, threads: int) -> None:
        super().use_threads(threads)
        self.index.set_num_threads(threads)

    def search(self, queries: Array, k: int, width: int, variant: int) -> Array:
        batch = (
            self.index.search_batched_parallel if self.threads > 1 else self.index.search_batched
        )
        ids: Array = batch(queries, k, variant, width)[0]
        return ids

    def search_one(self, query: Array, k: int, width: int, variant: int) -> Array:
        ids: Array = self.index.search(query[0], k, variant, width)[0]
        return ids


class Lorann(ListPeer):
    """Reduced-rank regression within each list."""

    module = "lorann"

    def build(self, base: Array) -> Save:
        reduced = NARROW_DIM if base.shape[1] > NARROW_DIM else None
        index = self.library.LorannIndex(
            base, self.list_count(2), reduced, distance=self.library.L2
        )
        index.build(n_threads=1)
        save: Save = index.save
        return save

    def load(self, path: str) -> None:
        self.index = self.library.LorannIndex.load(path)

    def variants(self, k: int) -> list[int]:
        """0 turns reranking off. Its estimates are coarser than PQ's, so more are reranked."""
        return [0, *(factor * max(k, 6) for factor in (2, 3, 6, 12, 36))]

    def search(self, queries: Array, k: int, width: int, variant: int) -> Array:
        ids: Array = self.index.search(queries, k, width, variant, n_threads=self.threads)
        return ids

    def search_one(self, query: Array, k: int, width: int, variant: int) -> Array:
        return self.search(query[0], k, width, variant)
