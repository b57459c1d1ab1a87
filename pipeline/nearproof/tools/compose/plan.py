"""Which services a task has, and the folders and variables that they share."""

import re
from collections.abc import Sequence
from pathlib import Path

from nearproof.runs.driving import Slots
from nearproof.runs.kind import find_kind, load_task
from nearproof.spec.task import Task, builtin_tasks

SHARED = Path("runs/.compose")
"""Inside runs/, because a hard link cannot cross from one mount to another."""


def all_tasks() -> list[Task]:
    """In the order that they run."""
    return sorted((load_task(name) for name in builtin_tasks()), key=lambda t: profile(t) or "")


def defaults(task: Task) -> dict[str, str]:
    """Of the driver's settings, where .env has none."""
    return {"SUBMISSION": find_kind(task.kind).plain_submission(task) or ""}


def profile(task: Task) -> str | None:
    """A bare `docker compose up` leaves out the tasks that have one."""
    return find_kind(task.kind).profile(task)


def tasks_of(tasks: Sequence[Task], name: str | None) -> list[Task]:
    """Those that run under a profile."""
    return [task for task in tasks if profile(task) in (None, name)]


def stages(task: Task) -> dict[str, Slots]:
    """Every stage that the task's driver may open."""
    declared = find_kind(task.kind).stages(task)
    return {name: {**slots, "scratch": True} for name, slots in declared.items()}


def stage_folder(task: Task, stage: str) -> Path:
    return SHARED / task.name / stage


def variable(task: Task, setting: str) -> str:
    """The name in .env of one of the task's settings."""
    return re.sub(r"\W", "_", f"{task.name}_{setting}").upper()
