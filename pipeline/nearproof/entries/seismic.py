"""Seismic, by Bruch, Nardini, Rulli and Venturini, behind a submission's methods."""

from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearproof.neighbours.guest.context import Context

try:
    seismic = import_module("seismic")
except ModuleNotFoundError:
    raise ImportError(
        "The default entry needs Seismic (pyseismic-lsr), which has wheels only for x86-64 Linux "
        "with Python up to 3.11. Elsewhere, compile it with Rust, install it beside nearproof and "
        "give --runner local. --submission sparse-exact runs anywhere."
    ) from None

BLOCK_ROWS = 50_000
SHORT_ROW = 100
FILE = "lists"


class Seismic:
    def __init__(self, dim: int, context: Context, **settings: Any) -> None:
        self.context, self.settings = context, settings

    @staticmethod
    def kind(dim: int) -> Any:
        return seismic.SeismicIndexRaw if dim <= 1 << 16 else seismic.SeismicIndexRawLV

    def add(self, xb: Any) -> None:
        rows = self.context.scratch_dir / "rows.bin"
        write_rows(rows, xb)
        # A summary of short rows is small anyway, and must keep more or it hides whole blocks.
        energy = 0.9 if xb.nnz < SHORT_ROW * xb.shape[0] else 0.4
        settings = {"summary_energy": energy, **self.settings}
        self.index = self.kind(xb.shape[1]).build(str(rows), **settings)
        rows.unlink()

    def search(
        self, xq: Any, k: int, query_cut: int = 30, heap_factor: float = 0.7, n_knn: int = 0
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        # Seismic reads a batch only from a file, and stops at a term beyond the last that it saw.
        queries = self.context.scratch_dir / "queries.bin"
        write_rows(queries, xq if xq.shape[1] <= self.index.dim else xq[:, : self.index.dim])
        found = self.index.batch_search(str(queries), k, query_cut, heap_factor, n_knn, True)
        listed = np.arange(k) < np.array([len(each) for each in found])[:, None]
        distances, ids = np.zeros(listed.shape, np.float32), np.full(listed.shape, -1)
        distances[listed] = [1 - score for each in found for score, _ in each]
        ids[listed] = [row for each in found for _, row in each]
        return distances, ids

    def save(self, folder: Path) -> None:
        self.index.save(str(folder / FILE))

    @classmethod
    def load(cls, folder: Path, xb: Any, context: Context) -> Self:
        loaded = cls(xb.shape[1], context)
        loaded.index = cls.kind(xb.shape[1]).load(str(folder / FILE))
        return loaded


def write_rows(path: Path, rows: Any) -> None:
    """Seismic's own layout, in words of 4 bytes: the count, then each length, terms and weights."""
    with path.open("wb") as file:
        file.write(np.uint32(rows.shape[0]).tobytes())
        for start in range(0, rows.shape[0], BLOCK_ROWS):
            block = rows[start : start + BLOCK_ROWS]
            lengths, before = np.diff(block.indptr), block.indptr[:-1].astype(np.int64)
            heads = np.arange(len(lengths)) + 2 * before
            terms = np.arange(block.nnz) + np.repeat(heads + 1 - before, lengths)
            words = np.empty(len(lengths) + 2 * block.nnz, np.uint32)
            words[heads], words[terms] = lengths, block.indices
            words[terms + np.repeat(lengths, lengths)] = block.data.view(np.uint32)
            file.write(words.data)
