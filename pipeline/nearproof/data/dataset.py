"""One call from a user's words to everything that a run needs to know about its data."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from nearproof.data import folders
from nearproof.data import truth as truths
from nearproof.data.cache import cache_name, stamp
from nearproof.data.catalog import CATALOG, Needs
from nearproof.data.exact import resumable_neighbours
from nearproof.data.formats import Location, open_matrix
from nearproof.data.locate import EXACT, Found, locate
from nearproof.data.metrics import (
    NAMES,
    TaskMetric,
    lacking,
    metric_named,
    needs_scaling,
    searched_as,
)
from nearproof.data.official import SAMPLE_ROWS
from nearproof.data.prepare import (
    content_hash,
    looks_unit,
    prepare_base,
    prepare_samples,
    read_queries,
    require_density,
)
from nearproof.data.rounding import Rounding
from nearproof.data.sparse_prepare import sparse_hash
from nearproof.data.truth import (
    Truth,
    TruthFile,
    UnfitTruth,
    cached_truth,
    read_truth,
    verify_truth,
)
from nearproof.data.vectors import Array, Metric, VectorFile
from nearproof.data.watch import Watch
from nearproof.errors import InputError
from nearproof.progress import Progress, silent
from nearproof.spec.task import MAX_K

_PLAIN_DOT_NOTE = "The vectors are not of unit length. They are ranked by their plain dot product."
EXACT_HINT = f"To compute the right one, pass --truth {EXACT}."
_COSINE_HINT = "To rank by cosine, use a task that has `metric: cosine`."


@dataclass(frozen=True)
class Source:
    """The arguments of `load_dataset` that give the same data again, from any folder."""

    dataset: str
    queries: str | None
    truth: str | None


@dataclass(frozen=True)
class Dataset:
    """`base` is safe to show to a submission: its file holds neither queries nor truth."""

    label: str
    size: str
    is_demo: bool
    metric: Metric
    k: int
    base: VectorFile
    queries: Array
    truth: Truth
    hashes: Mapping[str, str]
    notes: tuple[str, ...]
    source: Source
    beside_rows: Mapping[str, VectorFile] = field(default_factory=dict, kw_only=True)
    """What `add` gets after the vectors, such as "tags": files with a row for each, as safe."""
    beside_queries: tuple[Array, ...] = field(default=(), kw_only=True)
    """What `search` gets after k: matrices with a row for each query."""
    samples: VectorFile | None = field(default=None, kw_only=True)
    """Queries that an entry may train on. None of them is judged."""
    files: tuple[Path, ...] = field(default=(), kw_only=True)
    """All the files that it was read from."""

    def batch(self, numbers: Array | slice | None = None) -> tuple[Array, ...]:
        """The queries and what goes with them, or those of some numbers."""
        whole = self.queries, *self.beside_queries
        return whole if numbers is None else tuple(part[numbers] for part in whole)

    @property
    def queries_hash(self) -> str:
        """A graph's queries are its rows."""
        return self.hashes.get("queries", self.hashes["base"])

    @property
    def query_count(self) -> int:
        return len(self.queries)


def load_dataset(
    dataset: str,
    queries: str | None = None,
    truth: str | None = None,
    *,
    metric: TaskMetric,
    k: int,
    progress: Progress = silent,
    exact: Callable[..., tuple[Array, Array]] = resumable_neighbours,
    admit: Callable[[Found], None] = lambda _: None,
    sparse: bool | None = None,
    samples: bool = False,
) -> Dataset:
    """`dataset` is a name, a folder, PATH or PATH:KEY. The others are PATH or PATH:KEY.

    With the metric "cosine", the result has unit vectors and queries, and the metric "ip".
    `truth` may also be "exact", to compute it even where the dataset comes with one.
    `exact` computes it, and is called as `exact_neighbours` is.
    `admit` may refuse the data by raising, when only its headers have been read.
    `sparse` refuses the other kind of matrix. With sparse rows, `queries` are `SparseRows`.
    `samples` also looks for sample queries.
    Raises `MachineError` if one of the files changes meanwhile.
    """
    require_rules(metric, k)
    found = locate(dataset, queries, truth, progress, Needs(samples=samples))
    with asking(found, metric, k, progress, admit, sparse) as (question, hashes, notes):
        try:
            answers = question.verified(found.truth) if found.truth else question.computed(exact)
        except UnfitTruth as unfit:
            if truth or not _was_made_for_another_task(found, metric, k):
                hint = f" {_COSINE_HINT}" if _may_be_cosine(found, metric) else ""
                raise InputError(f"{unfit}{hint} {EXACT_HINT}") from None
            notes.append(
                "The dataset's own ground truth is for another metric or k, and was not used."
            )
            answers = question.computed(exact)
        question.vectors.require_digits(answers)

    hashes = hashes | {"truth": content_hash([answers.ids[:, :k]])}
    data = question.answered(found, Source(dataset, queries, truth), k, answers, hashes, notes)
    return _with_samples(data, found, question.vectors.is_cosine, progress) if samples else data


def require_rules(metric: TaskMetric, k: int) -> None:
    if not 1 <= k <= MAX_K:
        raise InputError(f"k is {k:,}, expected 1 to {MAX_K:,}.")
    if metric not in NAMES:
        raise InputError(f"The metric is {metric!r}, expected one of {', '.join(NAMES)}.")


@contextmanager
def asking(
    found: Found,
    metric: TaskMetric,
    k: int,
    progress: Progress,
    admit: Callable[[Found], None],
    sparse: bool | None,
) -> Iterator[tuple["Question", dict[str, str], list[str]]]:
    """Prepares the rows and queries, and watches their files. Also yields hashes and notes."""
    for matrix in (found.base, found.queries):
        require_density(matrix, bool(found.base.nonzeros) if sparse is None else sparse, metric)
    if found.base.rows < k:
        raise InputError(f"{found.base.location} has {found.base.rows} vectors, and k is {k}.")
    admit(found)

    with ExitStack() as stack:
        stack.enter_context(found.base.unchanged())
        stack.enter_context(found.queries.unchanged())
        if found.truth:
            stack.enter_context(Watch.start(found.truth.path))

        scaled = needs_scaling(found.base, metric, found.declared_distance, progress)
        notes = [*found.base.notes, *found.queries.notes, *metric_notes(found, metric, scaled)]
        is_cosine = scaled or metric == "cosine"
        query_rows = read_queries(found.queries, normalise=is_cosine)
        base, base_hash = prepare_base(found.base, normalise=scaled, progress=progress)
        hash_of = sparse_hash if found.base.nonzeros else content_hash
        hashes = {"base": base_hash, "queries": hash_of([query_rows])}
        is_copy = base.path != found.base.location.path
        watch = Watch.start(base.path) if is_copy else found.base.unchanged()
        given = found.base, found.queries
        rounding = Rounding(base, query_rows, searched_as(metric), k, *given, is_cosine, progress)
        name = dict(hashes), rounding.metric, k, rounding.sources
        yield Question(rounding, watch, name), hashes, notes


def _with_samples(data: Dataset, found: Found, is_cosine: bool, progress: Progress) -> Dataset:
    if not (files := folders.samples_in(found.base.location.path.parent)):
        return data
    matrix = open_matrix(Location(files[0]))
    require_density(matrix, False, data.metric)
    if matrix.dim != data.base.dim:
        raise InputError(
            f"The sample queries in {files[0]} have {matrix.dim:,} dimensions, and the vectors in "
            f"{found.base.location} have {data.base.dim:,}."
        )
    first = replace(matrix, rows=min(matrix.rows, SAMPLE_ROWS))
    first = replace(first, block=lambda start, stop: matrix.block(start, min(stop, first.rows)))
    prepared = prepare_samples(first, data.queries, normalise=is_cosine, progress=progress)
    notes, kept = data.notes, prepared[0].rows if prepared else 0
    if kept < first.rows:
        notes += (f"{first.rows - kept:,} sample queries were left out, as they are judged ones.",)
    data = replace(data, notes=notes, files=(*data.files, files[0]))
    if not prepared:
        return data
    return replace(data, samples=prepared[0], hashes={**data.hashes, "samples": prepared[1]})


@dataclass(frozen=True)
class Question:
    """All that ground truth depends on. `watch` keeps that of changed vectors out of the cache."""

    vectors: Rounding
    watch: Watch
    name: tuple[object, ...]
    """Tells its truth from any other in the cache."""

    def verified(self, location: Location, read: Callable[[], TruthFile] | None = None) -> Truth:
        watch, of = Watch.start(location.path), self.vectors

        def verify() -> Truth:
            with self.watch, watch:
                claim = read() if read else read_truth(location, of.k, of.base.rows)
                of.check_sample()
                question = of.base, of.queries, of.metric, of.progress
                return verify_truth(claim, *question, of.query_rows, of.errors)

        name = cache_name(*self.name, stamp(location.path), location.key, "with ties")
        return cached_truth(name, verify)

    def computed(self, exact: Callable[..., tuple[Array, Array]]) -> Truth:
        of = self.vectors
        width = min(of.k + truths.SPARE_COLUMNS, of.base.rows)

        def compute() -> Truth:
            with self.watch:
                found = exact(of.base, of.queries, width, of.metric, progress=of.progress)
                return of.mended(Truth(*found))

        return cached_truth(cache_name(*self.name), compute)

    def answered(
        self,
        found: Found,
        given: Source,
        k: int,
        truth: Truth,
        hashes: Mapping[str, str],
        notes: Iterable[str],
    ) -> Dataset:
        places = found.base.location, found.queries.location, found.truth
        return Dataset(
            label=found.label,
            size=found.size,
            is_demo=found.name is not None and CATALOG[found.name].is_demo,
            metric=self.vectors.metric,
            k=k,
            base=self.vectors.base,
            queries=self.vectors.queries,
            truth=truth,
            hashes=hashes,
            notes=tuple(notes),
            source=Source(
                found.name or str(Location.parse(given.dataset)),
                given.queries and str(found.queries.location),
                given.truth and str(found.truth or EXACT),
            ),
            files=tuple(place.path for place in places if place),
        )


def metric_notes(found: Found, metric: TaskMetric, scaled: bool) -> Iterator[str]:
    if scaled:
        who = "The task ranks" if metric == "cosine" else "The file declares that it is ranked"
        yield f"{who} by cosine, so the vectors were scaled to unit length."
    elif metric == "ip" and not found.base.nonzeros and not looks_unit(found.base):
        hint = f" {_COSINE_HINT}" if _may_be_cosine(found, metric) else ""
        yield f"{_PLAIN_DOT_NOTE}{hint}"
    if (word := found.declared_distance) and not metric_named(word):
        yield f"{lacking(word)} Its vectors are ranked by {NAMES[metric]}."


def _may_be_cosine(found: Found, metric: TaskMetric) -> bool:
    is_open = metric == "ip" and not found.declared_distance and not found.base.nonzeros
    return is_open and not looks_unit(found.base)


def _was_made_for_another_task(found: Found, metric: TaskMetric, k: int) -> bool:
    assert found.truth is not None
    declared = metric_named(found.declared_distance)
    # A dot-product task ranks a file that declares cosine by cosine.
    is_its_metric = declared == metric or (declared, metric) == ("cosine", "ip")
    if found.declared_distance and not is_its_metric:
        return True
    return open_matrix(found.truth, truths.TRUTH_KEYS, ids=True).dim < k
