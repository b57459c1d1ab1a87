"""Runs plans on the native engine."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nearproof.index import _native
from nearproof.index.arrays import Floats
from nearproof.index.codes import Codes
from nearproof.index.originals import MappedVectors, Originals
from nearproof.index.plans import Plan


@dataclass(slots=True)
class SearchResult:
    distances: Floats
    ids: NDArray[np.int64]
    work: _native.Work


class PlanRunner:
    def __init__(
        self, codes: Codes, originals: Originals | None, kernel: str, threads: int, room_bytes: int
    ) -> None:
        self.threads = threads
        self.assignments = codes.assignments
        self.groups = len(codes.routing.levels[-1].sizes)
        self.lists = len(codes.lists.sizes)
        self.entries = int(codes.lists.sizes.sum(dtype=np.int64))
        self.has_tails = codes.tails.shape[1] > 0
        self.has_originals = originals is not None
        self.reads_file = isinstance(originals, MappedVectors)
        self._originals = originals  # keeps their file open
        self._engine = codes.engine(kernel, originals)
        self._working_bytes = room_bytes

    def search(self, queries: Floats, k: int, plan: Plan) -> SearchResult:
        """A query whose lists hold fewer than k vectors has gaps in its answer."""
        distances = np.empty((len(queries), k), np.float32)
        ids = np.empty((len(queries), k), np.int64)
        plan = self.fitted(plan)
        work = self._engine.search(queries, plan, distances, ids, self.threads, self._working_bytes)
        return SearchResult(distances, ids, work)

    def search_fully(self, queries: Floats, k: int, plan: Plan) -> SearchResult:
        """Looks further for the queries with gaps, so that only a k above the rows leaves any."""
        found = again = self.search(queries, k, plan)
        while again.work.unfilled:
            short = np.flatnonzero(found.ids[:, -1] < 0)
            wider = replace(self.fitted(plan.widened(2)), probe_radius=np.inf)
            wider = replace(wider, margin=plan.margin, rerank_margin=plan.rerank_margin)
            if wider == plan:
                break
            plan, again = wider, self.search(queries[short], k, wider)
            found.distances[short], found.ids[short] = again.distances, again.ids
        return found

    def fitted(self, plan: Plan) -> Plan:
        """The same search, without asking for more room than this index can use."""
        groups, nprobe = min(plan.groups, self.groups), min(plan.nprobe, self.lists)
        size = min(plan.max_shortlist, self.entries)
        if (groups, nprobe, size) == (plan.groups, plan.nprobe, plan.max_shortlist):
            return plan
        return replace(plan, groups=groups, nprobe=nprobe, max_shortlist=size)

    def exhausts(self, plan: Plan) -> bool:
        """Whether the plan has room for every list and every vector."""
        return plan.nprobe >= self.lists and plan.max_shortlist >= self.entries
