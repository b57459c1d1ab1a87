"""The tags that a user gives for rows or queries."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InputError
from nearproof.index.arrays import Ids, runs

MAX_TAG = 2**32 - 1


@runtime_checkable
class SparseMatrix(Protocol):
    def tocsr(self) -> Any: ...


GivenTags = SparseMatrix | Iterable[Iterable[int]] | Iterable[int]
"""A row's tags are the columns in which it is not zero, or a list of integers."""


@dataclass(frozen=True)
class TagLists:
    """Owner i has `names[starts[i] : starts[i + 1]]`, in any order and perhaps repeated."""

    starts: NDArray[np.int64]
    names: Ids

    @classmethod
    def checked(cls, given: GivenTags, count: int, what: str, is_single: bool = False) -> Self:
        """For `count` of `what`. A single vector may have its list without another around it."""
        if isinstance(given, SparseMatrix):
            matrix = given.tocsr()
            starts, names = matrix.indptr.astype(np.int64), matrix.indices[: matrix.indptr[-1]]
            if len(zeros := np.flatnonzero(matrix.data[: len(names)] == 0)):
                starts, names = starts - np.searchsorted(zeros, starts), np.delete(names, zeros)
        elif isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype != object:
            starts, names = given.shape[1] * np.arange(len(given) + 1), np.asarray(given).ravel()
        else:
            starts, names = _flattened(given, what, is_single)
        if len(starts) - 1 != count:
            raise InputError(f"There are tags for {len(starts) - 1:,} {what}, expected {count:,}.")
        are_integers = names.ndim == 1 and names.dtype.kind in "iu"
        if len(names) and not (are_integers and names.min() >= 0 and names.max() <= MAX_TAG):
            at = next(at for at, name in enumerate(names) if not _is_tag(name))
            raise InputError(
                f"Row {np.searchsorted(starts, at, 'right') - 1} of the {what} has the tag "
                f"{names[at : at + 1].tolist()[0]!r}, expected an integer from 0 to {MAX_TAG:,}."
            )
        return cls(starts, names.view(np.uint32) if names.dtype == np.int32 else names.astype("u4"))

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.diff(self.starts)

    def __getitem__(self, owners: NDArray[np.int64]) -> Self:
        counts = self.starts[owners + 1] - self.starts[owners]
        names = self.names[runs(self.starts[owners], counts)]
        return type(self)(np.append(0, np.cumsum(counts)), names)

    def groups(self) -> dict[tuple[int, ...], list[int]]:
        """Each set of tags, with those who have it."""
        names, starts = self.names.tolist(), self.starts.tolist()
        groups: dict[tuple[int, ...], list[int]] = {}
        for owner in range(len(starts) - 1):
            own = set(names[starts[owner] : starts[owner + 1]])
            groups.setdefault(tuple(sorted(own)), []).append(owner)
        return groups


def _is_tag(name: Any) -> bool:
    return (
        isinstance(name, int | np.integer) and type(name) is not bool and 0 <= int(name) <= MAX_TAG
    )


def _flattened(given: Any, what: str, is_single: bool) -> tuple[NDArray[np.int64], NDArray[Any]]:
    try:
        lists = list(given)
        if is_single and not (len(lists) == 1 and isinstance(lists[0], Iterable)):
            lists = [lists]
        starts = np.cumsum([0, *map(len, lists)])
    except TypeError:
        raise InputError(
            f"tags must be a SciPy sparse matrix, or a list of integers for each of the {what}."
        ) from None
    names = list(chain.from_iterable(lists))
    # Left to itself, numpy would take True for 1, and make floats of a mixture of integer types.
    kinds = set(map(type, names))
    if all(issubclass(kind, int | np.integer) and kind is not bool for kind in kinds) and (
        min(names, default=0) >= 0 and max(names, default=0) <= MAX_TAG
    ):
        return starts, np.array(names, np.uint32)
    return starts, np.fromiter(names, object, len(names))
