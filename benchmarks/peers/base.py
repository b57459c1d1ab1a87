"""The one interface that every library is measured through."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any, ClassVar

from benchmarks.workload import Workload
from nearproof.data.vectors import Array

Save = Callable[[str], object]


class Peer(ABC):
    """A search has a width, with which recall and time grow, and a variant: any second setting."""

    module: ClassVar[str]
    setting: ClassVar[str] = "beam {width}"
    max_width: ClassVar[int] = 1024
    index: Any

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.library: Any = import_module(self.module)
        self.threads = 1

    @classmethod
    def suits(cls, workload: Workload) -> bool:
        """Most libraries are run under L2."""
        return workload.ranks_as_l2

    @abstractmethod
    def build(self, base: Array) -> Save:
        """Builds on one thread, and returns what writes the index to a path."""

    @abstractmethod
    def load(self, path: str) -> None: ...

    def use_threads(self, threads: int) -> None:
        self.threads = threads

    def variants(self, k: int) -> list[int]:
        """In rising order of the recall that they allow."""
        return [0]

    @abstractmethod
    def search(self, queries: Array, k: int, width: int, variant: int) -> Array:
        """Ids, nearest first: k for each query, or fewer where that is the leaner setting."""

    def search_one(self, query: Array, k: int, width: int, variant: int) -> Array:
        """`query` has the shape (1, dim)."""
        return self.search(query, k, width, variant)
