"""One call from a user's words to everything that a run needs to know about its data."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from nearproof.data import truth as truths
from nearproof.data.cache import cache_name, stamp
from nearproof.data.catalog import CATALOG
from nearproof.data.exact import resumable_neighbours
from nearproof.data.formats import Location, open_matrix
from nearproof.data.locate import EXACT, Found, locate
from nearproof.data.prepare import content_hash, looks_unit, prepare_base, read_queries
from nearproof.data.truth import Truth, UnfitTruth, cached_truth, read_truth, verify_truth
from nearproof.data.vectors import Array, Metric, VectorFile
from nearproof.data.watch import Watch
from nearproof.errors import InputError
from nearproof.progress import Progress, silent
from nearproof.spec.task import MAX_K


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


def load_dataset(
    dataset: str,
    queries: str | None = None,
    truth: str | None = None,
    *,
    metric: Metric,
    k: int,
    progress: Progress = silent,
    exact: Callable[..., tuple[Array, Array]] = resumable_neighbours,
    admit: Callable[[Found], None] = lambda _: None,
) -> Dataset:
    """`dataset` is a name, a TEXMEX folder, PATH or PATH:KEY. The others are PATH or PATH:KEY.

    `truth` may also be "exact", to compute it even where the dataset comes with one.
    `exact` computes it, and is called as `exact_neighbours` is.
    `admit` may refuse the data by raising, when only its headers have been read.
    Raises `MachineError` if one of the files changes meanwhile.
    """
    if not 1 <= k <= MAX_K:
        raise InputError(f"k is {k:,}, expected 1 to {MAX_K:,}.")
    found = locate(dataset, queries, truth, progress)
    if found.base.rows < k:
        raise InputError(f"{found.base.location} has {found.base.rows} vectors, and k is {k}.")
    admit(found)

    with ExitStack() as stack:
        for watch in (found.base.unchanged(), found.queries.unchanged()):
            stack.enter_context(watch)
        if found.truth:
            stack.enter_context(Watch.start(found.truth.path))

        notes, normalise = [], False
        if metric == "ip" and not looks_unit(found.base):
            normalise = found.declared_distance == "angular"
            notes.append(
                "The file declares the angular distance, so its vectors were scaled to unit length."
                if normalise
                else "The vectors are not of unit length. "
                "They are ranked by their plain dot product."
            )
        query_rows = read_queries(found.queries, normalise=normalise)
        base, base_hash = prepare_base(found.base, normalise=normalise, progress=progress)
        hashes = {"base": base_hash, "queries": content_hash([query_rows])}
        is_copy = base.path != found.base.location.path
        vectors_watch = Watch.start(base.path) if is_copy else found.base.unchanged()

        def verified(location: Location) -> Truth:
            watch = Watch.start(location.path)

            def verify() -> Truth:
                with vectors_watch, watch:
                    return verify_truth(read_truth(location, k), base, query_rows, metric, progress)

            return cached_truth(
                cache_name(hashes, metric, k, stamp(location.path), location.key), verify
            )

        def compute() -> Truth:
            width = min(k + truths.SPARE_COLUMNS, base.rows)
            with vectors_watch:
                return Truth(*exact(base, query_rows, width, metric, progress=progress))

        computed = partial(cached_truth, cache_name(hashes, metric, k), compute)
        try:
            answers = verified(found.truth) if found.truth else computed()
        except UnfitTruth as unfit:
            if truth or not _was_made_for_another_task(found, metric, k):
                raise InputError(
                    f"{unfit} To compute the right one, pass --truth {EXACT}."
                ) from None
            notes.append(
                "The dataset's own ground truth is for another metric or k, and was not used."
            )
            answers = computed()

    return Dataset(
        label=found.label,
        size=found.size,
        is_demo=found.name is not None and CATALOG[found.name].is_demo,
        metric=metric,
        k=k,
        base=base,
        queries=query_rows,
        truth=answers,
        hashes={**hashes, "truth": content_hash([answers.ids[:, :k]])},
        notes=tuple(notes),
        source=Source(
            found.name or str(Location.parse(dataset)),
            queries and str(found.queries.location),
            truth and str(found.truth or EXACT),
        ),
    )


def _was_made_for_another_task(found: Found, metric: Metric, k: int) -> bool:
    assert found.truth is not None
    declared = found.declared_distance
    other_metric = declared is not None and (declared == "euclidean") != (metric == "l2")
    return other_metric or open_matrix(found.truth, truths.TRUTH_KEYS).dim < k
