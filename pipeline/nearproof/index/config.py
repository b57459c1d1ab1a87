"""The arguments of an index, and how it shares out its memory."""

import math
import operator
from dataclasses import dataclass
from typing import Literal, Self

from nearproof.errors import InputError
from nearproof.index._native import MAX_DIM
from nearproof.index.workers import THREAD_BYTES

MAX_K = 100_000
MAX_THREADS = 4096
_MOST_KEPT_THREADS = 127
_MIB = 1 << 20

Metric = Literal["l2", "ip", "cosine"]
OriginalsOption = bool | Literal["auto"]


@dataclass(frozen=True)
class IndexConfig:
    """What the user said that the index is for."""

    dim: int
    metric: Metric
    k: int
    recall: float
    memory_bytes: int | None
    originals: OriginalsOption
    seed: int

    @classmethod
    def checked(
        cls,
        dim: int,
        metric: Metric,
        k: int,
        recall: float,
        memory_bytes: int | None,
        originals: OriginalsOption,
        seed: int,
    ) -> Self:
        """From a user's arguments, which may be numpy's numbers."""
        dim, k, seed = map(operator.index, (dim, k, seed))
        limit = None if memory_bytes is None else int(memory_bytes)
        originals = originals if originals == "auto" else bool(originals)
        config = cls(dim, metric, k, float(recall), limit, originals, seed)
        config.check()
        return config

    def check(self) -> None:
        memory = self.memory_bytes
        rules = {
            "dim": (type(self.dim) is int and 1 <= self.dim <= MAX_DIM, f"from 1 to {MAX_DIM:,}"),
            "metric": (self.metric in ("l2", "ip", "cosine"), "'l2', 'ip' or 'cosine'"),
            "k": (type(self.k) is int and 1 <= self.k <= MAX_K, f"from 1 to {MAX_K:,}"),
            "recall": (0 < self.recall < 1, "between 0 and 1"),
            "memory_bytes": (memory is None or (type(memory) is int and memory > 0), "positive"),
            "seed": (type(self.seed) is int and self.seed >= 0, "0 or more"),
        }
        for name, (holds, expected) in rules.items():
            if not holds:
                raise InputError(f"{name} must be {expected}, not {getattr(self, name)!r}.")

    def spare_bytes(self, used_bytes: int) -> float:
        """Negative if so much does not fit."""
        return (self.memory_bytes or math.inf) - used_bytes

    @property
    def kept_thread_bytes(self) -> float:
        """What the threads beyond the first may take, in an index that can grow.

        The allocator keeps it once they have ended. A later `add` has to leave it all free, since
        what that can do must not depend on how many there were.
        """
        if not self.memory_bytes:
            return math.inf
        return THREAD_BYTES * min(self.memory_bytes // 8 // THREAD_BYTES, _MOST_KEPT_THREADS)

    def most_search_threads(self, index_bytes: int, lists: int) -> int:
        """Beside its share of a batch, each has a stack, scratch space and a tally of the lists."""
        each = _MIB // 2 + 128 * self.dim + 4 * lists
        spare = self.spare_bytes(index_bytes + self.working_bytes)
        return int(min(1 + max(spare, 0) / each, MAX_THREADS))

    @property
    def working_bytes(self) -> int:
        """What a search may take for a batch."""
        memory = self.memory_bytes or 1 << 40
        usual = min(max(memory // 32, 4 * _MIB), 256 * _MIB)
        return min(max(usual, memory // 128), 1024 * _MIB)
