"""The libraries that take a stream of inserts and deletes. A row's id is its number in the file."""

import warnings
from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from nearproof import Index
from nearproof.data.vectors import Array
from nearproof.index import RecallWarning

K = 10


class Contender(ABC):
    """Making one is not timed. Those that train do so then, on a sample of the whole stream."""

    module: ClassVar[str]
    first_width: ClassVar[float] = 40
    """Recall and time grow with the width."""
    variants: ClassVar[tuple[int, ...]] = (0,)
    index: Any

    def __init__(self, base: Array, most_rows: int, threads: int) -> None:
        self.library: Any = import_module(self.module)
        self.threads = threads
        self.lists = 1 << round(np.log2(2 * np.sqrt(most_rows)))
        self.start(base, most_rows)

    def sample(self, base: Array) -> Array:
        return np.array(base[:: max(1, len(base) // (50 * self.lists))])

    @abstractmethod
    def start(self, base: Array, most_rows: int) -> None: ...

    @abstractmethod
    def insert(self, rows: Array, ids: Array) -> None: ...

    @abstractmethod
    def delete(self, ids: Array) -> None: ...

    @abstractmethod
    def search(self, queries: Array, width: float, variant: int) -> Array: ...


class Ours(Contender):
    """The width is 1 over the share of misses that `effort_for` is asked for."""

    module, first_width = "nearproof", 100

    def start(self, base: Array, most_rows: int) -> None:
        # Queries of a cluster that is not there yet are foreign.
        warnings.simplefilter("ignore", RecallWarning)
        self.index = Index(base.shape[1], threads=self.threads)

    def insert(self, rows: Array, ids: Array) -> None:
        self.index.add(rows, ids)

    def delete(self, ids: Array) -> None:
        self.index.remove(ids)

    def search(self, queries: Array, width: float, variant: int) -> Array:
        ids: Array = self.index.search(queries, K, self.index.effort_for(1 - 1 / width))[1]
        return ids


class Faiss(Contender):
    """IVF with 4-bit fast-scan PQ. The variant is the number reranked."""

    module, variants = "faiss", (40, 80, 160)

    def start(self, base: Array, most_rows: int) -> None:
        faiss, dim = self.library, base.shape[1]
        faiss.omp_set_num_threads(self.threads)
        self.coded = faiss.index_factory(dim, f"IVF{self.lists},PQ{dim // 2}x4fs")
        self.coded.train(self.sample(base))
        self.last_codes = np.empty((32, self.coded.code_size), np.uint8)
        # Its reranking index cannot delete, so that one gets the whole stream in advance.
        self.originals = faiss.IndexFlatL2(dim)
        self.index = faiss.IndexRefine(self.coded, self.originals)
        self.originals.add(base)
        self.index.ntotal = len(base)

    def insert(self, rows: Array, ids: Array) -> None:
        self.coded.add_with_ids(rows, ids)

    def delete(self, ids: Array) -> None:
        faiss = self.library
        lists = faiss.downcast_InvertedLists(self.coded.invlists)
        before = [lists.list_size(number) for number in range(self.lists)]
        self.coded.remove_ids(faiss.IDSelectorRange(int(ids[0]), int(ids[-1]) + 1))
        # It leaves codes in the free places of a list's last block, which spoil later ones there.
        for number, former in enumerate(before):
            if (size := lists.list_size(number)) < former and size % 32:
                blocks = faiss.rev_swig_ptr(
                    lists.get_codes(number), -(-size // 32) * lists.block_size
                )
                last, codes = faiss.swig_ptr(blocks[-lists.block_size :]), self.last_codes
                lists.packer.unpack_all(last, faiss.swig_ptr(codes))
                codes[size % 32 :] = 0
                lists.packer.pack_all(faiss.swig_ptr(codes), last)

    def search(self, queries: Array, width: float, variant: int) -> Array:
        self.coded.nprobe, self.index.k_factor = min(round(width), self.lists), variant / K
        ids: Array = self.index.search(queries, K)[1]
        return ids


class Scann(Contender):
    """A tree with asymmetric hashing. The variant is the number reranked."""

    module, variants = "scann", (40, 80, 160)

    def start(self, base: Array, most_rows: int) -> None:
        sample = self.sample(base)
        self.placeholders = list(range(-len(sample), 0))
        self.index = (
            self.library.scann_ops_pybind.builder(sample, K, "squared_l2")
            .tree(self.lists, 32, len(sample), min_partition_size=10, quantize_centroids=True)
            .score_ah(2)
            .reorder(100)
            .set_n_training_threads(self.threads)
            .build(docids=list(self.placeholders))
        )
        self.index.delete(self.placeholders)
        self.index.reserve(most_rows)
        self.index.set_num_threads(self.threads)

    def insert(self, rows: Array, ids: Array) -> None:
        self.index.upsert(ids.tolist(), rows, batch_size=1024)
        self.ids: Array | None = None

    def delete(self, ids: Array) -> None:
        self.index.delete(ids.tolist())
        self.ids = None

    def search(self, queries: Array, width: float, variant: int) -> Array:
        # Its Python layer would look up each id by itself, which takes longer than this.
        self.ids = np.array(self.index.docids) if self.ids is None else self.ids
        leaves, parallel = min(round(width), self.lists), self.threads > 1
        rows = self.index.searcher.search_batched(queries, K, variant, leaves, parallel, 256)[0]
        ids: Array = self.ids[rows]
        return ids


class Hnswlib(Contender):
    """New rows take the places of deleted ones."""

    module = "hnswlib"

    def start(self, base: Array, most_rows: int) -> None:
        self.index = self.library.Index("l2", base.shape[1])
        self.index.init_index(most_rows, M=16, ef_construction=100, allow_replace_deleted=True)
        self.index.set_num_threads(self.threads)

    def insert(self, rows: Array, ids: Array) -> None:
        self.index.add_items(rows, ids, replace_deleted=True)

    def delete(self, ids: Array) -> None:
        for each in ids.tolist():
            self.index.mark_deleted(each)

    def search(self, queries: Array, width: float, variant: int) -> Array:
        self.index.set_ef(max(round(width), K))
        ids: Array = self.index.knn_query(queries, K)[0]
        return ids


class Diskann(Contender):
    """Deleted rows leave the graph when their room is needed. It has no id 0."""

    module = "diskannpy"

    def start(self, base: Array, most_rows: int) -> None:
        self.room = self.capacity = most_rows + most_rows // 10
        self.deleted, threads = 0, self.threads
        self.index = self.library.DynamicMemoryIndex(
            "l2",
            np.float32,
            base.shape[1],
            self.capacity,
            50,
            32,
            num_threads=threads,
            initial_search_complexity=500,
        )

    def insert(self, rows: Array, ids: Array) -> None:
        if len(ids) > self.room:
            self.index.consolidate_delete()
            self.room, self.deleted = self.room + self.deleted, 0
        self.index.batch_insert(rows, ids.astype(np.uint32) + 1, self.threads)
        self.room -= len(ids)

    def delete(self, ids: Array) -> None:
        for each in ids.tolist():
            self.index.mark_deleted(each + 1)
        self.deleted += len(ids)

    def search(self, queries: Array, width: float, variant: int) -> Array:
        found = self.index.batch_search(queries, K, max(round(width), K), self.threads)
        ids: Array = found.identifiers.astype(np.int64) - 1
        return ids


PEERS: dict[str, type[Contender]] = {
    "faiss": Faiss,
    "scann": Scann,
    "hnswlib": Hnswlib,
    "diskannpy": Diskann,
}
"""The fastest first, since a peer is stopped once it cannot be that."""
