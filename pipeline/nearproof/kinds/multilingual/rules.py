"""The rules of a task of kind `multilingual`, and an organiser's verdict on an entry."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from nearproof.errors import InputError
from nearproof.runs.kind import load_task
from nearproof.spec.document import Model
from nearproof.spec.task import MAX_K, Task
from nearproof.spec.units import Duration

_Lowered = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class MultilingualTask(Task):
    """`limits.build_timeout` is for fitting, and `limits.search_timeout` for preparation."""

    k: int = Field(ge=1, le=MAX_K)
    demo: str
    max_batch: int = Field(ge=1)
    query_timeout_s: Duration = Field(alias="query_timeout")
    hang_timeout_s: Duration = Field(alias="hang_timeout")
    tolerance: float = Field(gt=0)
    """How far apart two unit-length outputs for one input may lie."""
    folds: int = Field(ge=2, le=10)
    baseline: float = Field(ge=0)
    target: float = Field(le=1)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.target <= self.baseline:
            raise ValueError("target has to be above baseline")
        if self.hang_timeout_s < self.query_timeout_s:
            raise ValueError("hang_timeout cannot be shorter than query_timeout")
        return self


class OrganiserAudit(Model):
    """The file given to --audit."""

    format_version: Literal[1] = 1
    verdict: Annotated[Literal["accept", "reject"], _Lowered]
    reason: str | None = Field(None, max_length=1000, coerce_numbers_to_str=True)
    submission_sha256: Annotated[str | None, _Lowered] = None
    """Ties the verdict to one submission, by the hash in its run.json."""


def load_multilingual_task(name_or_path: str) -> MultilingualTask:
    task = load_task(name_or_path)
    if not isinstance(task, MultilingualTask):
        raise InputError(f"{task.name} has no transform to fit: `nearproof run` builds its index")
    return task
