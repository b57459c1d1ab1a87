"""What a search asks, and what is right. A task's `space` names a file here, with a `WORKLOAD`."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from nearproof.data import Dataset, load_dataset
from nearproof.data.sisap_file import write_matrices
from nearproof.data.vectors import Array, VectorFile

WARM_UP_QUERIES = 256


class Workload(ABC):
    is_sparse: ClassVar[bool] = False
    """Whether its files hold sparse matrices."""
    starter: ClassVar[str | None] = None
    """The folder in starters/ that `init` writes."""
    entry_of: ClassVar[str | None] = None
    """The task whose entry is the default, where that is not our dense index."""
    plain_entry: ClassVar[str | None] = None
    """A baseline with no requirements, where that default has some."""
    mounts: ClassVar[tuple[str, ...]] = ()
    """The keys that `files` may have."""
    build_only: ClassVar[tuple[str, ...]] = ()
    """Those of them that only a stage which builds has. They are in the entry's context."""

    def load(self, *sources: str | None, **more: Any) -> Dataset:
        """Takes the arguments of `load_dataset`. Tags and the like go in its `beside_*`."""
        return load_dataset(str(sources[0]), *sources[1:], sparse=self.is_sparse, **more)

    def files(self, data: Dataset) -> Mapping[str, VectorFile]:
        """What is mounted beside the dataset. `add` gets them after the vectors."""
        return data.beside_rows

    def warm_up(self, data: Dataset, seed: int) -> tuple[Array, ...]:
        """A batch that costs about as much to search as the queries, and tells nothing of them."""
        return (self.made_up(data.base, data.queries, seed),)

    def count_off_filter(self, data: Dataset, ids: Array) -> int | None:
        """How many of the ids their query rules out. None if no query rules out any."""
        return None

    def matching_shares(self, data: Dataset) -> Array | None:
        """For each query, about what share of the rows it allows. None if each allows all."""
        return None

    def write_first_rows(self, data: Dataset, rows: int, folder: Path) -> Path:
        """A smaller dataset for `load`, with the same queries and no truth."""
        first: VectorFile | Array = data.base.block(0, rows)
        if data.base.dtype != "float32":  # the entry should meet the type that it will have to read
            first = replace(data.base, rows=rows)
        path, is_graph = folder / "rows.h5", "queries" not in data.hashes
        write_matrices(path, {"train": first} | ({} if is_graph else {"test": data.queries}))
        return path

    def made_up(self, base: VectorFile, like: Array, seed: int) -> Array:
        count = min(WARM_UP_QUERIES, len(like))
        return self._from_base(base, like, count, np.random.default_rng(seed))

    @abstractmethod
    def _from_base(
        self, base: VectorFile, like: Array, count: int, random: np.random.Generator
    ) -> Array: ...


def find_workload(name: str) -> Workload:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    if name not in names:
        raise ValueError(f"expected {' or '.join(map(repr, sorted(names)))}")
    workload: Workload = importlib.import_module(f"{__name__}.{name}").WORKLOAD
    return workload
