"""The graph kind, as the core sees it."""

from collections.abc import Callable
from pathlib import Path
from time import perf_counter

from nearproof.data.vectors import Array
from nearproof.kinds.graph.answers import checked, write_graph
from nearproof.kinds.graph.data import row_blocks
from nearproof.kinds.graph.driver import drive
from nearproof.kinds.graph.files import validate_graphs
from nearproof.kinds.graph.guest import Grapher
from nearproof.kinds.graph.rules import GraphTask
from nearproof.kinds.graph.tuning import tune_graph
from nearproof.neighbours.export.standalone import Standalone
from nearproof.neighbours.kind import NeighbourKind
from nearproof.neighbours.timing.laps import RECHECK
from nearproof.paths import TASKS
from nearproof.runs.kind import Slots
from nearproof.runs.ranking import COLUMNS, COSTS, Rule
from nearproof.runs.results import Metadata
from nearproof.spec.submission import Params

_RATE, _TIME = "queries_per_s", "querytime_s"


class GraphKind(NeighbourKind[GraphTask]):
    rules = GraphTask
    drive, validate, tune = (
        staticmethod(drive),
        staticmethod(validate_graphs),
        staticmethod(tune_graph),
    )
    guest = Grapher
    time_heading, rate_heading = "total time", "rows/s"

    def default_submission(self, task: GraphTask) -> Path:
        return TASKS / "sisap26-task1" / "submission"

    def stages(self, task: GraphTask) -> dict[str, Slots]:
        return {name: {"submission": False, "dataset": False} for name in ("build", RECHECK)}

    def ranking(self, task: GraphTask) -> Rule:
        gate = f"recall@{task.k} of {task.scoring.recall_gate:g}"
        summary = f"Ranked by the least time to load, build and make a graph with {gate} or more."
        own = self.columns_of_edition(task)
        columns = _RATE, _TIME, "recall", *own, *COSTS
        own[_RATE] = self.rate_heading, COLUMNS[_RATE][1]
        own[_TIME] = self.time_heading, COLUMNS[_TIME][1]
        return Rule(summary, _RATE, "recall", columns, own_columns=own)

    def write_probe(
        self,
        alone: Standalone,
        _: Array | None,
        params: Params,
        path: Path,
        about: Callable[[float], Metadata],
    ) -> None:
        grapher, base, task = alone.searcher, alone.base, alone.task
        assert isinstance(grapher, Grapher) and base
        started = perf_counter()
        grapher.graph(params)
        metadata = about(perf_counter() - started)
        blocks = ((rows, *grapher.block(rows)) for rows in row_blocks(base.rows, task.k))
        write_graph(
            path, (base.rows, task.k), checked(blocks, base, task.searched_metric), metadata
        )

    def starter(self, task: GraphTask) -> tuple[Path, dict[str, str]]:
        return Path(__file__).with_name("starter"), {"max_probes": str(task.scoring.max_probes)}


GRAPH = GraphKind()
