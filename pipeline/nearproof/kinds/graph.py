"""A graph task: find each row's nearest other rows. Loading and building count as well."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from nearproof.data.graph import GraphData, load_graph
from nearproof.errors import InputError
from nearproof.neighbours.driver.graphing import GraphBuilder
from nearproof.neighbours.export import standalone
from nearproof.neighbours.guest.grapher import Grapher
from nearproof.neighbours.judge.graph_files import validate_graphs
from nearproof.neighbours.kind import NeighbourKind
from nearproof.neighbours.record import SearchRecord
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring.fastest import FastestAtGate
from nearproof.neighbours.timing.laps import RECHECK
from nearproof.paths import TASKS
from nearproof.progress import Progress
from nearproof.runs.driving import Slots
from nearproof.runs.ranking import COLUMNS, Rule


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


class GraphRecord(SearchRecord):
    time_heading, rate_heading = "total time", "rows/s"


class GraphKind(NeighbourKind[GraphTask]):
    rules, record, entry, guest = GraphTask, GraphRecord, GraphBuilder, Grapher
    validate = staticmethod(validate_graphs)
    write_probe = staticmethod(standalone.write_graph)

    def stages(self, task: GraphTask) -> dict[str, Slots]:
        return {name: {"submission": False, "dataset": False} for name in ("build", RECHECK)}

    def default_submission(self, task: GraphTask) -> Path:
        return TASKS / "sisap26-task1" / "submission"

    def starter_name(self, task: GraphTask) -> str:
        return "graph"

    def ranking(self, task: GraphTask) -> Rule:
        rule, gate = super().ranking(task), f"recall@{task.k} of {task.scoring.recall_gate:g}"
        headings = {
            "queries_per_s": GraphRecord.rate_heading,
            "querytime_s": GraphRecord.time_heading,
        }
        own = {name: (heading, COLUMNS[name][1]) for name, heading in headings.items()}
        summary = f"Ranked by the least time to load, build and make a graph with {gate} or more."
        return replace(rule, summary=summary, own_columns={**rule.own_columns, **own})


GRAPH = GraphKind()
