"""Sizes an index from its rows, its memory, the recall it is for, and the data's spectrum."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nearproof.errors import InputError
from nearproof.index.arrays import Floats, round_up
from nearproof.index.config import IndexConfig
from nearproof.index.costs import BATCH, visitors_to_repay_reading
from nearproof.index.geometry import BY_DISTANCE, Geometry
from nearproof.index.lists import BLOCK_ROWS, entry_bytes
from nearproof.index.workers import block_bytes

MAX_ROWS = 500_000_000
"""Two entries for each, with their spare room, must have 32-bit slots."""
MAX_HEAD_DIM = 1024
TAIL_FOOTER_BYTES = 8

_CHEAP_ROW_BYTES = 256
_LEAST_RECALL = 0.8
"""The head of an index of very many rows is sized for at least this."""
_MANY_ROWS = 1_000_000
_SAMPLE_PER_LIST = 40
_VISITS_AT_NO_RECALL = 2
"""Before any trial, each halving of a query's misses is taken to double the lists it visits."""
_BYTES_PER_TABLE_BYTE = 4096 // 8

OriginalsPlace = Literal["copy", "file", "none"]


@dataclass(frozen=True)
class DataSummary:
    """The vectors to be indexed."""

    rows: int
    row_bytes: int
    """In the narrowest type that holds them."""
    is_mapped: bool
    variances: Floats
    """Along the principal axes, largest first."""
    copied_rows: int = 0
    geometry: Geometry = BY_DISTANCE


@dataclass(frozen=True)
class Layout:
    rows: int
    head_dim: int
    tail_bytes: int
    assignments: int
    originals_place: OriginalsPlace
    row_bytes: int
    copied_rows: int = 0
    """Of the rows, those that repeat an earlier one and so are in no list."""
    list_factor: int = 1
    """A factor on the usual number of lists."""
    has_corrections: bool = False
    """Whether the tails hold what rounding took from the head, in place of further axes."""
    geometry: Geometry = BY_DISTANCE

    @property
    def entries(self) -> int:
        return (self.rows - self.copied_rows) * self.assignments

    @property
    def tail_dim(self) -> int:
        return 0 if self.has_corrections else max(2 * (self.tail_bytes - TAIL_FOOTER_BYTES), 0)

    @property
    def lists(self) -> int:
        """Finer lists scan less and route more. The larger the index, the more scanning weighs."""
        return max(1, self.list_factor * min(round(0.6 * self.entries**0.65), self.entries // 64))

    @property
    def groups(self) -> int:
        factor = 1.4 if self.list_factor == 1 else self.geometry.fine_group_factor
        return min(self.lists, round(factor * math.sqrt(self.lists)))

    @property
    def sample_rows(self) -> int:
        return min(self.rows - self.copied_rows, _SAMPLE_PER_LIST * self.lists)

    @property
    def index_bytes(self) -> int:
        slots = self.entries + self.lists * (BLOCK_ROWS // 2 + 1)
        centroids = self.lists * (4 * self.head_dim + 12)
        by_row = self.tail_bytes + (self.row_bytes if self.originals_place == "copy" else 0)
        by_list = slots * entry_bytes(self.head_dim) + centroids
        return by_list + self.rows * by_row + 4 * self.copied_rows

    def build_bytes(self, config: IndexConfig, threads: int = 1) -> int:
        """The most that building takes, without the caller's own arrays. It searches too.

        Beyond the first, only those threads count that `memory_bytes` has room for.
        """
        blocks = block_bytes(self.rows, config.dim)
        training = self.sample_rows * 4 * self.head_dim + blocks
        slots = 0 if self.tail_bytes else 4 * self.rows * self.assignments
        most = max(training, self.index_bytes + max(slots + blocks, config.working_bytes))
        # The allocator keeps what k-means took for each row of its sample. A container is charged
        # for page tables too, and a mapped file may be many times the size of its index.
        page_tables = (most + self.rows * self.row_bytes) // _BYTES_PER_TABLE_BYTE
        alone = most + 32 * self.sample_rows + page_tables
        others = block_bytes(self.rows, config.dim, threads) - blocks
        return alone + (int(min(others, self.thread_bytes(config))) if others else 0)

    def thread_bytes(self, config: IndexConfig) -> float:
        """What a build's threads beyond the first may take."""
        spare = max(config.spare_bytes(self.build_bytes(config)), 0)
        return spare if self.originals_place == "file" else min(spare, config.kept_thread_bytes)


def choose_layout(config: IndexConfig, data: DataSummary, host_bytes: int) -> Layout:
    """The fastest layout that one thread can build in the memory."""
    for layout in _by_preference(config, data, config.memory_bytes or host_bytes):
        if config.spare_bytes(layout.build_bytes(config)) >= 0:
            return layout
    raise InputError(
        f"{data.rows:,} vectors do not fit into memory_bytes={config.memory_bytes:,}: "
        f"the smallest index takes {layout.build_bytes(config):,} bytes to build."
    )


def _by_preference(config: IndexConfig, data: DataSummary, memory_bytes: int) -> Iterator[Layout]:
    # The fewer neighbours may be missed, the less of the variance may a scan leave unseen.
    # Among many rows the neighbours are so close that even a low recall needs a long head.
    geometry, distinct = data.geometry, data.rows - data.copied_rows
    least_recall = _LEAST_RECALL * (1 - _MANY_ROWS / data.rows)
    unseen = 0.5 * (1 - max(config.recall, least_recall)) ** 0.4 * geometry.unseen_factor
    head = dims_leaving(unseen, data.variances)
    least = min(round_up(config.dim, 32), geometry.least_head_dim)
    head = min(max(round_up(head - 7, 16), least), MAX_HEAD_DIM)
    list_factor = choose_list_factor(config.recall, distinct, head, geometry)
    # A second list for each vector (SOAR) pays once a query has to visit many lists.
    assignments = 2 if list_factor == 1 and config.recall > 0.6 and distinct >= 128 else 1

    def layout(
        head: int, assignments: int, originals_place: OriginalsPlace, list_factor: int = 1
    ) -> Layout:
        wanted = dims_leaving(unseen / 8, data.variances) - head
        cheap_originals = originals_place == "copy" and data.row_bytes <= _CHEAP_ROW_BYTES
        tail = 0 if cheap_originals or wanted <= 0 else _tail_bytes(wanted, config.dim - head)
        corrects = geometry.takes_corrections and assignments == 1 and head >= config.dim
        corrects = corrects and not cheap_originals
        tail = round_up(head // 2 + TAIL_FOOTER_BYTES, 16) if corrects else tail
        sizes = data.row_bytes, data.copied_rows, list_factor
        return Layout(
            data.rows, head, tail, assignments, originals_place, *sizes, corrects, geometry
        )

    # A file that is large beside the memory is left on disk, where it is already.
    small = 4 * data.rows * data.row_bytes <= memory_bytes
    idle = config.recall <= geometry.recall_of_codes and data.row_bytes > _CHEAP_ROW_BYTES
    stays = data.is_mapped and (not small or (idle and config.originals == "auto"))
    if config.originals and not stays:
        yield layout(head, assignments, "copy", list_factor)
        yield layout(head, 1, "copy")
    originals_place: OriginalsPlace = "file" if config.originals and data.is_mapped else "none"
    yield layout(head, assignments, originals_place, list_factor)
    single = layout(head, 1, originals_place)
    for tail in range(single.tail_bytes, 0, -16):
        yield replace(single, tail_bytes=tail, list_factor=list_factor)
        yield replace(single, tail_bytes=tail)
    for shorter in range(head, 0, -16):
        yield replace(single, head_dim=shorter, tail_bytes=0, has_corrections=False)


def choose_list_factor(recall: float, rows: int, head_dim: int, geometry: Geometry) -> int:
    """2 where twice as many lists take the place of a second assignment, which doubles the bytes.

    That is so once a list has so few visitors that reading it takes longer than scoring it.
    """
    if recall > 0.6 and rows >= geometry.rows_for_fine_lists:
        return 2
    lists = Layout(rows, head_dim, 0, 2, "none", 0).lists
    visitors = BATCH * _VISITS_AT_NO_RECALL / (1 - recall) / lists
    return 2 if visitors < visitors_to_repay_reading(head_dim) else 1


def dims_leaving(share: float, variances: Floats) -> int:
    total = np.cumsum(variances, dtype=np.float64)
    return int(np.searchsorted(total, (1 - share) * total[-1])) + 1


def _tail_bytes(wanted_dims: int, left_dims: int) -> int:
    """Whole cache lines, unless fewer bytes hold all the dimensions that are left."""
    lines = max(1, round((wanted_dims / 2 + TAIL_FOOTER_BYTES) / 64))
    return min(64 * lines, round_up(max(left_dims, 1) // 2 + TAIL_FOOTER_BYTES + 1, 16))
