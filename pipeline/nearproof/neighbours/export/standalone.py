"""An exported entry in the organisers' container, where no host directs it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from time import perf_counter
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, SerializeAsAny
from threadpoolctl import threadpool_limits

from nearproof.data.graph import row_blocks
from nearproof.data.vectors import Array, Metric, VectorFile, distances_to
from nearproof.errors import InputError
from nearproof.neighbours.calls import Calls
from nearproof.neighbours.guest.grapher import Grapher
from nearproof.neighbours.guest.packing import pack, unpack
from nearproof.neighbours.guest.searcher import Searcher
from nearproof.neighbours.judge import graph_answers
from nearproof.neighbours.judge.answers import ascending
from nearproof.neighbours.rules import NeighbourTask
from nearproof.runs.kind import find_kind
from nearproof.runs.results import Metadata, write_result
from nearproof.sandbox.engines.local import LocalRunner
from nearproof.sandbox.guest.cgroup import Cgroup
from nearproof.spec.limits import Limits, Overrides, resolve_limits
from nearproof.spec.submission import Params, Submission
from nearproof.spec.task import Flavour

CODE = "submission"
ENTRY_FILE = "entry.json"
About = Callable[[float], Metadata]
"""Takes the seconds that a probe took."""


def _of_its_kind(rules: object) -> object:
    return (
        find_kind(rules["kind"]).rules.model_validate(rules) if isinstance(rules, dict) else rules
    )


class ExportedEntry(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    task: Annotated[SerializeAsAny[NeighbourTask], BeforeValidator(_of_its_kind)]
    submission: Submission
    flavour: Flavour
    seed: int
    probes: tuple[int, ...] = ()
    """The numbers of those to run, or none for all."""


def read_entry(folder: Path) -> ExportedEntry:
    return ExportedEntry.model_validate_json((folder / ENTRY_FILE).read_bytes())


class Standalone:
    """Takes the place of a run's host, with the `Searcher` of a stage in this same process."""

    def __init__(
        self,
        folder: Path,
        k: int | None,
        base: VectorFile | None,
        scratch: str,
        searcher: Searcher,
        files: Mapping[str, VectorFile] | None = None,
        metric: Metric | None = None,
    ) -> None:
        """`k` and `metric` are the organisers', if they name any."""
        entry = read_entry(folder)
        asked = {"k": k or entry.task.k, "metric": metric or entry.task.metric}
        self.task, limits = entry.task.model_copy(update=asked), _limits(entry.task)
        self.base, self.searcher = base, searcher
        self.calls = Calls(searcher.answer, self.task, entry.submission)
        self.calls.open(folder / CODE, scratch, base, limits, entry.seed, files)
        threadpool_limits(limits.threads)  # they count the host's cores, not the container's

    def search(self, warm_up: Array, queries: Array, params: Params) -> tuple[Array, Array, float]:
        """The distances and ids, nearest first, and the seconds that they took."""
        self.calls.warm_up([warm_up], params)
        found = self.searcher.search(unpack(*pack([queries.copy()])), params)
        ids, distances = found.arrays["ids"], found.arrays.get("distances")
        if distances is None:
            if not self.base:
                raise InputError("search returned no distances, and the vectors are not here")
            distances = distances_to(self.base, queries, ids.astype(int), self.task.searched_metric)
        return *ascending(distances, ids), found.fields["seconds"]


def write_search(
    alone: Standalone, queries: Array | None, params: Params, path: Path, about: About
) -> None:
    assert alone.base and queries is not None
    warm_up = alone.task.workload.made_up(alone.base, queries, seed=0)
    distances, ids, seconds = alone.search(warm_up, queries, params)
    write_result(path, ids, distances, about(seconds), "2025")


def write_graph(
    alone: Standalone, queries: Array | None, params: Params, path: Path, about: About
) -> None:
    grapher, base, task = alone.searcher, alone.base, alone.task
    assert isinstance(grapher, Grapher) and base
    started = perf_counter()
    grapher.graph(params)
    metadata = about(perf_counter() - started)
    blocks = ((rows, *grapher.block(rows)) for rows in row_blocks(base.rows, task.k))
    checked = graph_answers.checked(blocks, base, task.searched_metric)
    graph_answers.write_graph(path, (base.rows, task.k), checked, metadata)


def _limits(task: NeighbourTask) -> Limits:
    """Those of the container, which the organisers chose."""
    host, cgroup = LocalRunner().host(), Cgroup()
    memory_bytes = min(host.memory_bytes, cgroup.memory_limit() or host.memory_bytes)
    if task.scoring.evaluator == "bigann":  # its launcher gives more than its rules allow
        memory_bytes = min(memory_bytes, task.limits.memory_bytes or memory_bytes)
    return resolve_limits(task.limits, host, Overrides(cgroup.cpu_limit(), memory_bytes))
