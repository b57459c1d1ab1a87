"""An exported entry in the organisers' container, where no host directs it."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, SerializeAsAny
from threadpoolctl import threadpool_limits

from nearproof.data.sparse import packed
from nearproof.data.vectors import Array, VectorFile, distances_to
from nearproof.errors import InputError
from nearproof.neighbours.calls import Calls
from nearproof.neighbours.guest.searcher import Searcher
from nearproof.neighbours.judge.answers import ascending
from nearproof.neighbours.rules import NeighbourTask
from nearproof.runs.kind import find_kind
from nearproof.sandbox.engines.local import LocalRunner
from nearproof.sandbox.guest.cgroup import Cgroup
from nearproof.spec.limits import Limits, Overrides, resolve_limits
from nearproof.spec.submission import Params, Submission
from nearproof.spec.task import Flavour

CODE = "submission"
ENTRY_FILE = "entry.json"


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
        self, folder: Path, k: int | None, base: VectorFile | None, scratch: str, searcher: Searcher
    ) -> None:
        entry = read_entry(folder)
        self.task, limits = (
            entry.task.model_copy(update={"k": k or entry.task.k}),
            _limits(entry.task),
        )
        self.base, self.searcher = base, searcher
        self.calls = Calls(searcher.answer, self.task, entry.submission)
        self.calls.open(folder / CODE, scratch, base, limits, entry.seed)
        threadpool_limits(limits.threads)  # they count the host's cores, not the container's

    def search(self, warm_up: Array, queries: Array, params: Params) -> tuple[Array, Array, float]:
        """The distances and ids, nearest first, and the seconds that they took."""
        self.calls.warm_up(warm_up, params)
        found = self.searcher.search(packed(queries).copy(), params)
        ids, distances = found.arrays["ids"], found.arrays.get("distances")
        if distances is None:
            if not self.base:
                raise InputError("search returned no distances, and the vectors are not here")
            distances = distances_to(self.base, queries, ids.astype(int), self.task.searched_metric)
        return *ascending(distances, ids), found.fields["seconds"]


def _limits(task: NeighbourTask) -> Limits:
    """Those of the container, which the organisers chose."""
    host, cgroup = LocalRunner().host(), Cgroup()
    memory_bytes = min(host.memory_bytes, cgroup.memory_limit() or host.memory_bytes)
    return resolve_limits(task.limits, host, Overrides(cgroup.cpu_limit(), memory_bytes))
