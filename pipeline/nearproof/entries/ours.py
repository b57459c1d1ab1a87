"""Our entries to the search and graph tasks, sized and probed from the run's context."""

import math
import warnings
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nearproof.index import Index, RecallWarning
from nearproof.index.arrays import Floats, Vectors
from nearproof.index.config import IndexConfig, OriginalsOption
from nearproof.index.graph import Graph, GraphMaker
from nearproof.index.kernels import choose_kernel
from nearproof.index.workers import Workers, start_workers
from nearproof.neighbours.guest.context import Context

PROBES = 30
_KERNEL_FILE = "kernel"
_EXACT_EFFORT = 1e9
"""It leads to exact search, and unlike infinity it can be written as JSON."""
INTERPRETER_BYTES = 48 << 20
ANNOUNCED_QUERIES = 100_000


def batch_bytes(queries: int, dim: int, k: int) -> int:
    """The queries, and their answers as returned and as sent."""
    return queries * (4 * dim + 24 * k)


def index_memory_bytes(memory_bytes: int, storage_bytes: int, dim: int, k: int) -> int:
    """What a stage's limits leave once it holds Python and the largest query set."""
    reserved = 2 * INTERPRETER_BYTES + batch_bytes(ANNOUNCED_QUERIES, dim, k)
    return min(max(memory_bytes - reserved, memory_bytes // 4), storage_bytes)


def aim(gate: float | None) -> float:
    """The recall to build the index for."""
    return min(max(gate or 0.995, 0.01), 0.995)


class Entry:
    def __init__(
        self,
        dim: int,
        context: Context,
        originals: OriginalsOption = True,
        kernel: str | None = None,
    ) -> None:
        self.context, self.recall, self.kernel = context, aim(context.recall_gate), kernel
        self.max_probes = context.max_probes
        self.index = Index(
            dim,
            context.metric,
            index_memory_bytes(context.memory_bytes, context.storage_bytes, dim, context.k),
            context.threads,
            k=context.k,
            recall=self.recall,
            originals=originals,
            seed=context.seed,
            kernel=kernel,
            progress=context.progress,
        )

    def add(self, xb: Vectors) -> None:
        self.index.add(xb)

    def search(
        self, xq: Floats, k: int, effort: float | None = None
    ) -> tuple[Floats, NDArray[np.int64]]:
        with quietly():
            return self.index.search(xq, k, effort)

    def save(self, folder: Path) -> None:
        self.index.save(folder)
        (folder / _KERNEL_FILE).write_text(self.kernel or "")  # load gets no settings

    @classmethod
    def load(cls, folder: Path, xb: Vectors | None, context: Context) -> Self:
        entry = cls.__new__(cls)
        entry.recall, entry.max_probes = aim(context.recall_gate), context.max_probes
        entry.kernel = (folder / _KERNEL_FILE).read_text() or None
        entry.index = Index.load(folder, xb, threads=context.threads, kernel=entry.kernel)
        return entry

    def _effort_for(self, recall: float) -> float:
        with quietly():
            return min(self.index.effort_for(recall), _EXACT_EFFORT)

    def _efforts_for(self, recalls: NDArray[np.float64]) -> list[float]:
        """Rising recalls as efforts that rise too, also where the index cannot tell them apart."""
        efforts: list[float] = []
        for recall in recalls:
            effort = self._effort_for(float(recall))
            efforts.append(max(effort, 1.01 * efforts[-1]) if efforts else effort)
        return efforts


class GateEntry(Entry):
    """For a task won by the fastest probe that reaches a recall gate."""

    _WIDEST_FACTOR = 64
    _LEAST_WIDEST_EFFORT = 4000
    _MOST_WIDE_PROBES = 15
    _LAST_STEP = 20
    """The last step between the wide probes is this many times the first, on a log scale."""

    def probes(self) -> list[dict[str, float]]:
        """Close together around the gate, and then ever further apart, for foreign queries."""
        close = self._close_efforts()
        steps = np.cumsum(np.geomspace(1, self._LAST_STEP, self.max_probes - len(close)))
        widest = max(self._WIDEST_FACTOR * close[-1], self._LEAST_WIDEST_EFFORT)
        wide = close[-1] * (widest / close[-1]) ** (steps / steps.max(initial=1))
        return as_probes([*close, *wide])

    def _close_efforts(self) -> list[float]:
        wide_count = min(2 * self.max_probes // 3, self._MOST_WIDE_PROBES)
        # A shift is in the logarithm of the share of neighbours that are missed.
        shifts = np.linspace(0.12, -0.15, self.max_probes - wide_count)[::-1]
        shifts[:-1][:1] = -0.4
        return self._efforts_for(np.clip(1 - (1 - self.recall) * np.exp(-shifts), 0, 1))


class ForeignGateEntry(GateEntry):
    """For such a task whose queries are known to be foreign. It tunes on a sample, if given one."""

    _LIKELY_FACTOR = 3.3
    _FEWEST_SAMPLE_QUERIES = 100
    _is_tuned = False

    def add(self, xb: Vectors) -> None:
        super().add(xb)
        sample = self.context.sample_queries
        if sample is not None and len(sample) >= self._FEWEST_SAMPLE_QUERIES:
            self.index.tune(sample)
            self._is_tuned = True

    def _close_efforts(self) -> list[float]:
        count = max(2 * self.max_probes // 3, 1)
        if self._is_tuned:  # which leaves a margin for the sample's error
            shifts = np.linspace(0.05, -0.2, count)[::-1]
            return self._efforts_for(np.clip(1 - (1 - self.recall) * np.exp(-shifts), 0, 1))
        return list(self._effort_for(self.recall) * np.geomspace(1, self._LIKELY_FACTOR, count))


class SweepEntry(Entry):
    """For a task that scores its first probe. The others draw the curve."""

    _BEYOND_DOUBT = 4
    _SCORED_ON_RECALL = 0.99
    """A gate under this is one to pass quickly. From here on, the score is in the recall."""

    def probes(self) -> list[dict[str, float]]:
        sweep = self._efforts_for(1 - np.geomspace(0.3, 0.001, max(1, self.max_probes - 1)))
        scored = self._BEYOND_DOUBT * sweep[-1]
        if self.recall < self._SCORED_ON_RECALL:
            scored = self._effort_for(1 - (1 - self.recall) / 3)
        return as_probes([scored, *reversed(sweep)][: self.max_probes])


class GraphEntry:
    """For a task won by the fastest graph of all rows at a recall gate, build included."""

    _SHIFTS = (0.06, 0.12, 0.0, 0.2, 0.03, 0.09, -0.05, 0.4)
    """In the logarithm of the share of neighbours that are missed, the most needed first."""

    def __init__(self, dim: int, context: Context, kernel: str | None = None) -> None:
        self.context, self.kernel = context, choose_kernel(kernel)
        memory = index_memory_bytes(context.memory_bytes, context.memory_bytes, dim, context.k)
        recall = aim(context.recall_gate)
        self.config = IndexConfig.checked(
            dim, context.metric, context.k, recall, memory, True, context.seed
        )

    def add(self, xb: Vectors) -> None:
        self.rows = xb
        with self._workers() as workers:
            self.maker = GraphMaker(xb, self.config, workers)

    def probes(self) -> list[dict[str, float]]:
        """Each is the recall that a sample of the rows has to reach. All rows may have less."""
        shifts = sorted(self._SHIFTS[: self.context.max_probes])
        recalls = (1 - (1 - self.config.recall) * math.exp(-shift) for shift in shifts)
        return [{"recall": round(max(recall, 0.01), 4)} for recall in recalls]

    def graph(self, k: int, recall: float | None = None) -> Graph:
        """Its distances may be estimates."""
        with self._workers() as workers:
            maker = self.maker
            if k != self.config.k:
                maker = GraphMaker(self.rows, replace(self.config, k=k), workers)
            if recall is None:
                return maker.graph(self.config.recall, workers)
            return maker.graph(recall, workers, exact_distances=False, standard_errors=0)

    def _workers(self) -> AbstractContextManager[Workers]:
        return start_workers(self.kernel, self.context.threads, self.context.progress)


def quietly() -> AbstractContextManager[None]:
    """A run measures each probe's recall, and has no sample queries to tune on."""
    return warnings.catch_warnings(action="ignore", category=RecallWarning)


def as_probes(efforts: list[float]) -> list[dict[str, float]]:
    return [{"effort": float(f"{effort:.4g}")} for effort in efforts]
