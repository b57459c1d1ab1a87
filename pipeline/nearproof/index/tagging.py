"""What becomes of an index's tags when rows are added, or it is built again."""

from dataclasses import replace

import numpy as np

from nearproof.errors import InputError
from nearproof.index.arrays import Ids, Vectors
from nearproof.index.built import Built, nbytes
from nearproof.index.cells import Reader
from nearproof.index.config import IndexConfig
from nearproof.index.ids import Removal, renamed
from nearproof.index.tag_lists import TagLists
from nearproof.index.tags import NO_LISTS, Tags, packing_bytes
from nearproof.index.workers import Workers, block_bytes


def leaving_room(config: IndexConfig, held: Tags | None, new: TagLists | None) -> IndexConfig:
    """For a build, after which the tags have to fit too. Their codes get what is left, or go."""
    if not (config.memory_bytes and (held or new)):
        return config
    held = held or Tags()
    if not new:
        return replace(config, memory_bytes=max(config.memory_bytes - held.nbytes, 1))
    rows = held.size + len(new.starts)
    needed = held.nbytes + packing_bytes(rows, held.pair_count + len(new.names))
    needed += block_bytes(rows, config.dim) + held.rows.nbytes + held.entries.nbytes
    if needed + config.working_bytes >= config.memory_bytes:
        raise InputError(
            f"The tags take about {needed:,} bytes to add, which leaves the vectors no room in "
            f"memory_bytes={config.memory_bytes:,}."
        )
    return replace(config, memory_bytes=config.memory_bytes - needed)


def rebuilt(
    built: Built,
    former: Built | None,
    first: int,
    new: TagLists | None,
    config: IndexConfig,
    workers: Workers,
) -> Built:
    """A new index with the tags of the former one, and `new` for its rows from `first` on."""
    tags, originals = former.tags if former else None, built.originals
    if former and tags and (former.frame is not built.frame or bool(tags.cells) > bool(originals)):
        tags, new = tags.uncoded(), new or NO_LISTS
    if not new:
        return replace(built, tags=tags)
    spare = _spare_bytes(replace(built, tags=tags), len(new.starts), config)
    read = originals.take if originals else None
    return replace(built, tags=(tags or Tags()).extended(first, new, read, config, spare, workers))


def added(
    built: Built,
    removal: Removal | None,
    more: Vectors,
    new: TagLists | None,
    config: IndexConfig,
    workers: Workers,
) -> Tags | None:
    """The tags after the removal and the add, of which neither has been made yet."""
    tags, originals = built.tags, built.originals
    if tags and removal:
        tags = tags.without(removal)
    if not new:
        return tags
    first = removal.rows if removal else built.codes.rows

    def read(rows: Ids) -> Vectors:
        assert originals
        is_new, vectors = rows >= first, np.empty((len(rows), config.dim), np.float32)
        held = rows[~is_new]
        if removal and len(removal.holes):
            held = renamed(held, removal.holes, removal.movers)
        vectors[~is_new] = originals.take(held)
        vectors[is_new] = more[rows[is_new].astype(np.int64) - first]
        return vectors

    reader: Reader | None = read if originals else None
    spare = _spare_bytes(built, len(more), config)
    return (tags or Tags()).extended(first, new, reader, config, spare, workers)


def tidied(built: Built, config: IndexConfig) -> Built:
    """After a removal."""
    if not built.tags:
        return built
    return replace(built, tags=built.tags.tidied(config, _spare_bytes(built, 0, config)))


def beside(built: Built, tags: Tags) -> Built:
    """To count the memory of the time in which the index has both its former tags and these."""
    former = built.tags.segments if built.tags else ()
    return replace(built, tags=replace(tags, segments=former + tags.segments[-1:]))


def _spare_bytes(built: Built, rows: int, config: IndexConfig) -> float:
    if not config.memory_bytes:
        return np.inf
    # The allocator has kept about a block's worth of what coding the rows freed.
    return config.spare_bytes(nbytes(built) + config.working_bytes + block_bytes(rows, config.dim))
