"""A graph task's vectors, and the truth for a secret sample of their rows or for all of them."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nearproof.data import Dataset, Source, Truth, VectorFile
from nearproof.data.cache import cache_name, remembered, stamp
from nearproof.data.catalog import CATALOG, Needs, graph_name
from nearproof.data.dataset import metric_notes
from nearproof.data.exact import resumable_neighbours
from nearproof.data.formats import Location, Matrix, matrix_keys, open_matrix
from nearproof.data.locate import EXACT, Found, Origin, find_origin, open_base, size_of
from nearproof.data.metrics import TaskMetric, declared_distance, needs_scaling, searched_as
from nearproof.data.prepare import prepare_base, require_density
from nearproof.data.rounding import Rounding
from nearproof.data.truth import (
    SPARE_COLUMNS,
    TruthFile,
    UnfitTruth,
    cached_truth,
    verify_truth,
    without_padding,
)
from nearproof.data.vectors import Array, Metric
from nearproof.data.watch import Watch
from nearproof.errors import InputError
from nearproof.progress import Progress

SAMPLE_ROWS = 5_000
"""Enough to know recall to about 0.005."""
_BLOCK_IDS = 1 << 20
_GRAPH_KEYS = ("allknn/knns", "knns")


@dataclass(frozen=True)
class ListedGraph:
    """The true graph in a file, which may be too large to hold."""

    matrix: Matrix
    first: int
    """The id of the first row."""

    def block(self, rows: range) -> Array:
        """Ids from 0, as listed: with the row itself, if the file has it."""
        return self.matrix.block(rows.start, rows.stop).astype(np.int64) - self.first


@dataclass(frozen=True)
class GraphData(Dataset):
    """`queries` are the vectors of the rows `sample`, and `truth` leaves each of them out.

    No stage may learn which rows those are.
    """

    sample: Array
    listed: ListedGraph | None

    @property
    def query_count(self) -> int:
        return self.base.rows


def row_blocks(rows: int, k: int) -> Iterator[range]:
    """The pieces in which a graph is handed over, judged and written."""
    step = max(1, _BLOCK_IDS // (k + 1))
    return (range(start, min(start + step, rows)) for start in range(0, rows, step))


def others_first(ids: Array, rows: Array) -> Array:
    """For each row of `ids`, its columns in order, but with the row itself last."""
    return np.argsort(ids == rows[:, None], axis=1, kind="stable")


def without_self(ids: Array, rows: Array, k: int) -> Array:
    """The first k ids that are not the row itself, padded with -1 where there are too few."""
    kept = np.take_along_axis(ids, others_first(ids, rows)[:, :k], 1)
    return np.where(kept == rows[:, None], -1, kept)


def load_graph(
    dataset: str,
    truth: str | None,
    metric: TaskMetric,
    k: int,
    progress: Progress,
    exact: Callable[..., tuple[Array, Array]] = resumable_neighbours,
    admit: Callable[[Found], None] = lambda _: None,
) -> GraphData:
    """The arguments are those of `load_dataset`."""
    given = Location.parse(truth) if truth and truth != EXACT else None
    origin = find_origin(dataset, Needs(queries=False, truth=False, graph=not truth), progress)
    matrix, declared = open_base(origin.base), declared_distance(origin.base.path)
    require_density(matrix, False, metric)
    if matrix.rows <= k:
        raise InputError(f"{matrix.location} has {matrix.rows} vectors, too few for k = {k}.")
    listed_at = given if truth else _find_graph(origin)
    found = Found(origin.name, origin.label, size_of(matrix), matrix, matrix, listed_at, declared)
    admit(found)

    with matrix.unchanged():
        scaled = needs_scaling(matrix, metric, declared, progress)
        notes = [*matrix.notes, *metric_notes(found, metric, scaled)]
        base, base_hash = prepare_base(matrix, normalise=scaled, progress=progress)
    is_cosine = scaled or metric == "cosine"
    sample = _Sample(base, base_hash, searched_as(metric), k, matrix, is_cosine, progress)
    try:
        answers, listed = (
            sample.verified(listed_at) if listed_at else (sample.computed(exact), None)
        )
    except UnfitTruth as unfit:
        raise InputError(f"{unfit} To judge a sample of rows, pass --truth {EXACT}.") from None
    sample.rounding.require_digits(answers)
    if not listed and len(sample.rows) < base.rows:
        notes.append(
            f"Recall is estimated from {len(sample.rows):,} rows that were drawn in secret."
        )
    return GraphData(
        label=origin.label,
        size=found.size,
        is_demo=origin.name is not None and CATALOG[origin.name].is_demo,
        metric=sample.metric,
        k=k,
        base=base,
        queries=sample.vectors,
        truth=_of_others(answers, sample.rows),
        hashes={"base": base_hash},  # the rest follows from it, and the sample differs by machine
        notes=tuple(notes),
        source=Source(
            origin.name or str(Location.parse(dataset)), None, truth and str(given or EXACT)
        ),
        sample=sample.rows,
        listed=listed,
    )


def _find_graph(origin: Origin) -> Location | None:
    if origin.truth and not origin.queries:
        return origin.truth
    path = origin.base.path
    if _GRAPH_KEYS[0] in matrix_keys(path):
        return Location(path, _GRAPH_KEYS[0])
    beside = path.with_name(graph_name(path.name))
    return Location(beside) if beside.is_file() else None


def _of_others(truth: Truth, rows: Array) -> Truth:
    width = truth.ids.shape[1] - int((truth.ids == rows[:, None]).any())
    order = others_first(truth.ids, rows)[:, :width]
    return Truth(*(np.take_along_axis(each, order, 1) for each in (truth.ids, truth.distances)))


class _Sample:
    """It is drawn once for a machine's cache, which no stage sees, so its truth can be kept."""

    def __init__(
        self,
        base: VectorFile,
        base_hash: str,
        metric: Metric,
        k: int,
        given: Matrix,
        is_cosine: bool,
        progress: Progress,
    ) -> None:
        self._base, self.metric, self._k, self._progress = base, metric, k, progress
        self._watch = Watch.start(base.path)
        secret = remembered("samples", cache_name(base_hash), secrets.token_hex)
        count = min(SAMPLE_ROWS, base.rows)
        self.rows = np.sort(np.random.default_rng(int(secret, 16)).choice(base.rows, count, False))
        self.vectors = base.take(self.rows).astype(np.float32)
        self.rounding = Rounding(
            base, self.vectors, metric, k + 1, given, given, is_cosine, progress, self.rows
        )
        self._name = base_hash, secret, count, metric, k, self.rounding.sources
        self._width = min(k + 1 + SPARE_COLUMNS, base.rows)

    def computed(self, exact: Callable[..., tuple[Array, Array]]) -> Truth:
        def compute() -> Truth:
            with self._watch:
                question = self._base, self.vectors, self._width, self.metric
                return self.rounding.mended(Truth(*exact(*question, progress=self._progress)))

        return cached_truth(cache_name(self._name), compute)

    def verified(self, location: Location) -> tuple[Truth, ListedGraph]:
        matrix, rows = open_matrix(location, _GRAPH_KEYS, ids=True), self._base.rows
        if matrix.dtype.kind == "f":
            raise InputError(f"{matrix.location} holds {matrix.dtype}, expected integer ids.")
        if matrix.rows != rows:
            raise UnfitTruth(f"{matrix.location} has {matrix.rows:,} rows for {rows:,} vectors.")

        def require_k(others: int) -> None:
            if others < self._k:
                raise UnfitTruth(
                    f"{matrix.location} lists {others} other rows each, and k is {self._k}."
                )

        def verify() -> Truth:
            with self._watch:
                ids = without_padding(self._listed_for_sample(matrix), self._width, rows)
                require_k(ids.shape[1])
                self.rounding.check_sample()
                claim = TruthFile(matrix.location, ids, None)
                question = self._base, self.vectors, self.metric, self._progress
                return verify_truth(claim, *question, self.rows, self.rounding.errors)

        truth = cached_truth(
            cache_name(self._name, stamp(location.path), matrix.location.key), verify
        )
        require_k(_of_others(truth, self.rows).ids.shape[1])
        stored = matrix.block(self.rows[0], self.rows[0] + 1)[0, 0]
        return truth, ListedGraph(matrix, int(stored) - int(truth.ids[0, 0]))

    def _listed_for_sample(self, matrix: Matrix) -> Array:
        parts = []
        for block in row_blocks(matrix.rows, matrix.dim):
            wanted = self.rows[(self.rows >= block.start) & (self.rows < block.stop)]
            parts.append(matrix.block(block.start, block.stop)[wanted - block.start])
        return np.concatenate(parts)
