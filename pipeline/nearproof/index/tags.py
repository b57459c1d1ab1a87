"""The tags of an index's rows.

They are kept in segments, of which each is several times as large as the next. An `add` makes a
new one, and merges it with those that are not much larger, so a row is rewritten only a logarithmic
number of times. Each tagged row is an *entry*, numbered through the segments. A removed row's entry
stays behind, unused, until its segment is merged.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InputError
from nearproof.index.arrays import Ids
from nearproof.index.cells import Cells, Reader, coding_bytes
from nearproof.index.config import IndexConfig
from nearproof.index.ids import Removal
from nearproof.index.lists import NOWHERE
from nearproof.index.patched import Patched
from nearproof.index.postings import PACKING_BYTES, Segment, join_pairs, no_codes
from nearproof.index.tag_lists import TagLists
from nearproof.index.workers import Workers

Bits = NDArray[np.uint64]

NO_LISTS = TagLists(np.zeros(1, np.int64), np.empty(0, np.uint32))
_GROWTH = 4
_PACKING_BYTES_A_ROW = 48


def packing_bytes(rows: int, pairs: int) -> int:
    """The most that making a segment takes, without codes."""
    return _PACKING_BYTES_A_ROW * rows + PACKING_BYTES * pairs


class _Coder(NamedTuple):
    read: Reader
    trains: bool
    config: IndexConfig
    workers: Workers


@dataclass(frozen=True)
class Tags:
    """A change makes new tags, and writes to no array of the old ones."""

    segments: tuple[Segment, ...] = ()
    cells: Cells | None = None
    """None if the index has no originals, or no room for the codes."""
    rows: Patched = field(default_factory=Patched)
    """Of each entry."""
    entries: Patched = field(default_factory=Patched)
    """Of each row."""
    in_use: Bits | None = None
    """A bit for each entry, unless all are. The bits past the last are set."""
    until_training: int = 0
    """The rows that may be added before the cells are trained again."""

    @property
    def size(self) -> int:
        return sum(map(len, self.segments))

    @property
    def pair_count(self) -> int:
        return sum(segment.pair_count for segment in self.segments)

    @property
    def nbytes(self) -> int:
        parts = *self.segments, self.cells, self.rows, self.entries, self.in_use
        return sum(part.nbytes for part in parts if part is not None)

    def admitting(self, rows: Ids | None) -> Bits | None:
        """The entries that a search may return, if it may return these rows."""
        if rows is None:
            return self.in_use
        entries = self.entries[rows]
        marks = np.zeros((self.size // 64 + 1) * 64, np.bool_)
        marks[entries[entries != NOWHERE]] = True
        return np.packbits(marks, bitorder="little").view(np.uint64)

    def without(self, removal: Removal) -> Self:
        gone, movers, holes = removal.gone, removal.movers, removal.holes
        unused, moved = self.entries[gone], self.entries[movers]
        entries = self.entries.changed(*_unset(np.concatenate([gone, movers]))).changed(
            holes, moved
        )
        unused, is_tagged = unused[unused != NOWHERE], moved != NOWHERE
        rows = self.rows.changed(*_unset(unused)).changed(moved[is_tagged], holes[is_tagged])
        in_use = self.in_use
        if len(unused):
            in_use = self._in_use_before(self.size, self.size)
            np.bitwise_and.at(in_use, unused // 64, ~(np.uint64(1) << unused % np.uint64(64)))
        return replace(self, rows=rows, entries=entries, in_use=in_use)

    def extended(
        self,
        first_row: int,
        lists: TagLists,
        read: Reader | None,
        config: IndexConfig,
        spare_bytes: float,
        workers: Workers,
    ) -> Self:
        """With the tags of the rows from `first_row` on. Without originals, `read` is None."""
        arrivals = int(np.count_nonzero(lists.counts))
        kept = self._segments_to_keep(arrivals)
        # The cells are trained again once the rows have doubled, and go where memory is short.
        ways = [(0, True)] if arrivals >= self.until_training else []
        ways += [(kept, False)] if self.cells else []
        for own_kept, trains in ways:
            needed = self._packing_bytes(own_kept, lists)
            needed += coding_bytes(self._rows_from(own_kept) + arrivals, config.dim, trains)
            if read and needed <= spare_bytes:
                coder = _Coder(read, trains, config, workers.within(spare_bytes - needed))
                return self._merged(own_kept, first_row, lists, coder)
        if not arrivals:
            return self.uncoded()
        if (needed := self._packing_bytes(kept, lists)) > spare_bytes:
            raise InputError(
                f"The tags take about {needed:,} bytes to add, and memory_bytes leaves room for "
                f"{max(int(spare_bytes), 0):,}."
            )
        return self.uncoded()._merged(kept, first_row, lists, None)

    def tidied(self, config: IndexConfig, spare_bytes: float) -> Self:
        """Without the unused entries, if they are many and there is room to pack the others."""
        if not self._is_sparse:
            return self
        needed = self._packing_bytes(0, NO_LISTS)
        needed += coding_bytes(self.size, config.dim, False) if self.cells else 0
        return self._merged(0, 0, NO_LISTS, None) if needed <= spare_bytes else self

    def uncoded(self) -> Self:
        """The same tags without cells and codes. The next `extended` makes those anew if it can."""
        segments = tuple(old.uncoded() for old in self.segments) if self.cells else self.segments
        return replace(self, segments=segments, cells=None, until_training=0)

    def _merged(self, kept: int, first_row: int, lists: TagLists, coder: _Coder | None) -> Self:
        """One new segment takes the place of all but the first `kept`."""
        counts = lists.counts
        new_rows, counts = (
            (first_row + np.flatnonzero(counts)).astype(np.uint32),
            counts[counts > 0],
        )
        merged, first = self.segments[kept:], sum(map(len, self.segments[:kept]))
        rows = np.append(self.rows[np.arange(first, self.size, dtype=np.uint32)], new_rows)
        used = np.flatnonzero(rows != NOWHERE)
        if not len(used):
            return self if kept else type(self)()
        cells, until_training = self.cells, max(self.until_training - len(new_rows), 0)
        if coder and coder.trains:
            cells = Cells.trained(rows[used], coder.read, coder.config, coder.workers)
            every, until_training = np.where(rows != NOWHERE, rows, rows[used[0]]), len(used)
            parts = [cells.coded(every, coder.read, coder.workers)]
        elif cells:
            parts = [(old.cells(), old.codes, old.footers) for old in merged]
            parts += [cells.coded(new_rows, coder.read, coder.workers)] if coder else []
        else:
            parts = [(np.zeros(len(rows), np.uint32), *no_codes(len(rows)))]
        of_rows, codes, footers = zip(*parts, strict=True)
        owners = np.concatenate(of_rows)[used]
        order = used[np.argsort(owners.astype(np.uint16), kind="stable")]
        sizes = np.bincount(owners + 1, minlength=1 + (len(cells.centroids) if cells else 1))

        pairs = np.empty(sum(old.pair_count for old in merged) + len(lists.names), np.uint64)
        left, number = pairs, 0
        for old in merged:
            old.write_pairs(number, left[: old.pair_count])
            left, number = left[old.pair_count :], number + len(old)
        join_pairs(lists.names, np.arange(number, len(rows), dtype=np.uint32).repeat(counts), left)
        segment = Segment.packed(pairs, order, np.cumsum(sizes, dtype=np.uint32), codes, footers)
        del pairs, left
        _ = segment.postings  # so that they count in `nbytes`, and no search waits for them

        rows, entries = rows[order], np.arange(first, first + len(order), dtype=np.uint32)
        former = self if kept else type(self)()
        return type(self)(
            (*self.segments[:kept], segment),
            cells,
            former.rows.changed(entries, rows),
            former.entries.changed(rows, entries),
            None if former.in_use is None else self._in_use_before(first, first + len(order)),
            until_training,
        )

    @property
    def _is_sparse(self) -> bool:
        return self.in_use is not None and 3 * int(np.bitwise_count(~self.in_use).sum()) > self.size

    def _segments_to_keep(self, arrivals: int) -> int:
        if self._is_sparse:
            return 0
        kept = len(self.segments)
        while kept and len(self.segments[kept - 1]) <= _GROWTH * arrivals:
            kept -= 1
            arrivals += len(self.segments[kept])
        return kept

    def _rows_from(self, segment: int) -> int:
        return sum(map(len, self.segments[segment:]))

    def _packing_bytes(self, kept: int, lists: TagLists) -> int:
        pairs = sum(old.pair_count for old in self.segments[kept:]) + len(lists.names)
        needed = packing_bytes(self._rows_from(kept) + len(lists.starts), pairs)
        return needed + self.rows.nbytes + self.entries.nbytes

    def _in_use_before(self, first: int, size: int) -> Bits:
        """For `size` entries, which are all in use from `first` on."""
        bits = np.full(size // 64 + 1, 2**64 - 1, np.uint64)
        if self.in_use is not None:
            bits[: first // 64 + 1] = self.in_use[: first // 64 + 1]
            bits[first // 64] |= np.uint64(2**64 - 2 ** (first % 64))
        return bits


def _unset(keys: Ids) -> tuple[Ids, Ids]:
    return keys, np.full(len(keys), NOWHERE, np.uint32)
