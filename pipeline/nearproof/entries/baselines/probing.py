"""Chooses probes around the recall gate, with base vectors standing in for the queries."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import faiss
import numpy as np

from nearproof.data.vectors import Array
from nearproof.spec.task import MAX_PROBES

QUERIES = 400
SPREAD = (0.8, 1.45)
"""Of the effort that reached the gate here. Real queries may be easier, or harder."""
WASTEFUL = 3
"""A shortlist is dropped if it needs this many times the effort of the longest."""

Probe = dict[str, int]


class Rehearsal:
    """A few base vectors, and their exact neighbours among the blocks seen so far."""

    def __init__(self, ids: Array, queries: Array, k: int, is_dot: bool) -> None:
        self.ids, self.queries, self.k = ids, queries, k
        self._metric = faiss.METRIC_INNER_PRODUCT if is_dot else faiss.METRIC_L2
        self._nearest = faiss.ResultHeap(len(ids), k + 1, keep_max=is_dot)

    def see(self, block: Array, first_id: int) -> None:
        distances, ids = faiss.knn(self.queries, block, min(self.k + 1, len(block)), self._metric)
        self._nearest.add_result(distances, ids + first_id)

    def recall(self, found: Array) -> float:
        """`found` has k + 1 columns, because each query finds itself, which counts for nothing."""
        truth = self._nearest.I
        hits = (truth[:, :, None] == found[:, None, :]).any(axis=2)
        return float(hits[truth != self.ids[:, None]].mean())


def choose_probes(
    reaches_gate: Callable[[Probe], bool],
    efforts: range,
    thorough: int,
    shortlists: Sequence[int],
    max_probes: int = MAX_PROBES,
) -> list[Probe]:
    """The first probe is thorough, with the longest shortlist. The others crowd the gate."""

    def probe(effort: int, shortlist: int) -> Probe:
        return {"effort": effort} | ({"shortlist": shortlist} if shortlist else {})

    def least_effort(shortlist: int, low: int, high: int) -> int | None:
        """To within about 5 %, doubling first so that no search is far slower than it must be."""
        top = low
        while not reaches_gate(probe(top, shortlist)):
            if top >= high:
                return None
            low, top = top + 1, min(2 * top, high)
        between = range(low, top, 1 + top // 25)
        first = bisect_left(between, True, key=lambda e: reaches_gate(probe(e, shortlist)))
        return [*between, top][first]

    longest, *shorter = sorted(shortlists, reverse=True)
    least = least_effort(longest, efforts[0], efforts[-1])
    if least is None:
        return [probe(effort, longest) for effort in sorted({thorough, efforts[-1]})][-max_probes:]
    at_gate = {}
    for shortlist in shorter:
        if not (effort := least_effort(shortlist, least, min(WASTEFUL * least, efforts[-1]))):
            break
        at_gate[shortlist] = effort
    at_gate = at_gate or {longest: least}
    settings = [(max(thorough, 2 * least), longest)]
    for shortlist, effort in at_gate.items():
        factors = np.geomspace(*SPREAD, (max_probes - 1) // len(at_gate))
        settings += [(max(round(effort * factor), efforts[0]), shortlist) for factor in factors]
    return [probe(*setting) for setting in dict.fromkeys(settings)]
