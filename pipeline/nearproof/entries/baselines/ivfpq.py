"""The fastest way that we know to run faiss on these tasks.

These choices were made on 300,000 synthetic CLIP-like vectors, a stand-in for LAION:

- It scans only the leading PCA components, because scan time grows with the code's length.
- It encodes no residuals. Under L2 they need a table for each list, and add almost no recall.
- A large coarse quantizer is itself a fast-scan IVF. A flat one would dominate the build, and
  HNSW was slower.
- It reranks on twice the scanned components in SQ8, which is faster than on the originals. Where
  memory is short, more components in SQ4 beat fewer at 6 bits.
"""

from typing import Any

import faiss

from nearproof.data.vectors import Array
from nearproof.entries.baselines import partition
from nearproof.entries.baselines.base import FaissBaseline
from nearproof.entries.baselines.space import Storage
from nearproof.neighbours.guest.context import Context

LIST_SLACK = 1.75
"""Lists double as they grow, and leave holes in the heap."""


class IvfPq(FaissBaseline):
    """Scans `effort` lists of 4-bit PQ codes, and reranks `shortlist` on scalar-quantized ones."""

    def __init__(
        self,
        dim: int,
        context: Context,
        lists: int | None = None,
        scan_width: int | None = None,
        rerank_width: int | None = None,
        residual: bool = False,
    ) -> None:
        super().__init__(dim, context)
        is_easy = (context.recall_gate or 1) <= 0.5
        self.lists, self.residual = lists, residual
        self.scan_width = min(scan_width or (128 if is_easy else 256), dim // 2 * 2)
        self.rerank_width = min(rerank_width or 2 * (128 if is_easy else 256), dim)

    def train(self, xb: Array) -> None:
        scan_bytes = LIST_SLACK * (self.scan_width / 4 + 8)
        finest = "SQfp16" if self.scan_width == self.dim else "SQ8"
        storage = Storage.within(self.budget_bytes(len(xb)) - scan_bytes, self.rerank_width, finest)
        width = min(self.scan_width, storage.width)
        self.choose_space(xb, width, storage.width)

        lists, metric = self.lists or partition.list_count(len(xb), 4), self.space.faiss_metric
        points = self.sample_points(xb, partition.TRAINING_ROWS_PER_LIST * lists, width)
        quantizer = partition.train_quantizer(points, lists, metric, self.context.seed)
        self._scanned = faiss.IndexIVFPQFastScan(quantizer, width, lists, width // 2, 4, metric)
        self._scanned.by_residual = self.residual
        self._scanned.train(points)
        del points

        # False takes the leading coordinates. faiss's stubs lack this form.
        leading = faiss.RemapDimensionsTransform(storage.width, width, False)  # type: ignore[arg-type]
        self._store = self.new_store(xb, storage)
        self._first = faiss.IndexPreTransform(leading, self._scanned)
        self.index = faiss.IndexRefine(self._first, self._store)

    def add(self, xb: Array) -> None:
        super().add(xb)
        sharper = partition.sharpen_quantizer(self._scanned.quantizer)
        self._quantizer = self._scanned.quantizer = sharper

    def insert(self, block: Array) -> None:
        coarse, fine = self.space.points(block, self._scanned.d, self._store.d)
        self._scanned.add(coarse)
        self._store.add(fine)
        self.index.ntotal = self._first.ntotal = self._store.ntotal

    def efforts(self) -> range:
        lists = faiss.extract_index_ivf(self.index).nlist
        return range(1, max(lists // 16, self.thorough_effort) + 1)

    def shortlists(self) -> list[int]:
        k = self.context.k
        return [k, *(round(factor * max(k, 4)) for factor in (1.5, 2.5, 4, 7, 12, 20))]

    def configure(self, k: int, effort: int, shortlist: int) -> Any:
        scanned = faiss.extract_index_ivf(self.index)
        scanned.nprobe, self.index.k_factor = effort, max(shortlist / k, 1)
        partition.aim_quantizer(scanned.quantizer, effort)
        # Reranking a shortlist of k would only reorder it.
        return self.index if shortlist > k else scanned
