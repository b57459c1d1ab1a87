"""The rules of a task of kind `search`: build an index, then search it with each probe."""

from pydantic import Field

from nearproof.errors import InputError
from nearproof.neighbours.rules import NeighbourTask
from nearproof.runs.kind import load_task


class SearchTask(NeighbourTask):
    single_queries: int = Field(0, ge=0)
    """How many queries are also timed one by one, for information."""
    cold_first_probe: bool = False
    """Whether the first probe gets no warm-up, as where the official evaluator has none."""


def load_search_task(name_or_path: str) -> SearchTask:
    task = load_task(name_or_path)
    if not isinstance(task, SearchTask):
        raise InputError(f"{task.name} is a task of kind {task.kind}, and this needs a search task")
    return task
