"""Whether `memory_bytes` has room for a change."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearproof.errors import InputError
from nearproof.index.built import Built, nbytes
from nearproof.index.config import MAX_THREADS, IndexConfig
from nearproof.index.ids import ID_BYTES, TABLE_BYTES
from nearproof.index.lists import entry_bytes
from nearproof.index.originals import CopiedVectors
from nearproof.index.workers import THREAD_BYTES, block_bytes

_BYTES_PER_REMOVED = 96
_RENUMBERING_BYTES = 24
"""For each row while lists split: its new homes, and NumPy's wider copy of the old ones."""
_BYTES_IN_TRANSIT = 16 << 20
"""The huge pages at both ends of the arrays that move."""


def require_room_to_add(
    built: Built, kept: int, more: int, dtype: np.dtype[Any] | None, config: IndexConfig
) -> bool:
    """Returns whether there is room to train again too. `dtype` is that of the originals."""
    if not config.memory_bytes:
        return True
    original_bytes = 0 if dtype is None else config.dim * dtype.itemsize
    needed = _bytes_to_change(built, kept + more, more, original_bytes, config)
    if isinstance(built.originals, CopiedVectors) and built.originals.rows.dtype != dtype:
        needed += built.originals.rows.nbytes
    if (spare := config.spare_bytes(needed)) < 0:
        raise InputError(
            f"Adding {more:,} vectors takes about {needed:,} bytes, and memory_bytes is "
            f"{config.memory_bytes:,}. Added all at once, vectors get codes that fit."
        )
    return spare >= _bytes_to_train(built, kept + more, original_bytes)


def require_room_to_remove(built: Built, count: int, config: IndexConfig) -> None:
    """The first removal makes the tables that lead from an id to a row, and on to its lists."""
    if not config.memory_bytes:
        return
    codes = built.codes
    tables: float = 0 if codes.homes is not None else 4 + 4 * codes.assignments
    tables += max(ID_BYTES + TABLE_BYTES - codes.ids.nbytes / max(codes.rows, 1), 0)
    needed = nbytes(built) + round(tables * codes.rows)
    needed += max(_BYTES_PER_REMOVED * count, config.working_bytes)
    if config.spare_bytes(needed) < 0:
        raise InputError(
            f"Removing {count:,} vectors takes about {needed:,} bytes, and memory_bytes is "
            f"{config.memory_bytes:,}. Build the index with a higher limit."
        )


def room_for_upkeep(built: Built, config: IndexConfig) -> tuple[bool, bool, bool]:
    """Whether there is room to split lists, to measure on a copy of them, and to train again."""
    rows, originals = built.codes.rows, built.originals
    copied = isinstance(originals, CopiedVectors)
    original_bytes = config.dim * originals.rows.itemsize if originals and copied else 0
    spare = config.spare_bytes(_bytes_to_change(built, rows, 0, original_bytes, config))
    copy_bytes = built.codes.lists.blocks.nbytes
    return spare >= 0, spare >= copy_bytes, spare >= _bytes_to_train(built, rows, original_bytes)


def beside_a_copy(built: Built, config: IndexConfig) -> IndexConfig:
    """With the memory that the index and a copy of its originals leave."""
    if not (config.memory_bytes and built.originals):
        return config
    needed = nbytes(built) + built.codes.rows * config.dim * built.originals.rows.itemsize
    if needed >= config.memory_bytes:
        raise InputError(
            f"Putting the vectors in the order of their ids takes {needed:,} bytes with the index, "
            f"and memory_bytes is {config.memory_bytes:,}."
        )
    return replace(config, memory_bytes=config.memory_bytes - needed)


def _code_bytes(built: Built) -> int:
    codes = built.codes
    return codes.assignments * (entry_bytes(codes.lists.dim) + 4) + int(codes.tails.shape[1])


def _bytes_to_change(
    built: Built, rows: int, more: int, original_bytes: int, config: IndexConfig
) -> int:
    row_bytes = _code_bytes(built) + original_bytes + ID_BYTES + TABLE_BYTES
    # Arrays grow by a little more than they have to. Only the small ones are held twice meanwhile.
    held, grown = nbytes(replace(built, successor=None, tags=None)), rows * row_bytes * 9 // 8
    needed = max(held, grown) + min(held, grown, _BYTES_IN_TRANSIT + rows * _RENUMBERING_BYTES)
    needed += built.tags.nbytes if built.tags else 0
    needed += more * _code_bytes(built) + config.working_bytes
    threads = 1 + int(min(config.kept_thread_bytes / THREAD_BYTES, MAX_THREADS))
    # The allocator has kept the blocks that each thread of the last training freed.
    blocks = block_bytes(rows, config.dim, threads) + block_bytes(more, config.dim)
    return needed + blocks


def _bytes_to_train(built: Built, rows: int, original_bytes: int) -> int:
    """Training at once makes a second index, from a third copy of the originals."""
    second = rows * (2 * original_bytes + 2 * _code_bytes(built))
    return second + block_bytes(rows, built.codes.dim)
