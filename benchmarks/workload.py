"""A dataset as the benchmark sees it: small enough to hand to another process."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nearproof.data import VectorFile, load_dataset
from nearproof.data.locate import locate
from nearproof.data.prepare import looks_unit
from nearproof.data.vectors import Array, Metric, block_rows
from nearproof.progress import silent


@dataclass(frozen=True)
class Workload:
    name: str
    source: str
    is_demo: bool
    metric: Metric
    ranks_as_l2: bool
    """True of unit vectors under "ip" too, so a peer that knows only L2 can take them."""
    base: VectorFile
    base_hash: str
    queries: Array
    truth: Array

    def read_base(self, rows: int | None = None) -> Array:
        """The first `rows` vectors, or all, with no second copy on the way."""
        rows = min(rows or self.base.rows, self.base.rows)
        vectors = np.empty((rows, self.base.dim), np.float32)
        step = block_rows(self.base.dim)
        for start in range(0, rows, step):
            vectors[start : start + step] = self.base.block(start, min(start + step, rows))
        return vectors

    def recall(self, found: Array, k: int) -> float:
        """The share of the true k nearest that `found` holds. It may have fewer than k columns."""
        return float((self.truth[:, :k, None] == found[:, None, :k]).any(axis=2).mean())


def choose_metric(dataset: str) -> Metric:
    found = locate(dataset, None, None, silent)
    return (
        "ip"
        if found.declared_distance in ("angular", "ip", "dot") or looks_unit(found.base)
        else "l2"
    )


def _has_unit_rows(base: VectorFile) -> bool:
    rows = base.block(0, min(base.rows, 1000)).astype(np.float32)
    return bool(np.allclose(np.linalg.norm(rows, axis=1), 1, atol=0.01))


def load_workload(dataset: str, metric: Metric, k: int) -> Workload:
    data = load_dataset(dataset, metric=metric, k=k)
    return Workload(
        name=Path(data.source.dataset).stem,
        source=data.source.dataset,
        is_demo=data.is_demo,
        metric=data.metric,
        ranks_as_l2=data.metric == "l2" or _has_unit_rows(data.base),
        base=data.base,
        base_hash=data.hashes["base"],
        queries=data.queries,
        truth=data.truth.ids[:, :k],
    )
