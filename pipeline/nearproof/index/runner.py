"""Runs plans on the native engine."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from nearproof.index import _native
from nearproof.index.arrays import Floats, Vectors, narrowed
from nearproof.index.codes import Codes
from nearproof.index.costs import Costs
from nearproof.index.originals import MappedVectors, Originals
from nearproof.index.plans import Plan

# In a shortlist, a reranker's table of ids, and a request to the originals.
_BYTES_PER_SHORTLISTED = 128


@dataclass(slots=True)
class SearchResult:
    distances: Floats
    ids: NDArray[np.int64]
    work: _native.Work
    centroid_distances: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    """Each query's squared distance to its nearest centroid. Exact search leaves it empty."""


class PlanRunner:
    """Its queries are contiguous, and float32 or float64."""

    def __init__(
        self,
        codes: Codes,
        originals: Originals | None,
        kernel: str,
        threads: int,
        working_bytes: int,
    ) -> None:
        self.threads = threads
        self.rows = codes.rows
        self.geometry = codes.projection.geometry
        self.assignments = codes.assignments
        self.groups = len(codes.routing.levels[-1].sizes)
        self.lists = len(codes.lists.sizes)
        self.entries = int(codes.lists.sizes.sum(dtype=np.int64))
        self.has_tails = codes.tails.shape[1] > 0
        self.has_corrections = codes.has_corrections
        self.has_originals = originals is not None
        self.reads_file = isinstance(originals, MappedVectors)
        row_bytes = codes.dim * originals.rows.itemsize if originals else 0
        sizes = codes.dim, codes.lists.dim, codes.tails.shape[1], self.lists, row_bytes
        self.costs = Costs(*sizes, self.reads_file, self.has_corrections)
        self._originals = originals  # keeps their file open
        self._engine = codes.engine(kernel, originals)
        self._working_bytes = working_bytes

    @property
    def model(self) -> _native.Model:
        return self._engine.model

    def search(self, queries: Vectors, k: int, plan: Plan) -> SearchResult:
        """A query whose lists hold fewer than k vectors has gaps in its answer."""
        distances = np.empty((len(queries), k), np.float32)
        ids = np.empty((len(queries), k), np.int64)
        centroid_distances = np.empty(len(queries), np.float32)
        values, wide = narrowed(queries)
        work = self._engine.search(
            values,
            self.fitted(plan, k),
            distances,
            ids,
            centroid_distances,
            self.threads,
            self._working_bytes,
            wide,
        )
        return SearchResult(distances, ids, work, centroid_distances)

    def search_fully(self, queries: Vectors, k: int, plan: Plan) -> SearchResult:
        """Looks further for the queries with gaps, so that only a k above the rows leaves any."""
        found = again = self.search(queries, k, plan)
        while again.work.unfilled:
            short = np.flatnonzero(found.ids[:, -1] < 0)
            wider = replace(self.fitted(plan.widened(2), k), probe_radius=np.inf)
            wider = replace(wider, margin=plan.margin, rerank_margin=plan.rerank_margin)
            if wider == plan:
                break
            plan, again = wider, self.search(queries[short], k, wider)
            found.distances[short], found.ids[short] = again.distances, again.ids
        return found

    def search_flat(self, queries: Vectors, k: int) -> SearchResult:
        """Exact search, which needs the originals."""
        distances = np.empty((len(queries), k), np.float32)
        ids = np.empty((len(queries), k), np.int64)
        values, wide = narrowed(queries)
        room = self._working_bytes
        work = self._engine.search_flat(values, distances, ids, self.threads, room, wide)
        return SearchResult(distances, ids, work)

    def fitted(self, plan: Plan, k: int = 1) -> Plan:
        """The same search, without asking for more room than this index can use or may take."""
        groups, nprobe = min(plan.groups, self.groups), min(plan.nprobe, self.lists)
        size = min(plan.max_shortlist, self._longest_shortlist(k))
        if (groups, nprobe, size) == (plan.groups, plan.nprobe, plan.max_shortlist):
            return plan
        return replace(plan, groups=groups, nprobe=nprobe, max_shortlist=size)

    def exhausts(self, plan: Plan, k: int = 1) -> bool:
        """Whether the plan has room for every list, and the longest shortlist that it may have."""
        return plan.nprobe >= self.lists and plan.max_shortlist >= self._longest_shortlist(k)

    def full_cost(self, plan: Plan) -> float:
        """Of a query that visits all the lists that the plan allows, and fills its shortlist."""
        costs, shortlisted = self.costs, plan.max_shortlist / self.assignments
        reranked = 1 if plan.rerank_margin >= plan.margin else plan.rerank_margin / plan.margin
        return (
            costs.route(plan.groups * self.lists / self.groups, plan.groups, plan.nprobe)
            + costs.scan(plan.nprobe * self.entries / self.lists, plan.nprobe)
            + costs.shortlist(shortlisted, plan.refine)
            + costs.measure(shortlisted * reranked**2)
        )

    def flat_cost(self, k: int) -> float:
        return self.costs.flat(self.rows, k) if self.has_originals else math.inf

    def _longest_shortlist(self, k: int) -> int:
        # Without originals, the tails cannot lift a row from further down than this.
        useful = self.entries if self.has_originals else 2048 + 64 * k
        allowed = max(self._working_bytes // _BYTES_PER_SHORTLISTED, 2 * self.assignments * k)
        return max(min(self.entries, useful, allowed), 1)
