"""The coded vectors of an index, and how rows get there: in two passes, a block at a time."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearproof.index import _native
from nearproof.index.arrays import Bytes, Doubles, Floats, Ids, Longs, Vectors, aligned_empty
from nearproof.index.copies import NO_COPIES, Copies
from nearproof.index.ids import RowIds
from nearproof.index.lazy import cached_property
from nearproof.index.lists import BLOCK_ROWS, NOWHERE, Lists, tally
from nearproof.index.originals import Originals
from nearproof.index.projection import Projection
from nearproof.index.routing import Routing
from nearproof.index.workers import Workers

ASSIGNING, ENCODING = "Assigning vectors to lists", "Encoding vectors"


@dataclass(frozen=True)
class Codes:
    dim: int
    rows: int
    assignments: int
    """The number of lists that each vector is in: 2 with SOAR."""
    projection: Projection
    routing: Routing
    lists: Lists
    tails: Bytes
    """Shape (at least `rows`, bytes), where bytes may be 0."""
    equal_rows: Copies = NO_COPIES
    exact_rows: Ids = field(default_factory=lambda: np.empty(0, np.uint32))
    """Rows that the lists serve badly, ascending. Each search also scans their originals."""
    longest: float = 0.0
    """Under the dot product, no row is longer."""
    ids: RowIds = field(default_factory=RowIds)
    homes: Ids | None = None
    """From the first change on: each row's lists, the nearer first, or NOWHERE for a copy."""
    churn: Ids | None = None
    """From the first change on: the entries that each list has gained or lost since it was made."""

    @property
    def has_corrections(self) -> bool:
        """Tails without axes of their own hold what rounding took from the heads."""
        axes = BLOCK_ROWS * len(self.projection.coded_axes)
        return self.tails.shape[1] > 0 and axes == self.projection.head_dim

    @cached_property
    def search_levels(self) -> tuple[Lists, ...]:
        """A list that removals have emptied takes no visit. It may stay for rows to come."""
        levels = self.projection.geometry.search_levels(self.routing, self.projection.radius)
        if self.churn is None or self.lists.sizes.all() or not self.rows:
            return levels
        return levels[0], levels[1].rebiased(
            levels[1].biases, np.where(self.lists.sizes, 0, np.inf)
        )

    def with_rows(self, rows: Vectors, workers: Workers) -> tuple[Self, Longs]:
        """These empty codes with the rows, and the outliers among those, the furthest first."""
        tails = aligned_empty((len(rows), self.tails.shape[1]))
        # A row's slots wait in the place of its tail, so a build takes little more than its index.
        shape = len(rows), self.assignments
        slots = tails.view(np.uint32)[:, : shape[1]] if tails.size else np.empty(shape, np.uint32)
        self._assign(rows, slots, workers)
        slots[self.equal_rows.ids] = NOWHERE
        lists = Lists.with_room(tally(slots, len(self.lists.sizes)), self.lists.dim, workers)
        lists.claim(slots)
        filled = replace(self, rows=len(rows), lists=lists, tails=tails)
        outliers, longest = filled._encode(rows, slots, workers)
        return replace(filled, longest=longest), outliers

    def write(
        self,
        raw: _native.RawRows,
        rows: Ids,
        lists: Lists,
        tails: Bytes,
        slots: Ids,
        homes: Ids | None = None,
    ) -> tuple[Doubles, float]:
        """Codes rows into `slots` of shape (rows, assignments), and into their `tails`.

        An entry is coded for the list that its slot is in, or else for one that is chosen now and
        written to `homes`. Returns what `RawRows::encode` finds: outlier scores, and a length.
        """
        scores, widths = np.empty(len(rows)), self.routing.widths_to_assign(self.assignments)
        return scores, raw.encode(self, widths, lists, tails, rows, slots, scores, homes)

    def hiding(self, ids: NDArray[np.int64], workers: Workers) -> Self:
        """A view without these rows. It reorders the lists, so no search may run meanwhile."""
        exact_rows = self.exact_rows[~np.isin(self.exact_rows, ids)]
        return replace(self, lists=self.lists.hiding(ids, workers), exact_rows=exact_rows)

    def with_exact_rows(self, ids: NDArray[np.integer[Any]]) -> Self:
        return replace(self, exact_rows=np.unique(ids).astype(np.uint32))

    def with_list_bias(self, list_bias: Floats) -> Self:
        return replace(self, routing=replace(self.routing, list_bias=list_bias))

    def engine(self, kernel: str, originals: Originals | None) -> _native.Engine:
        engine = _native.Engine(kernel, self)
        if originals:
            originals.attach(engine)
        return engine

    def _assign(self, rows: Vectors, lists: Ids, workers: Workers) -> None:
        widths = self.routing.widths_to_assign(self.assignments)

        def assign(part: slice, raw: _native.RawRows) -> None:
            raw.assign(self.routing, widths, lists[part])

        self.projection.each_batch(rows, assign, workers, ASSIGNING)

    def _encode(self, rows: Vectors, slots: Ids, workers: Workers) -> tuple[Longs, float]:
        """Returns the outliers, the furthest first, and the length of the longest row."""
        seen: list[tuple[NDArray[np.float64], Ids, float]] = []

        def encode(part: slice, raw: _native.RawRows) -> None:
            ids = np.arange(part.start, part.stop, dtype=np.uint32)
            scores, longest = self.write(raw, ids, self.lists, self.tails[part], slots[part])
            odd = np.flatnonzero(scores > 1)
            seen.append((scores[odd], ids[odd], longest))

        self.projection.each_batch(rows, encode, workers, ENCODING)
        outlier_scores, ids, longest = zip(*seen, strict=True)
        outliers = np.concatenate(ids, dtype=np.int64)
        return outliers[np.lexsort((outliers, -np.concatenate(outlier_scores)))], max(longest)
