"""What a search costs, from counts of its work.

Choices rest on these counts and not on a clock, so that a build repeats exactly on a busy machine.
The figures are nanoseconds on one AVX2 core. Only their ratios matter, and none depends on data.
"""

import math
from dataclasses import dataclass

from nearproof.index._native import Work
from nearproof.index.kernels import supported_kernels
from nearproof.index.lists import entry_bytes
from nearproof.index.plans import Plan

BATCH = 10_000
"""The queries that share one reading of a list."""

_PRODUCT = 0.0075
_BYTE_PRODUCT = 0.009
_CANDIDATE = 0.12
_VISIT = 35.0
_GROUP = 30.0
_RANKED = 25.0
_STREAMED_BYTE = 0.06
_FETCH = 25.0
_FETCHED_BYTE = 0.12
_DISK_READ = 15_000.0
_VNNI_SPEEDUP = 2


def visitors_to_repay_reading(head_dim: int) -> float:
    """With fewer, a scan on this CPU waits for memory."""
    speed = _VNNI_SPEEDUP if "avx512-vnni" in supported_kernels() else 1
    return _STREAMED_BYTE * entry_bytes(head_dim) * speed / (_CANDIDATE + _PRODUCT * head_dim)


@dataclass(frozen=True)
class Costs:
    dim: int
    head_dim: int
    tail_bytes: int
    lists: int
    original_bytes: int
    on_disk: bool
    has_corrections: bool = False

    def prepare(self, refine: bool) -> float:
        return _PRODUCT * self.dim * (self.head_dim + refine * 2 * self.tail_bytes) + self.dim

    def route(self, centroids: float, groups: int, lists: int) -> float:
        return centroids * self._candidate + groups * _GROUP + lists * _RANKED

    def scan(self, candidates: float, visits: float) -> float:
        visitors = 1 + BATCH * visits / self.lists
        streaming = _STREAMED_BYTE * entry_bytes(self.head_dim) / visitors
        return candidates * (self._candidate + streaming) + visits * _VISIT

    def shortlist(self, candidates: float, refine: bool) -> float:
        if self.has_corrections:
            return candidates * 2 * _RANKED  # most are not refined, and none is met twice
        return candidates * (2 * _RANKED + refine * (_FETCH + _FETCHED_BYTE * self.tail_bytes))

    def measure(self, candidates: float) -> float:
        fetch = _DISK_READ if self.on_disk else _FETCH
        return candidates * (fetch + _FETCHED_BYTE * self.original_bytes)

    def of_work(self, plan: Plan, work: Work, queries: int) -> float:
        """Of one of the queries that took this work."""
        return (
            self.prepare(plan.refine)
            + self.route(work.centroids / queries, plan.groups, plan.nprobe)
            + self.scan(work.scanned / queries, work.visits / queries)
            + self.shortlist(work.shortlisted / queries, plan.refine)
            + self.measure(work.measured / queries)
        )

    def flat(self, rows: int, k: int) -> float:
        """Exact search. It counts double, since it needs a large batch to be this fast."""
        admitted = min(k, rows) * (2 + math.log(max(rows / k, 1)))
        selecting = admitted * (2 * _RANKED + _FETCHED_BYTE * self.original_bytes)
        return 2 * (rows * (_CANDIDATE + _BYTE_PRODUCT * self.dim) + selecting)

    @property
    def _candidate(self) -> float:
        return _CANDIDATE + _PRODUCT * self.head_dim
