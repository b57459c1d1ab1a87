"""Which services a task has, and the folders and variables that they share."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nearproof.spec.multilingual import MultilingualTask
from nearproof.spec.search import SearchTask
from nearproof.spec.task import Task, builtin_tasks, load_task

SHARED = Path("runs/.compose")
"""Inside runs/, because a hard link cannot cross from one mount to another."""

Slots = Mapping[str, bool]
"""The mounts of a stage, and whether it may write to each."""


def all_tasks() -> list[Task]:
    """In the order that they run."""
    return [load_task(name) for name in builtin_tasks()]


def stages(task: Task) -> dict[str, Slots]:
    """Every stage that the task's driver may open."""
    return {name: {**slots, "scratch": True} for name, slots in _STAGES[task.kind](task).items()}


def stage_folder(task: Task, stage: str) -> Path:
    return SHARED / task.name / stage


def variable(task: Task, setting: str) -> str:
    """The name in .env of one of the task's settings."""
    return re.sub(r"\W", "_", f"{task.name}_{setting}").upper()


def _search_stages(task: SearchTask) -> dict[str, Slots]:
    dataset = {"dataset": False} if task.dataset_in_search else {}
    searching = {"submission": False, **dataset, "index": False}
    return {
        "build": {"submission": False, "dataset": False, "index": True},
        "search": searching,
        "recheck": searching,
    }


def _multilingual_stages(task: MultilingualTask) -> dict[str, Slots]:
    one_round = {
        "fit": {"submission": False, "dataset": False, "fitted": True},
        "verify": {"submission": False},
        "audit": {"submission": False},
    }
    rounds = ["", *(f"-{fold}" for fold in range(1, task.folds + 1))]
    return {name + suffix: slots for suffix in rounds for name, slots in one_round.items()}


_STAGES: dict[str, Callable[[Any], dict[str, Slots]]] = {
    "search": _search_stages,
    "multilingual": _multilingual_stages,
}
