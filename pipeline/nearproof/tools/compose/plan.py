"""Which services a task has, and the folders and variables that they share."""

import re
from pathlib import Path

from nearproof.runs.driving import Slots
from nearproof.runs.kind import find_kind, load_task
from nearproof.spec.task import Task, builtin_tasks

SHARED = Path("runs/.compose")
"""Inside runs/, because a hard link cannot cross from one mount to another."""
PROFILE = "editions"
"""Holds the services that a bare `docker compose up` leaves out."""


def all_tasks() -> list[Task]:
    """In the order that they run."""
    return sorted((load_task(name) for name in builtin_tasks()), key=is_optional)


def defaults(task: Task) -> dict[str, str]:
    """Of the driver's settings, where .env has none."""
    return {"SUBMISSION": find_kind(task.kind).plain_submission(task) or ""}


def is_optional(task: Task) -> bool:
    return find_kind(task.kind).is_optional(task)


def stages(task: Task) -> dict[str, Slots]:
    """Every stage that the task's driver may open."""
    declared = find_kind(task.kind).stages(task)
    return {name: {**slots, "scratch": True} for name, slots in declared.items()}


def stage_folder(task: Task, stage: str) -> Path:
    return SHARED / task.name / stage


def variable(task: Task, setting: str) -> str:
    """The name in .env of one of the task's settings."""
    return re.sub(r"\W", "_", f"{task.name}_{setting}").upper()
