"""The rules of a task of kind `graph`."""

from typing import Any, ClassVar, Literal

from nearproof.errors import InputError
from nearproof.kinds.graph.data import GraphData, load_graph
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring import FastestAtGate
from nearproof.progress import Progress


class GraphTask(NeighbourTask):
    has_queries: ClassVar[bool] = False

    dataset_in_search: Literal[True] = True
    scoring: FastestAtGate
    timed: Literal["claims", "container"] = "claims"
    """What ranks an entry that writes its own files: the times in them, or its whole container."""

    @property
    def times_the_container(self) -> bool:
        return self.timed == "container"

    def load(self, *sources: str | None, progress: Progress, **more: Any) -> GraphData:
        dataset, queries, truth = (*sources, None, None)[:3]
        if queries:
            raise InputError(f"--queries does not apply to {self.name}: every row is a query")
        return load_graph(self.dataset(dataset), truth, self.metric, self.k, progress, **more)
