"""A graph task's vectors, and the truth for a secret sample of their rows or for all of them."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nearproof.data import Dataset, Source, Truth
from nearproof.data.cache import cache_name, remembered
from nearproof.data.catalog import Needs, graph_name
from nearproof.data.dataset import Question, metric_notes
from nearproof.data.exact import resumable_neighbours
from nearproof.data.formats import Location, Matrix, matrix_keys, open_matrix
from nearproof.data.locate import EXACT, Found, Origin, find_origin, open_base, size_of
from nearproof.data.metrics import TaskMetric, declared_distance, needs_scaling, searched_as
from nearproof.data.prepare import prepare_base, require_density
from nearproof.data.rounding import Rounding
from nearproof.data.truth import SPARE_COLUMNS, TruthFile, UnfitTruth, without_padding
from nearproof.data.vectors import Array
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
    # It is drawn once for a machine's cache, which no stage sees, so its truth can be kept.
    secret = remembered("samples", cache_name(base_hash), secrets.token_hex)
    count, is_cosine = min(SAMPLE_ROWS, base.rows), scaled or metric == "cosine"
    rows = np.sort(np.random.default_rng(int(secret, 16)).choice(base.rows, count, False))
    asked = base.take(rows).astype(np.float32), searched_as(metric), k + 1
    rounding = Rounding(base, *asked, matrix, matrix, is_cosine, progress, rows)
    name = base_hash, secret, count, rounding.metric, k, rounding.sources
    question, listed = Question(rounding, Watch.start(base.path), (name,)), None
    try:
        if listed_at:
            answers, listed = _verified(question, listed_at, rows, k)
        else:
            answers = question.computed(exact)
    except UnfitTruth as unfit:
        raise InputError(f"{unfit} To judge a sample of rows, pass --truth {EXACT}.") from None
    rounding.require_digits(answers)
    if not listed and count < base.rows:
        notes.append(f"Recall is estimated from {count:,} rows that were drawn in secret.")
    hashes = {"base": base_hash}  # the rest follows from it, and the sample differs by machine
    source = Source(dataset, None, truth)
    data = question.answered(found, source, k, _of_others(answers, rows), hashes, notes)
    return GraphData(**vars(data), sample=rows, listed=listed)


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


def _verified(
    question: Question, location: Location, sample: Array, k: int
) -> tuple[Truth, ListedGraph]:
    matrix, rows = open_matrix(location, _GRAPH_KEYS, ids=True), question.vectors.base.rows
    if matrix.dtype.kind == "f":
        raise InputError(f"{matrix.location} holds {matrix.dtype}, expected integer ids.")
    if matrix.rows != rows:
        raise UnfitTruth(f"{matrix.location} has {matrix.rows:,} rows for {rows:,} vectors.")

    def require_k(others: int) -> None:
        if others < k:
            raise UnfitTruth(f"{matrix.location} lists {others} other rows each, and k is {k}.")

    def read_sample() -> TruthFile:
        parts = []
        for block in row_blocks(rows, matrix.dim):
            wanted = sample[(sample >= block.start) & (sample < block.stop)]
            parts.append(matrix.block(block.start, block.stop)[wanted - block.start])
        ids = without_padding(np.concatenate(parts), min(k + 1 + SPARE_COLUMNS, rows), rows)
        require_k(ids.shape[1])
        return TruthFile(matrix.location, ids, None)

    truth = question.verified(matrix.location, read_sample)
    require_k(_of_others(truth, sample).ids.shape[1])
    stored = matrix.block(sample[0], sample[0] + 1)[0, 0]
    return truth, ListedGraph(matrix, int(stored) - int(truth.ids[0, 0]))
