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
class Found:
    distances: Floats
    ids: NDArray[np.int64]
    work: _native.Work


class Searcher:
    def __init__(
        self,
        codes: Codes,
        originals: Originals | None,
        kernel: str,
        threads: int,
        working_bytes: int,
    ) -> None:
        self.threads = threads
        self.copies = codes.copies
        self.groups = len(codes.routing.levels[-1].sizes)
        self.lists = len(codes.lists.sizes)
        self.entries = int(codes.lists.sizes.sum(dtype=np.int64))
        self.has_tails = codes.tails.shape[1] > 0
        self.has_originals = originals is not None
        self.reads_file = isinstance(originals, MappedVectors)
        self._originals = originals  # keeps their file open
        self._engine = codes.engine(kernel, originals)
        self._working_bytes = working_bytes

    def search(self, queries: Floats, k: int, plan: Plan) -> Found:
        """A query whose lists hold fewer than k vectors has gaps in its answer."""
        distances = np.empty((len(queries), k), np.float32)
        ids = np.empty((len(queries), k), np.int64)
        plan = self.fitted(plan)
        work = self._engine.search(queries, plan, distances, ids, self.threads, self._working_bytes)
        return Found(distances, ids, work)

    def search_fully(self, queries: Floats, k: int, plan: Plan) -> Found:
        """Looks further for the queries with gaps, so that only a k above the rows leaves any."""
        found = again = self.search(queries, k, plan)
        while again.work.unfilled:
            short = np.flatnonzero(found.ids[:, -1] < 0)
            wider = self.fitted(plan.widened(2))
            wider = replace(wider, reach=np.inf, margin=plan.margin, doubt=plan.doubt)
            if wider == plan:
                break
            plan, again = wider, self.search(queries[short], k, wider)
            found.distances[short], found.ids[short] = again.distances, again.ids
        return found

    def fitted(self, plan: Plan) -> Plan:
        """The same search, without asking for more room than this index can use."""
        if plan.groups <= self.groups and plan.lists <= self.lists and plan.most <= self.entries:
            return plan
        return replace(
            plan,
            groups=min(plan.groups, self.groups),
            lists=min(plan.lists, self.lists),
            most=min(plan.most, self.entries),
        )

    def exhausts(self, plan: Plan) -> bool:
        """Whether the plan has room for every list and every vector."""
        return plan.lists >= self.lists and plan.most >= self.entries
