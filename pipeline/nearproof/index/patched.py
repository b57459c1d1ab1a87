"""An array of which a changed copy is cheap."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from nearproof.index.arrays import Ids
from nearproof.index.lists import NOWHERE

_MOST_PATCHES = 2048


def _none() -> Ids:
    return np.empty(0, np.uint32)


@dataclass(frozen=True)
class Patched:
    """It goes on without end, with NOWHERE. Only one change in many copies the `base`."""

    base: Ids = field(default_factory=_none)
    keys: Ids = field(default_factory=_none)
    """Ascending. At these, `values` count in place of the base."""
    values: Ids = field(default_factory=_none)

    @property
    def nbytes(self) -> int:
        return self.base.nbytes + 2 * self.keys.nbytes

    def __getitem__(self, keys: Ids) -> Ids:
        values = np.full(len(keys), NOWHERE, np.uint32)
        within = keys < len(self.base)
        values[within] = self.base[keys[within]]
        if len(self.keys):
            places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
            values = np.where(self.keys[places] == keys, self.values[places], values)
        return values

    def changed(self, keys: Ids, values: Ids) -> Self:
        """The keys are distinct."""
        if len(keys) + len(self.keys) > _MOST_PATCHES:
            base = self._spelled_out(1 + int(keys.max()))
            base[keys] = values
            return type(self)(base)
        keys, firsts = np.unique(np.concatenate([keys, self.keys]), return_index=True)
        return type(self)(self.base, keys, np.concatenate([values, self.values])[firsts])

    def whole(self) -> Ids:
        return self._spelled_out(0) if len(self.keys) else self.base

    def _spelled_out(self, least_length: int) -> Ids:
        length = max(least_length, len(self.base), 1 + int(self.keys.max(initial=0)))
        values = np.full(length, NOWHERE, np.uint32)
        values[: len(self.base)] = self.base
        values[self.keys] = self.values
        return values
