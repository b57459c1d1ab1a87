"""A graph's recall, counted block by block."""

import numpy as np

from nearproof.data.graph import GraphData, without_self
from nearproof.data.vectors import Array
from nearproof.neighbours.judge.answers import PADDING
from nearproof.neighbours.judge.recall import columns_in, strict_recall, tie_aware_recall
from nearproof.neighbours.scoring.rule import Probe
from nearproof.spec.submission import Params


class Tally:
    """Takes every row once and in order: ids from 0, with or without the row itself."""

    def __init__(self, data: GraphData, edition: int | None = None) -> None:
        self._data, listed = data, data.listed
        self._hits = self._missing = 0
        has_2026 = edition == 2026 and listed and listed.matrix.dim > data.k
        self._hits_2026 = 0 if has_2026 else None
        self._sampled: list[Array] = []

    def add(self, rows: range, ids: Array) -> None:
        data, k, numbers = self._data, self._data.k, np.arange(rows.start, rows.stop)
        others = only_others(ids, rows)
        others = np.take_along_axis(others, counted_columns(others, k), 1)
        self._missing += int((others == PADDING).sum())
        self._sampled.append(others[sampled_in(data, rows)])
        if not data.listed:
            return
        listed = data.listed.block(rows)
        wanted = without_self(listed, numbers, k)
        hits = _shared(wanted, others)
        self._hits += hits
        if self._hits_2026 is not None:
            # That evaluator goes by position, which differs where a row has copies or is missing.
            by_position = listed[:, 1 : k + 1], ids[:, -k:]
            is_same = all(map(np.array_equal, by_position, (wanted, others)))
            self._hits_2026 += hits if is_same else _shared(*by_position)

    @property
    def sampled_ids(self) -> Array:
        return np.concatenate(self._sampled)

    def probe(self, file: str, params: Params, total_s: float) -> Probe:
        data, ids = self._data, self.sampled_ids
        rows, wanted = data.base.rows, data.base.rows * data.k
        recall, interval = strict_recall(ids, data.truth.ids, data.k)
        ties = tie_aware_recall(ids, data) - recall
        if data.listed:
            recall = self._hits / wanted
        return Probe(
            file=file,
            params=params,
            recall=recall,
            recall_tie_aware=min(1, recall + ties),
            recall_interval=(recall, recall) if data.listed or len(ids) == rows else interval,
            querytime=total_s,
            latency_ms=1000 * total_s / rows,
            missing=self._missing,
            recall_2026=None if self._hits_2026 is None else self._hits_2026 / wanted,
        )


def only_others(ids: Array, rows: range) -> Array:
    """With padding in place of each row's own id, which some entries pad with."""
    return np.where(ids == np.array(rows)[:, None], PADDING, ids)


def counted_columns(others: Array, k: int) -> Array:
    """For each row, the columns of its first k ids, and of padding only where it has too few."""
    return np.argsort(others == PADDING, axis=1, kind="stable")[:, :k]


def sampled_in(data: GraphData, rows: range) -> Array:
    """The places in a block of the sample's rows."""
    first, last = np.searchsorted(data.sample, (rows.start, rows.stop))
    return data.sample[first:last] - rows.start


def _shared(wanted: Array, ids: Array) -> int:
    return int(((columns_in(wanted, ids) >= 0) & (wanted >= 0)).sum())
