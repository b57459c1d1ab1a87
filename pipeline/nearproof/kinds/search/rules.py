"""The rules of a task of kind `search`: build an index, then search it with each probe."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nearproof.errors import InputError
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring import ScoreFirstProbe
from nearproof.runs.kind import load_task
from nearproof.spec.document import later_key


class SearchTask(NeighbourTask):
    single_queries: int = Field(0, ge=0)
    """How many queries are also timed one by one, for information."""
    cold_first_probe: bool = False
    """Whether the first probe gets no warm-up, as where the official evaluator has none."""
    space: Annotated[Literal["dense", "sparse"], later_key("dense")] = "dense"

    @property
    def is_sparse(self) -> bool:
        return self.space == "sparse"

    @model_validator(mode="after")
    def _suits_its_space(self) -> Self:
        if self.is_sparse and (self.metric != "ip" or isinstance(self.scoring, ScoreFirstProbe)):
            raise ValueError("a sparse task needs the metric ip and the rule fastest_at_gate")
        return self


def load_search_task(name_or_path: str) -> SearchTask:
    task = load_task(name_or_path)
    if not isinstance(task, SearchTask):
        raise InputError(f"{task.name} is a task of kind {task.kind}, and this needs a search task")
    return task
