"""Searches among the rows that have a query's tags, or that are allowed.

Tagged rows have codes of their own, which pipeline/native/tagged_search.h goes through. Any other
set of rows is scanned whole, unless it is so large that an ordinary search for more than k
neighbours is cheaper.
"""

import math
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from nearproof.index import _native, efforts
from nearproof.index.arrays import Ids, Longs, Vectors, narrowed
from nearproof.index.built import Built, nbytes
from nearproof.index.config import IndexConfig
from nearproof.index.ids import checked_ids
from nearproof.index.lazy import cached_property
from nearproof.index.plans import EffortCurve
from nearproof.index.runner import PlanRunner, SearchResult
from nearproof.index.subsets import CodeSubsets
from nearproof.index.tag_lists import TagLists
from nearproof.index.tags import Bits, Tags

Allowed = ArrayLike | AbstractSet[int]

_FEWEST_WITNESSES = 32
_LEAST_MISSED_SHARE = 1e-6
_WIDER = 4
_BYTES_PER_ANSWER, _BYTES_PER_VALUE = 64, 4
_CODING_IN_QUERIES = 24
"""Exact search first rounds each row, which takes as long as scanning it for so many queries."""


@dataclass(frozen=True)
class Filter:
    tags: TagLists | None = None
    """Of each query."""
    rows: Ids | None = None
    """Those that are allowed, ascending."""
    is_for_range: bool = False
    """Then k may be huge, and an estimated distance could let a row in from out of range."""

    @classmethod
    def of(cls, built: Built, tags: TagLists | None, allowed: Allowed | None) -> Self | None:
        """None if nothing is filtered. An id that the index lacks allows no row."""
        if allowed is None:
            return None if tags is None else cls(tags)
        given = np.asarray(list(allowed) if isinstance(allowed, AbstractSet) else allowed)
        if given.dtype.kind == "i" and given.ndim == 1:
            given = given[given != -1]  # the gaps in an earlier answer
        rows = np.sort(built.rows_of(checked_ids(given, "allowed ids")))
        return cls(tags, rows[np.diff(rows, prepend=-1) > 0].astype(np.uint32))

    def of_queries(self, numbers: Longs) -> Self:
        return replace(self, tags=self.tags and self.tags[numbers])


@dataclass(frozen=True)
class TaggedPlan:
    """pipeline/native/tagged_search.h explains the fields."""

    standard_errors: float
    witnesses: int
    replaced_share: float
    crowd: int
    shortlist: int

    @classmethod
    def missing(cls, share: float, k: int, haste: float = 1) -> Self:
        """To miss at most this share of the neighbours, unless `haste` is over 1."""
        share = max(share, _LEAST_MISSED_SHARE)
        errors, witnesses = -NormalDist().inv_cdf(share / 2), max(2 * k, _FEWEST_WITNESSES)
        # The less a round finds, the faster the later ones fall off, so the misses go with the
        # square of its share. Where cells tell nothing, a round replaces half of the witnesses.
        replaced = haste * math.sqrt(share) / 3
        return cls(errors, witnesses, replaced, witnesses, math.ceil(witnesses * (1 + errors)))

    def with_room(self) -> Self:
        """For a larger crowd, with witnesses enough for several such."""
        crowd = _WIDER * self.crowd
        shortlist = max(_WIDER * self.shortlist, _WIDER * crowd)
        return replace(self, witnesses=_WIDER * crowd, crowd=crowd, shortlist=shortlist)

    @classmethod
    def for_effort(cls, effort: float | None, k: int, curve: EffortCurve, recall: float) -> Self:
        """It keeps the recall that the curve has for this effort."""
        least, top = curve.points[0], curve.points[-1]
        if effort is None:
            return cls.missing((1 - recall) / 2, k)
        if effort > top.effort:
            return cls.missing((1 - top.recall) * top.effort / effort, k)
        known = np.array([(0, 0), *((point.effort, point.recall) for point in curve.points)])
        promised = float(np.interp(effort, known[:, 0], known[:, 1]))
        return cls.missing(1 - promised, k, max(least.effort / effort, 1))


class _Answers:
    """Of a batch whose parts are searched in different ways."""

    def __init__(self, queries: Vectors, k: int, is_for_range: bool) -> None:
        self.queries, self.k, self.is_for_range = queries, k, is_for_range
        self.found = _no_answers(len(queries), k)
        self.warning: str | None = None

    def take(self, numbers: Longs, part: SearchResult, warning: str | None = None) -> None:
        self.found.distances[numbers], self.found.ids[numbers] = part.distances, part.ids
        if part.work.shortest < self.found.work.shortest:
            self.found.work = part.work
        self.warning = self.warning or warning


class FilteredSearcher:
    """For one state of an index. Its queries are as a PlanRunner's, and its answers are rows."""

    def __init__(self, built: Built, runner: PlanRunner, config: IndexConfig, kernel: str) -> None:
        self._built, self._runner, self._config, self._kernel = built, runner, config, kernel

    def search(
        self, queries: Vectors, k: int, effort: float | None, only: Filter
    ) -> tuple[SearchResult, str | None]:
        """The answers, and what the user has to be warned of."""
        answers, tags, lists = _Answers(queries, k, only.is_for_range), self._built.tags, only.tags
        is_tagged = np.zeros(len(queries), np.bool_) if lists is None else lists.counts > 0
        self._among(answers, np.flatnonzero(~is_tagged), only.rows, effort)
        if not (tags and lists):
            return answers.found, answers.warning

        left, admitted = np.flatnonzero(is_tagged), tags.admitting(only.rows)
        if tags.cells and self._built.originals and effort != math.inf:
            plan = TaggedPlan.for_effort(effort, k, self._built.curve, self._config.recall)
            left = self._by_tags(answers, left, lists, tags, admitted, plan)
            effort = math.inf
        for names, numbers in lists[left].groups().items() if len(left) else ():
            rows = np.sort(_native.matching_rows(tags, admitted, np.array(names, np.uint32)))
            self._among(answers, left[numbers], rows, effort)
        return answers.found, answers.warning

    def _by_tags(
        self,
        answers: _Answers,
        left: Longs,
        lists: TagLists,
        tags: Tags,
        admitted: Bits | None,
        plan: TaggedPlan,
    ) -> Longs:
        """Returns the queries that have too many rows within the codes' error of their k-th."""
        runner, room = self._runner, self._config.working_bytes
        while len(left) and plan.shortlist * _BYTES_PER_ANSWER <= room:
            crowded = []
            is_all = len(left) == len(answers.queries)
            for part in [left] if is_all else self._parts(left, answers.k):
                own = lists if is_all else lists[part]
                queries = narrowed(answers.queries if is_all else answers.queries[part])
                found = answers.found if is_all else _no_answers(len(part), answers.k)
                found.work = _native.search_by_tags(
                    *(runner.model, tags, admitted, plan, own.starts, own.names, *queries),
                    *(found.distances, found.ids, runner.threads, room // 2),
                )
                if not is_all:
                    answers.take(part, found)
                crowded.append(part[found.work.crowded])
            left, plan = np.sort(np.concatenate(crowded)), plan.with_room()
        return left

    def _among(
        self, answers: _Answers, left: Longs, rows: Ids | None, effort: float | None
    ) -> None:
        if not len(left) or (rows is not None and not len(rows)):
            return
        runner, k = self._runner, answers.k
        if rows is None or len(rows) == runner.rows:
            if answers.is_for_range:
                choice = self._deep_choice(k, effort, exact=True)
            else:
                choice = efforts.choose(self._built, runner, self._config, k, effort)
            for part in self._parts(left, k):
                answers.take(part, *self._unfiltered(answers.queries[part], k, choice))
            return
        # Rows that are spread evenly are among so many neighbours, bar two standard deviations.
        depth = math.ceil((k + 2 * math.sqrt(k) + 2) * runner.rows / len(rows))
        while len(left) and (
            deep := self._cheaper_choice(answers, depth, effort, len(left), len(rows))
        ):
            left, depth = self._sifting(answers, left, rows, depth, deep), _WIDER * depth
        if not len(left):
            return
        warning = efforts.choose(self._built, runner, self._config, k, effort).warning
        for part in self._parts(left, k):
            queries = answers.queries[part]
            if self._built.originals:
                found = _no_answers(len(part), k)
                found.work = _native.search_rows(
                    runner.model,
                    rows,
                    *narrowed(queries),
                    found.distances,
                    found.ids,
                    runner.threads,
                )
            else:
                found = self._subsets.search(rows, queries, k, runner.threads)
            answers.take(part, found, warning)

    def _cheaper_choice(
        self, answers: _Answers, depth: int, effort: float | None, queries: int, rows: int
    ) -> efforts.Choice | None:
        """For `depth` neighbours, unless scanning all the `rows` costs less."""
        if depth >= rows or effort == math.inf:
            return None
        runner, choice = self._runner, self._deep_choice(depth, effort, answers.is_for_range)
        scanning = runner.costs.flat(rows, answers.k) * (1 + _CODING_IN_QUERIES / queries)
        scanning += runner.costs.measure(rows) / queries
        return choice if choice.plan and runner.full_cost(choice.plan) < scanning else None

    def _deep_choice(self, depth: int, effort: float | None, exact: bool) -> efforts.Choice:
        """For `depth` neighbours, of which the last are found as surely as the index's k are."""
        runner, factor = self._runner, max(depth / self._built.curve.k, 1)
        choice = efforts.choose(
            self._built, runner, self._config, depth, effort and effort * factor
        )
        if not choice.plan:
            return choice
        # The default effort has grown with the depth, but by less than its root.
        plan = (
            runner.fitted(choice.plan.widened(math.sqrt(factor)), depth)
            if effort is None
            else choice.plan
        )
        if runner.full_cost(plan) > runner.flat_cost(depth):
            return efforts.Choice(None)
        return replace(choice, plan=replace(plan, exact=plan.exact or exact))

    def _sifting(
        self, answers: _Answers, numbers: Longs, rows: Ids, depth: int, choice: efforts.Choice
    ) -> Longs:
        """Answers the queries with k of the rows among their neighbours. Returns the others."""
        is_wanted = np.zeros(self._runner.rows + 1, np.bool_)  # the last is for gaps
        is_wanted[rows] = True
        left = []
        for part in self._parts(numbers, depth):
            found, warning = self._unfiltered(answers.queries[part], depth, choice)
            kept = is_wanted[found.ids]
            ranks = kept.cumsum(1, dtype=np.int32)
            is_full = ranks[:, -1] >= answers.k
            kept &= (ranks <= answers.k) & is_full[:, None]
            found.distances = found.distances[kept].reshape(-1, answers.k)
            found.ids = found.ids[kept].reshape(-1, answers.k)
            answers.take(part[is_full], found, warning)
            left.append(part[~is_full])
        return np.concatenate(left)

    def _unfiltered(
        self, queries: Vectors, k: int, choice: efforts.Choice
    ) -> tuple[SearchResult, str | None]:
        return efforts.search(
            self._runner, queries, k, choice, self._built.curve.centroid_distances
        )

    def _parts(self, numbers: Longs, answers_each: int) -> list[Longs]:
        each = _BYTES_PER_ANSWER * answers_each + 4 * _BYTES_PER_VALUE * self._config.dim
        size = max(self._config.working_bytes // each, 1)
        return [numbers[at : at + size] for at in range(0, len(numbers), size)]

    @cached_property
    def _subsets(self) -> CodeSubsets:
        room = self._config.working_bytes
        spare = self._config.spare_bytes(nbytes(self._built) + room)
        return CodeSubsets(self._built.codes, self._kernel, room, spare)


def _no_answers(queries: int, k: int) -> SearchResult:
    shape = queries, k
    return SearchResult(np.full(shape, np.inf, np.float32), np.full(shape, -1), _native.Work())
