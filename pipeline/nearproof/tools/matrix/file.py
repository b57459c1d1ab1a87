"""The matrix file, and the jobs that it stands for."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, JsonValue

from nearproof.errors import InputError
from nearproof.paths import expand_home
from nearproof.runs.kind import find_kind, load_task, map_paths
from nearproof.runs.request import DEFAULT, Request
from nearproof.spec.adapters import is_adapter
from nearproof.spec.document import Model, listed, read_mapping, short_for, validate
from nearproof.spec.git import GitSource, submission_of
from nearproof.spec.limits import Overrides
from nearproof.spec.submission import builtin_baselines
from nearproof.spec.task import Flavour, Task, builtin_tasks
from nearproof.spec.units import Duration, Size
from nearproof.tools.matrix.rows import (
    MAX_JOBS,
    claim,
    is_pattern,
    matches,
    repository_name,
    short_names,
)

_Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$", coerce_numbers_to_str=True)]


class _Row(Model):
    """A submission or a pattern. Each combination of the settings' lists is a job."""

    submission: _Text
    settings: dict[str, Annotated[list[JsonValue], Field(min_length=1), listed]] = Field(
        default_factory=dict
    )
    glue: Annotated[list[_Text], listed] = Field(default_factory=list)
    requirements: Annotated[list[_Text], listed] = Field(default_factory=list)
    algorithm: Annotated[list[_Text | None], Field(min_length=1), listed] = Field(default=[None])


_Submissions = Annotated[
    list[Annotated[_Row, short_for("submission")]], Field(min_length=1), listed
]


class Column(Model):
    """A task, with the options of `nearproof run` for all its jobs."""

    task: _Text
    submissions: _Submissions | None = None
    dataset: _Text | None = None
    queries: _Text | None = None
    truth: _Text | None = None
    tier: Annotated[list[_Text | None], Field(min_length=1), listed] = Field(default=[None])
    cpus: float | None = Field(None, gt=0)
    memory: Size | None = None
    timeout: Duration | None = None
    rehearse: bool = False
    recheck: bool = True
    flavour: Annotated[Flavour, BeforeValidator(str)] = "2024"
    seed: int = Field(0, ge=0, lt=1 << 31)


class _Matrix(Model):
    format_version: Literal[1] = 1
    submissions: _Submissions = Field([_Row(submission=DEFAULT)])
    tasks: Annotated[list[Annotated[Column, short_for("task")]], Field(min_length=1), listed]


def load_matrix(path: Path, out: Path) -> list[Request]:
    """Each job has a folder of its own below `out`, and paths that hold in any working folder."""
    matrix, home = validate(_Matrix, read_mapping(path), path), path.absolute().parent
    columns = [(column, tier) for column in matrix.tasks for tier in column.tier]
    if sum(len(column.submissions or matrix.submissions) for column, _ in columns) > MAX_JOBS:
        raise InputError(f"{path} has over {MAX_JOBS:,} jobs")
    jobs, parents = list[Request](), Counter[str]()
    try:
        for column, tier in columns:
            request, task = request_for(column, tier, home)
            parent, taken = out.absolute() / _column_name(task, request, parents), Counter[str]()
            for row in column.submissions or matrix.submissions:
                for name, job in _jobs(row, request, home, task):
                    jobs.append(replace(job, out=parent / claim(name, taken)))
                    if len(jobs) > MAX_JOBS:
                        raise InputError(f"it has over {MAX_JOBS:,} jobs")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return jobs


def _column_name(task: Task, request: Request, taken: Counter[str]) -> str:
    name = "-".join([task.name, *[Path(request.tier or "").stem] * bool(request.tier)])
    if taken[name] and request.dataset:
        name += f"-{Path(request.dataset).stem}"
    return claim(name, taken)


def _jobs(row: _Row, request: Request, home: Path, task: Task) -> Iterator[tuple[str, Request]]:
    named: Iterable[tuple[str, Path | GitSource | None]]
    source = submission_of(row.submission, (_placed(path, home) for path in row.glue))
    if isinstance(source, GitSource):
        named = [(repository_name(source), source)]
    elif is_pattern(pattern := expand_home(row.submission), home):
        paths = matches(pattern, home)  # one that is broken fails alone, when its turn comes
        named = zip(short_names(paths), paths, strict=True)
    else:
        only = _submission(row.submission, home, task)
        named = [(only.name.removesuffix(".py") if only else DEFAULT, only)]
    for (name, path), algorithm in product(named, row.algorithm):
        job = replace(request, submission=path, algorithm=algorithm)
        for values in product(*row.settings.values()):
            settings = dict(zip(row.settings, values, strict=True))
            words = [name, algorithm, *(f"{key}{value}" for key, value in settings.items())]
            amended = replace(job, settings=settings, requirements=tuple(row.requirements))
            yield "-".join(filter(None, words)), amended


def request_for(column: Column, tier: str | None, home: Path) -> tuple[Request, Task]:
    def data(word: str | None) -> str | None:
        return word and map_paths(task, word, lambda path: str(_placed(path, home)))

    name = column.task if column.task in builtin_tasks() else str(_placed(column.task, home))
    task = load_task(name)
    if tier and _placed(tier, home).is_file():
        tier = str(_placed(tier, home))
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
    return request, task.with_tier(tier)


def _submission(word: str, home: Path, task: Task) -> Path | None:
    """A mistake is found now, not when the job's turn comes tomorrow."""
    if word == DEFAULT:
        return None
    path = _placed(word, home)
    if not path.exists() and word in builtin_baselines():
        path = Path(word)  # each machine finds it in its own installation
    try:
        if not is_adapter(path):
            find_kind(task.kind).read_submission(path)
    except InputError as error:
        raise InputError(f"{word} is not a submission for {task.name}: {error}") from None
    return path


def _placed(word: str, home: Path) -> Path:
    return home / expand_home(word)
