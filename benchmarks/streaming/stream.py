"""A folder in the layout of big-ann's streaming track, and the true neighbours at each step."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import faiss
import numpy as np
import yaml

from benchmarks.streaming.contenders import K
from nearproof.data.vectors import Array
from nearproof.errors import InputError

_ROUNDING = 1e-5


@dataclass(frozen=True)
class Step:
    operation: str
    start: int = 0
    end: int = 0


def read_fbin(path: Path) -> Array:
    rows, dim = np.fromfile(path, "<u4", 2).tolist()
    return np.asarray(np.memmap(path, "<f4", "r", 8, (rows, dim)))


def recall_of(found: Array, queries: Array, base: Array, kth: Array, alive: Array) -> float:
    """`kth` are the true k-th squared distances, so that a tie is no miss."""
    ids = np.sort(found.astype(np.int64), axis=1)
    is_new = (np.diff(ids, axis=1, prepend=-1) > 0) & (ids >= 0) & (ids < len(base))
    ids = ids.clip(0, len(base) - 1)
    squares = np.square(base[ids] - queries[:, None]).sum(2)
    return float((is_new & alive[ids] & (squares <= kth[:, None] * (1 + _ROUNDING))).mean())


@dataclass(frozen=True)
class Stream:
    folder: Path

    @property
    def base(self) -> Array:
        return read_fbin(self.folder / "base.fbin")

    @property
    def queries(self) -> Array:
        return np.array(read_fbin(self.folder / "query.fbin"))

    @cached_property
    def steps(self) -> list[Step]:
        (book,) = yaml.safe_load((self.folder / "runbook.yaml").read_text()).values()
        numbers = sorted(key for key in book if isinstance(key, int))
        if any(book[number]["operation"] == "replace" for number in numbers):
            raise InputError(
                f"The runbook in {self.folder} replaces rows, which is not timed here."
            )
        return [Step(**book[number]) for number in numbers]

    @property
    def most_rows(self) -> int:
        signs = {"insert": 1, "delete": -1, "search": 0}
        return int(np.cumsum([signs[s.operation] * (s.end - s.start) for s in self.steps]).max())

    def kth_squares(self, queries: Array, cache: Path) -> Array:
        """Shape (searches, queries). Rows that come and go together are scanned once for all."""
        base = self.base
        known = queries.tobytes() + base[:: 1 + len(base) // 1000].tobytes() + b"%r" % self.steps
        path = cache / f"streaming-truth-{hashlib.sha256(known).hexdigest()[:16]}.npy"
        if not path.exists():
            cuts = np.unique([cut for step in self.steps for cut in (step.start, step.end)])
            pieces = [faiss.knn(queries, base[start:end], K)[0] for start, end in pairwise(cuts)]
            nearest, alive, kth = np.stack(pieces, 1), np.zeros(len(pieces), np.bool_), []
            for step in self.steps:
                alive[(step.start <= cuts[:-1]) & (cuts[:-1] < step.end)] = (
                    step.operation == "insert"
                )
                if step.operation == "search":
                    squares = nearest[:, alive].reshape(len(queries), -1)
                    kth.append(np.partition(squares, K - 1)[:, K - 1])
            cache.mkdir(parents=True, exist_ok=True)
            np.save(path, kth)
        truth: Array = np.load(path)
        return truth
