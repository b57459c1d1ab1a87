"""A folder of big-ann's filter track, and the libraries that can search it."""

import ctypes
import importlib
import math
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from benchmarks.curve import geometric_ladder
from nearproof.data import load_filtered
from nearproof.data.bigann import write_bin
from nearproof.data.sparse import SparseRows
from nearproof.data.vectors import Array
from nearproof.index import Index
from nearproof.index.tag_lists import TagLists

faiss: Any = importlib.import_module("faiss")  # its own types lack the keywords of its settings

K = 10
Variant = Sequence[int]


class TaggedSet:
    def __init__(self, folder: Path) -> None:
        self._data = data = load_filtered(str(folder), metric="l2", k=K)
        self.base_file, self.tags_file = data.base, data.beside_rows["tags"]
        self.queries = data.queries.astype(data.base.dtype)
        self.query_tags: SparseRows = data.beside_queries[0]

    @property
    def base(self) -> Array:
        return self.base_file.block(0, self.base_file.rows)

    @property
    def base_tags(self) -> SparseRows:
        return self.tags_file.mapped()

    def recall(self, found: Array) -> float:
        return float((self._data.truth.ids[:, :K, None] == found[:, None]).any(axis=2).mean())


class Library(Protocol):
    """Recall and time grow along the ladder. A variant holds the other settings."""

    ladder: Sequence[float]
    start: float
    variants: Sequence[Variant]
    setting: str

    def search(self, variant: Variant, queries: Array, width: float) -> Array: ...


class Ours:
    ladder: Sequence[float] = geometric_ladder(1 / 16, 4096)
    start = 0.25
    variants: Sequence[Variant] = ((),)
    setting = "effort {width:.3g}"

    def __init__(self, data: TaggedSet, folder: Path, threads: int) -> None:
        self._index, self._tags = Index.load(folder, threads=threads), data.query_tags

    def search(self, variant: Variant, queries: Array, width: float) -> Array:
        return self._index.search(queries, K, width, tags=self._tags)[1]


class Parlay:
    """ParlayANN's IVF², with the graphs and clusters of its entry to the filter track.

    Floats are rounded to bytes for it, on which it is faster. Its filters are made off the clock.
    """

    ladder: Sequence[float] = sorted({round(beam) for beam in geometric_ladder(K + 1, 1024)})
    start = 44.0
    variants: Sequence[Variant] = [
        (points, tiny) for points in (1000, 7500) for tiny in (10_000, 30_000, 100_000)
    ]
    setting = "beam {width}, target_points {0}, tiny_cutoff {1}"
    _DEGREES = 8, 10, 12

    def __init__(self, data: TaggedSet, cache: Path, checkout: Path, cutoff: int) -> None:
        sys.path.insert(0, str(checkout / "python"))
        library: Any = importlib.import_module("_ParlayANNpy")
        self._library, self._queries, path = library, data.queries, data.base_file.path
        cache.mkdir(parents=True, exist_ok=True)
        if self._queries.dtype != np.uint8:
            base, path = data.base.astype(np.float32), cache / "base.u8bin"
            low, span = base.min(), np.ptp(base)
            base, self._queries = (
                ((rows - low) * (255 / span)).round().clip(0, 255).astype(np.uint8)
                for rows in (base, data.queries)
            )
            write_bin(path, base.shape[1], [base])
        self._index = index = library.SquaredIVFUInt8EuclidianIndex()
        for size, degree in enumerate(self._DEGREES):
            index.set_build_params(library.BuildParams(degree, 200, 1.175), size)
        index.set_max_iter(10)
        index.set_bitvector_cutoff(cutoff)
        files = str(path), str(data.tags_file.path)
        ctypes.CDLL(None).malloc_trim(0)  # It reads a number past its tags, which has to be 0.
        index.fit_from_filename(*files, cutoff, cutoff // 2, f"{cache}/", (100_000, 400_000), False)
        names = np.split(data.query_tags.indices, data.query_tags.indptr[1:-1])
        self._filters = [library.QueryFilter(*own.tolist()) for own in names]

    def search(self, variant: Variant, queries: Array, width: float) -> Array:
        self._index.set_target_points(variant[0])
        self._index.set_tiny_cutoff(variant[1])
        for size, degree in enumerate(self._DEGREES):
            settings = self._library.QueryParams(K, int(width), 1.35, 3_000_000, degree)
            self._index.set_query_params(settings, size)
        ids: Array = self._index.batch_filter_search(self._queries, self._filters, len(queries), K)[
            0
        ]
        return ids


class Faiss:
    """Queries with the same tags go together. Few matching rows are searched exactly, as in the
    filter track's baseline. Otherwise a bitmap selects them in an IVF of 4-bit fast-scan codes,
    which visits more lists the fewer rows match, and is reranked.
    """

    ladder: Sequence[float] = geometric_ladder(1 / 4, 256)
    start = 3.0
    variants: Sequence[Variant] = [(exact, n * K) for exact in (1000, 3000) for n in (2, 5)]
    setting = "{width:.3g} lists over the root of the selectivity, exact up to {0}, rerank {1}"

    def __init__(self, data: TaggedSet, path: Path, threads: int) -> None:
        faiss.omp_set_num_threads(1)
        if not path.exists():
            self._build(data.base.astype(np.float32), path)
        self._index, self._threads = faiss.read_index(str(path)), threads
        self._flat = faiss.downcast_index(self._index.refine_index)
        self._tags, postings = data.query_tags, data.base_tags.T.tocsr()
        self._postings = np.split(postings.indices.astype(np.int64), postings.indptr[1:-1])
        self._bitmaps = {
            tag: self._bitmap(rows)
            for tag, rows in enumerate(self._postings)
            if len(rows) > self._index.ntotal // 1000
        }

    def search(self, variant: Variant, queries: Array, width: float) -> Array:
        vectors, found = queries.astype(np.float32), np.empty((len(queries), K), np.int64)
        groups = list(TagLists.checked(self._tags, len(queries), "queries").groups().items())

        def answer(first: int) -> None:
            faiss.omp_set_num_threads(1)
            for names, numbers in groups[first :: self._threads]:
                found[numbers] = self._search_group(vectors[numbers], names, width, *variant)

        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(answer, range(self._threads)))
        return found

    def _search_group(
        self, queries: Array, names: Sequence[int], width: float, exact: int, reranked: int
    ) -> Any:
        first, *others = sorted(names, key=lambda name: len(self._postings[name]))
        rows, bitmap = self._postings[first], self._bitmaps.get(first)
        for name in others:
            if (other := self._bitmaps.get(name)) is None:
                rows = np.intersect1d(rows, self._postings[name], assume_unique=True)
            else:
                rows = rows[(other[rows >> 3] >> (rows & 7).astype(np.uint8) & 1).view(np.bool_)]
                bitmap = None if bitmap is None else bitmap & other
        if len(rows) <= exact:
            only = faiss.SearchParameters(sel=faiss.IDSelectorArray(rows))
            return self._flat.search(queries, K, params=only)[1]
        selector = faiss.IDSelectorBitmap(self._bitmap(rows) if bitmap is None else bitmap)
        nprobe = math.ceil(width * math.sqrt(self._index.ntotal / len(rows)))
        lists = faiss.SearchParametersIVF(sel=selector, nprobe=nprobe)
        settings = faiss.IndexRefineSearchParameters(k_factor=reranked / K, base_index_params=lists)
        return self._index.search(queries, K, params=settings)[1]

    def _bitmap(self, rows: Array) -> Array:
        bitmap = np.zeros(self._index.ntotal // 8 + 1, np.uint8)
        np.add.at(bitmap, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
        return bitmap

    @staticmethod
    def _build(base: Array, path: Path) -> None:
        dim, lists = base.shape[1], 1 << round(math.log2(math.sqrt(len(base))))
        index = faiss.index_factory(dim, f"IVF{lists},PQ{dim // 2}x4fs,RFlat")
        index.train(base[:: max(1, len(base) // (64 * lists))])
        index.add(base)
        path.parent.mkdir(parents=True, exist_ok=True)
        faiss.write_index(index, str(path.with_suffix(".draft")))
        path.with_suffix(".draft").replace(path)
