"""Our entry to a task whose queries ask for tags."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearproof.entries.ours import Entry, as_probes, quietly
from nearproof.index.arrays import Floats, Vectors

_TRIAL_QUERIES = 2000
_LADDER = 2 ** np.arange(-9, 3, 0.25)
"""The efforts that are tried, as multiples of one that is sure to reach the gate."""
_SHIFTS = (4, 0.1, 0.3, -0.1, 0.6, 0, 1.2, -0.3, 0.2, -0.6)
"""In the logarithm of the share of neighbours that are missed, the most needed first."""


class FilterEntry(Entry):
    """The index's own efforts are cautious under a filter, so it measures what they reach."""

    def add(self, xb: Vectors, tags: Any = None) -> None:
        self.index.add(xb, tags=tags)
        self._efforts = self._effort_for(self.recall) * _LADDER
        self._recalls = self._trial(xb, tags)

    def search(  # type: ignore[override]
        self, xq: Floats, k: int, tags: Any, effort: float | None = None
    ) -> tuple[Floats, NDArray[np.int64]]:
        with quietly():
            return self.index.search(xq, k, effort, tags=tags)

    def probes(self) -> list[dict[str, float]]:
        shifts = np.sort(_SHIFTS[: self.max_probes])
        wanted = 1 - (1 - self.recall) * np.exp(-shifts)
        recalls, least = np.unique(np.maximum.accumulate(self._recalls), return_index=True)
        efforts = np.exp(np.interp(wanted, recalls, np.log(self._efforts[least])))
        efforts[-1] = max(efforts[-1], self._effort_for(wanted[-1]))
        return as_probes(np.unique(efforts).tolist())

    def _trial(self, xb: Vectors, tags: Any) -> list[float]:
        """Some rows ask for one or two of their own tags. Finding themselves does not count."""
        random = np.random.default_rng(self.context.seed)
        rows = np.unique(random.integers(len(xb), size=_TRIAL_QUERIES))
        own = tags[rows]
        asked = [
            random.permutation(names)[: random.integers(1, 3)]
            for names in np.split(own.indices, own.indptr[1:-1])
        ]
        queries, k = xb[rows].astype(np.float32), self.context.k + 1
        truth = self.search(queries, k, asked, math.inf)[1]
        counts = (truth != rows[:, None]) & (truth[:, -1:] >= 0)

        def recall(effort: float) -> float:
            found = self.search(queries, k, asked, effort)[1]
            hits = (truth[:, :, None] == found[:, None]).any(2)[counts]
            return float(hits.mean()) if len(hits) else 1.0

        return [recall(effort) for effort in self._efforts]
