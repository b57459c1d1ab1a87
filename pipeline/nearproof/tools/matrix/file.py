"""The matrix file, and the jobs that it stands for."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from nearproof.errors import InputError
from nearproof.paths import expand_home
from nearproof.runs.job import Request
from nearproof.runs.kind import find_kind, load_task
from nearproof.spec.document import Model, read_mapping, validate
from nearproof.spec.limits import Overrides
from nearproof.spec.submission import builtin_baselines
from nearproof.spec.task import Flavour, Task, builtin_tasks
from nearproof.spec.units import Duration, Size

DEFAULT = "default"
"""Stands for the task's own submission."""
MAX_JOBS = 10_000

_Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$", coerce_numbers_to_str=True)]
_listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_Submissions = Annotated[list[_Text], Field(min_length=1), _listed]


class _Column(Model):
    """A task, with the options of `nearproof run` for all its jobs."""

    task: _Text
    submissions: _Submissions | None = None
    dataset: _Text | None = None
    queries: _Text | None = None
    truth: _Text | None = None
    tier: _Text | None = None
    cpus: float | None = Field(None, gt=0)
    memory: Size | None = None
    timeout: Duration | None = None
    rehearse: bool = False
    recheck: bool = True
    flavour: Annotated[Flavour, BeforeValidator(str)] = "2024"
    seed: int = Field(0, ge=0, lt=1 << 31)


def _as_column(value: Any) -> Any:
    return value if isinstance(value, dict) else {"task": value}


class _Matrix(Model):
    format_version: Literal[1] = 1
    submissions: _Submissions = Field([DEFAULT])
    tasks: Annotated[
        list[Annotated[_Column, BeforeValidator(_as_column)]], Field(min_length=1), _listed
    ]


def load_matrix(path: Path, out: Path) -> list[Request]:
    """Each job has a folder of its own below `out`, and paths that hold in any working folder."""
    matrix, home = validate(_Matrix, read_mapping(path), path), path.absolute().parent
    if sum(len(column.submissions or matrix.submissions) for column in matrix.tasks) > MAX_JOBS:
        raise InputError(f"{path} has over {MAX_JOBS:,} jobs")
    jobs, columns = [], Counter[str]()
    try:
        for column in matrix.tasks:
            request, task = _request(column, home)
            parent, rows = out.absolute() / _claim(task.name, columns), Counter[str]()
            for word in column.submissions or matrix.submissions:
                submission = _submission(word, home, task)
                name = _claim(submission.name.removesuffix(".py") if submission else word, rows)
                jobs.append(replace(request, submission=submission, out=parent / name))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return jobs


def _request(column: _Column, home: Path) -> tuple[Request, Task]:
    def data(word: str | None) -> str | None:
        return str(_placed(word, home)) if word and not kind.is_dataset_name(word) else word

    name = column.task if column.task in builtin_tasks() else str(_placed(column.task, home))
    task, tier = load_task(name), column.tier
    if tier and _placed(tier, home).is_file():
        tier = str(_placed(tier, home))
    kind = find_kind(task.kind)
    task.with_tier(tier)
    request = Request(
        task=name,
        dataset=data(column.dataset),
        queries=data(column.queries),
        truth=data(column.truth),
        overrides=Overrides(column.cpus, column.memory, column.timeout, column.rehearse),
        tier=tier,
        flavour=column.flavour,
        seed=column.seed,
        recheck=column.recheck,
        resume=True,
    )
    return request, task


def _submission(word: str, home: Path, task: Task) -> Path | None:
    """A mistake is found now, not when the job's turn comes tomorrow."""
    if word == DEFAULT:
        return None
    path = _placed(word, home)
    if not path.exists() and word in builtin_baselines():
        path = Path(word)  # each machine finds it in its own installation
    try:
        find_kind(task.kind).read_submission(path)
    except InputError as error:
        raise InputError(f"{word} is not a submission for {task.name}: {error}") from None
    return path


def _placed(word: str, home: Path) -> Path:
    return home / expand_home(word)


def _claim(text: str, taken: Counter[str]) -> str:
    """A folder name that needs no quoting, and that has not been given out before."""
    name = re.sub(r"^\.|[^A-Za-z0-9_.-]", "_", text)[:100] or "_"
    taken[name] += 1
    return name if taken[name] == 1 else f"{name}+{taken[name]}"
