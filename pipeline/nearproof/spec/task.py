"""What every task has, and how one is found by its name or its path."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, StringConstraints

from nearproof.errors import InputError
from nearproof.paths import TASKS
from nearproof.spec.document import Model
from nearproof.spec.limits import TaskLimits

Flavour = Literal["2024", "2025"]
"""The SISAP edition whose metadata a result file carries. 2024 suits 2023, 2025 suits 2026."""

MAX_PROBES = 30
MAX_K = 1000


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

    @property
    def chosen_tier(self) -> str | None:
        return None

    def with_tier(self, tier: str | None) -> Self:
        """The rules as --tier changes them, for a kind that has tiers."""
        return self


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
