"""A dataset whose queries ask only for the rows that carry all of their tags."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from nearproof.data.cache import cache_name, stamp
from nearproof.data.catalog import Needs
from nearproof.data.checkpoint import Checkpoint
from nearproof.data.dataset import EXACT_HINT, Dataset, Source, asking, require_rules
from nearproof.data.exact import MEMORY_BYTES, improve, rows_at_once
from nearproof.data.formats import Location
from nearproof.data.locate import Found, locate
from nearproof.data.metrics import TaskMetric
from nearproof.data.prepare import content_hash
from nearproof.data.sparse import SparseFile, SparseRows
from nearproof.data.sparse_prepare import sparse_hash
from nearproof.data.tags import lacks_tags, open_tags, prepare_tags, read_query_tags
from nearproof.data.truth import (
    SPARE_COLUMNS,
    Truth,
    UnfitTruth,
    cached_truth,
    past_ties,
    read_padded,
    require_alike,
)
from nearproof.data.vectors import Array, Metric, VectorFile, distances_to, spread
from nearproof.errors import InputError
from nearproof.progress import Progress, silent

_QUERIES_CHECKED = 256
_BYTES_PER_TAG = 24  # In a block, as read and as inverted lists.


def load_filtered(
    dataset: str,
    queries: str | None = None,
    truth: str | None = None,
    *,
    metric: TaskMetric,
    k: int,
    progress: Progress = silent,
    admit: Callable[[Found], None] = lambda _: None,
) -> Dataset:
    """As `load_dataset`. Each file of tags lies beside that of its vectors."""
    require_rules(metric, k)
    found = locate(dataset, queries, truth, progress, Needs(tags=True))
    of_rows, of_queries = open_tags(found.base, progress), open_tags(found.queries, progress)
    asked = read_query_tags(of_queries, of_rows)
    with asking(found, metric, k, progress, admit, False) as (question, hashes, notes):
        tags, hashes["tags"] = prepare_tags(of_rows, progress)
        hashes["query_tags"] = sparse_hash([asked])
        of, name = question.vectors, cache_name(hashes, question.vectors.metric, k)
        search = FilteredSearch(of.base, tags, of.queries, asked, of.metric, progress)

        def answer() -> Truth:
            with question.watch:
                if found.truth:
                    return search.verified(found.truth, k)
                return past_ties(search.nearest, len(asked), k, SPARE_COLUMNS, of.metric)

        if found.truth:
            name = cache_name(name, stamp(found.truth.path), found.truth.key)
        try:
            answers = cached_truth(name, answer)
        except UnfitTruth as unfit:
            raise InputError(f"{unfit} {EXACT_HINT}") from None
        of.require_digits(answers)

    if short := int((answers.ids[:, k - 1] < 0).sum()):
        notes.append(f"Fewer than {k} rows match the tags of {short:,} of the queries.")
    hashes["truth"] = content_hash([answers.ids[:, :k]])
    data = question.answered(found, Source(dataset, queries, truth), k, answers, hashes, notes)
    files = *data.files, of_rows.location.path, of_queries.location.path
    return replace(data, beside_rows={"tags": tags}, beside_queries=(asked,), files=files)


@dataclass(frozen=True)
class FilteredSearch:
    """Exact. Queries with the same tags go together, so their rows are gathered only once."""

    base: VectorFile
    tags: SparseFile
    queries: Array
    query_tags: SparseRows
    metric: Metric
    progress: Progress = silent
    memory_bytes: int = MEMORY_BYTES
    """For the rows that are held at once, and as much again for searching them."""

    def nearest(self, numbers: Array, width: int) -> Truth:
        """Of the queries `numbers`, in one pass that carries on after an interrupt."""
        base, queries, asked = self.base, self.queries[numbers], self.query_tags[numbers]
        groups, filters = _by_filter(asked), (stamp(self.tags.path), sparse_hash([asked]))
        checkpoint = Checkpoint(base, queries, width, self.metric, filters)
        done, ids, distances = checkpoint.resume()
        row_bytes = base.stride_bytes + _BYTES_PER_TAG * self.tags.values_per_row
        held, step = max(1, self.memory_bytes // row_bytes), rows_at_once(base, self.memory_bytes)
        for start in range(done, base.rows, held):
            block = base.block(start, start + held)
            matches = _matches(self.tags.block(start, start + held), list(groups))
            for count, (wanted, rows) in enumerate(matches):
                group = groups[wanted]
                lists = ids[group], distances[group]
                for first in range(0, len(rows), step):
                    some = rows[first : first + step]
                    improve(*lists, queries[group], block[some], start + some, self.metric)
                ids[group], distances[group] = lists
                reached = start + len(block) * (count + 1) // len(groups)
                self.progress("Computing ground truth", reached, base.rows)
            checkpoint.reached(start + len(block), ids, distances)
            del block, matches  # before the next are read
        checkpoint.discard()
        return Truth(ids, distances)

    def verified(self, location: Location, k: int) -> Truth:
        """Every id must have its query's tags, and a sample of the queries is searched."""
        claim, rows = read_padded(location, len(self.queries), k), self.base.rows
        if (most := claim.ids.max()) >= rows:
            raise UnfitTruth(f"{location} lists the id {most:,}, and there are {rows:,} vectors.")
        if len(wrong := np.argwhere(lacks_tags(self.tags, self.query_tags, claim.ids))):
            raise UnfitTruth(
                f"{location} is not the ground truth under these tags: it lists row "
                f"{claim.ids[tuple(wrong[0])]:,} for query {wrong[0, 0]:,}, whose tags it lacks."
            )
        distances = distances_to(self.base, self.queries, claim.ids, self.metric, self.progress)
        sample = spread(len(self.queries), _QUERIES_CHECKED)
        exact, few = self.nearest(sample, k), self.queries[sample]
        require_alike(location, sample, distances[sample, :k], exact, self.base, few, self.metric)
        return Truth(claim.ids, distances, claim.ties)


def count_matches(tags: SparseRows, asked: SparseRows) -> Array:
    """For each query, how many of these rows have all of its tags."""
    groups, counts = _by_filter(asked), np.zeros(len(asked), int)
    for wanted, rows in _matches(tags, list(groups)):
        counts[groups[wanted]] = len(rows)
    return counts


def _by_filter(asked: SparseRows) -> dict[tuple[int, ...], list[int]]:
    groups = defaultdict(list)
    for place, own in enumerate(np.split(asked.indices, asked.indptr[1:-1])):
        groups[tuple(own.tolist())].append(place)
    return groups


def _matches(
    tags: SparseRows, filters: list[tuple[int, ...]]
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each filter with its rows, ascending. They come in the order of their commonest tags,
    because each of those is marked once among all rows, and the rarest is looked up there."""
    lists = tags.tocsc()
    sizes = np.diff(lists.indptr)

    def having(tag: int) -> Array:
        return np.asarray(lists.indices[lists.indptr[tag] : lists.indptr[tag + 1]])

    by_size = {wanted: sorted(wanted, key=lambda tag: -sizes[tag]) for wanted in filters}
    is_marked, marked = np.zeros(len(tags), bool), None
    for wanted in sorted(filters, key=by_size.__getitem__):
        order = by_size[wanted]
        rows = having(order[-1]) if order else np.arange(len(tags))
        if len(order) > 1:
            if marked != order[0]:
                is_marked[:], marked = False, order[0]
                is_marked[having(marked)] = True
            rows = rows[is_marked[rows]]
        for tag in order[1:-1]:
            rows = np.intersect1d(rows, having(tag), assume_unique=True)
        yield wanted, rows
