"""What a search costs, from counts of its work.

Choices rest on these counts and not on a clock, so that a build repeats exactly on a busy machine.
The figures are nanoseconds on one AVX2 core. Only their ratios matter, and none depends on data.
"""

from dataclasses import dataclass

from nearproof.index.lists import entry_bytes

BATCH = 10_000
"""The queries that share one reading of a list."""

_PRODUCT = 0.0075
_CANDIDATE = 0.12
_VISIT = 35.0
_RANKED = 25.0
_STREAMED_BYTE = 0.06
_FETCH = 25.0
_FETCHED_BYTE = 0.12
_DISK_READ = 15_000.0


@dataclass(frozen=True)
class Costs:
    dim: int
    head_dim: int
    tail_bytes: int
    lists: int
    original_bytes: int
    on_disk: bool

    def prepare(self, refine: bool) -> float:
        return _PRODUCT * self.dim * (self.head_dim + refine * 2 * self.tail_bytes) + self.dim

    def route(self, centroids: float, groups: int, lists: int) -> float:
        return centroids * self._candidate + groups * _VISIT + (groups + lists) * _RANKED

    def scan(self, candidates: float, visits: float) -> float:
        visitors = 1 + BATCH * visits / self.lists
        streaming = _STREAMED_BYTE * entry_bytes(self.head_dim) / visitors
        return candidates * (self._candidate + streaming) + visits * _VISIT

    def shortlist(self, candidates: float, refine: bool) -> float:
        return candidates * (2 * _RANKED + refine * (_FETCH + _FETCHED_BYTE * self.tail_bytes))

    def measure(self, candidates: float) -> float:
        fetch = _DISK_READ if self.on_disk else _FETCH
        return candidates * (fetch + _FETCHED_BYTE * self.original_bytes)

    @property
    def _candidate(self) -> float:
        return _CANDIDATE + _PRODUCT * self.head_dim
