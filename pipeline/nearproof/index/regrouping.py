"""Keeps the groups of equal rows right as rows come and go. The lowest id leads each group."""

from dataclasses import replace
from typing import cast

import numpy as np

from nearproof.index.arrays import Ids, Vectors
from nearproof.index.codes import Codes
from nearproof.index.copies import Copies, find_copies
from nearproof.index.ids import RowIds, renamed
from nearproof.index.lists import NOWHERE
from nearproof.index.workers import Workers

_SAMPLE_FOR_COPIES = 1024


def members_of(copies: Copies) -> tuple[Ids, Ids]:
    """All the rows that are in a group, and the first row of each one's group."""
    firsts = np.repeat(copies.firsts, np.diff(copies.starts))
    return np.concatenate([copies.firsts, copies.ids]), np.concatenate([copies.firsts, firsts])


def by_id(rows: Ids, labels: Ids, ids: RowIds) -> tuple[Ids, Ids]:
    """The rows and their groups' labels, by label and within a group by id."""
    order = np.lexsort((ids.of(rows), labels))
    return rows[order], labels[order]


def successions(rows: Ids, labels: Ids) -> tuple[Ids, Ids]:
    """For groups in the order of `by_id`: the labels that do not lead, and the rows that do."""
    leaders = np.unique(labels, return_index=True)[1]
    leaders = leaders[rows[leaders] != labels[leaders]]
    return labels[leaders], rows[leaders]


def grouped(rows: Ids, labels: Ids) -> Copies:
    """From groups in the order of `by_id`. A group of one row is none."""
    _, leaders, sizes = np.unique(labels, return_index=True, return_counts=True)
    firsts = np.delete(np.repeat(rows[leaders], sizes), leaders)
    distinct, counts = np.unique(firsts, return_counts=True)
    others = np.delete(rows, leaders)[np.argsort(firsts, kind="stable")]
    return Copies(distinct, np.append(0, np.cumsum(counts)), others)


def folding(
    codes: Codes, members: Ids, vectors: Vectors, ids: RowIds, workers: Workers
) -> tuple[Codes, Ids]:
    """Groups the equal rows among the members, since no split would part them.

    Returns for each member the row that is coded in its place, or NOWHERE.
    """
    if not len(members):
        return codes, members
    some = members[:: 1 + len(members) // _SAMPLE_FOR_COPIES]
    picked = cast(Vectors, _Picked(vectors, members))
    found = find_copies(picked, vectors[some].astype(np.float32), workers)
    if not len(found.ids):
        return codes, members
    equal, firsts = (members[places] for places in members_of(found))
    order = np.argsort(equal)
    merging = equal[order], firsts[order]
    rows, labels = members_of(codes.equal_rows)
    rows, places = np.unique(np.concatenate([rows, equal]), return_index=True)
    labels = renamed(np.concatenate([labels, firsts])[places], *merging)
    rows, labels = by_id(rows, labels, ids)
    names, leaders = np.unique(labels, return_index=True)

    def leading(some: Ids) -> Ids:
        return renamed(renamed(some, *merging), names, rows[leaders])

    distinct = np.where(renamed(members, *merging) == members, leading(members), np.uint32(NOWHERE))
    codes = codes.with_exact_rows(leading(codes.exact_rows))
    return replace(codes, equal_rows=grouped(rows, labels)), distinct


class _Picked:
    """Some rows of an array, which are copied only as they are read."""

    def __init__(self, vectors: Vectors, rows: Ids) -> None:
        self._vectors, self._rows = vectors, rows
        self.shape, self.dtype = (len(rows), vectors.shape[1]), vectors.dtype

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, which: slice | Ids) -> Vectors:
        return self._vectors[self._rows[which]]
