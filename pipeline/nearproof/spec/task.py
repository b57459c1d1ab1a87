"""What every task has, and how one is found by its name or its path."""

import pkgutil
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, StringConstraints

from nearproof.errors import InputError
from nearproof.paths import TASKS
from nearproof.spec.document import Model, read_mapping, validate
from nearproof.spec.limits import TaskLimits


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", name):
        raise ValueError(f"{name!r} should be lower-case letters and digits, joined by -, _ or .")
    return name


Name = Annotated[str, StringConstraints(max_length=64), AfterValidator(_check_name)]
"""Safe in a file name, an image tag and a container name."""


class Task(Model):
    """The keys of task.yaml that every kind shares. Each kind adds its own in a subclass."""

    format_version: Literal[1] = 1
    name: Name
    kind: str
    title: str = ""
    limits: TaskLimits


@dataclass(frozen=True)
class Kind:
    """A kind of task. Both parts are named, not imported, so that only the one in use loads."""

    model: str
    driver: str


KINDS = {
    "search": Kind("nearproof.spec.search:SearchTask", "nearproof.run.search:drive"),
    "multilingual": Kind(
        "nearproof.spec.multilingual:MultilingualTask", "nearproof.run.multilingual:drive"
    ),
}


def builtin_tasks() -> dict[str, Path]:
    return {path.parent.name: path for path in sorted(TASKS.glob("*/task.yaml"))}


def find_task(name_or_path: str) -> Path:
    """The file of a task given by its name, its YAML file, or the folder of its task.yaml."""
    builtin = builtin_tasks()
    path = Path(name_or_path)
    for candidate in (builtin.get(name_or_path), path, path / "task.yaml"):
        if candidate and candidate.is_file():
            return candidate
    raise InputError(
        f"there is no task {name_or_path!r}: give one of {', '.join(builtin)}, "
        "or the path of a task's YAML file"
    )


def load_task(name_or_path: str) -> Task:
    path = find_task(name_or_path)
    document = read_mapping(path)
    kind = KINDS.get(str(document.setdefault("kind", "search")))
    if kind is None:
        raise InputError(f"{path}: kind is {document['kind']!r}, expected {' or '.join(KINDS)}")
    model: type[Task] = pkgutil.resolve_name(kind.model)
    return validate(model, document, path)
