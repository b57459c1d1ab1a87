"""Writes a working submission to start from."""

import json
import re
from pathlib import Path
from string import Template

from nearproof.errors import InputError
from nearproof.runs.kind import find_kind, load_task
from nearproof.spec.task import builtin_tasks, find_task

_HERE = Path(__file__).parent
_TASK_FILE = "task.yaml"


def write_starter(task_name: str, folder: Path) -> list[Path]:
    """Returns the files written. If one is in the way, none is written."""
    files = _starter_files(task_name, folder.resolve().name)
    if (folder / ".gitignore").exists():  # a new repository often has one, and ours is not needed
        del files[".gitignore"]
    paths = [folder / name for name in files]
    taken = [path for path in paths if path.exists() or path.is_symlink()]
    taken += [above for path in paths for above in path.parents if above.is_file()]
    if taken:
        raise InputError(f"{taken[0]} is in the way, so nothing was written: give another folder")
    for path, text in zip(paths, files.values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    return paths


def task_argument(task_name: str) -> str:
    """How a command in the starter's folder names the task. A user's own is copied there."""
    return task_name if task_name in builtin_tasks() else _TASK_FILE


def _starter_files(task_name: str, name: str) -> dict[str, str]:
    task = load_task(task_name)
    folder, own_values = find_kind(task.kind).starter(task)
    plain = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("-")[:100] or "ivf"
    values = {"name": json.dumps(plain), "task": task_argument(task_name), **own_values}
    sources = {path.stem: path for path in sorted(folder.glob("*.in"))}
    sources[".github/workflows/nearproof.yml"] = _HERE / "workflow.yml.in"
    files = {
        target: Template(source.read_text(encoding="utf-8")).safe_substitute(values)
        for target, source in sources.items()
    }
    if values["task"] == _TASK_FILE:
        files[_TASK_FILE] = find_task(task_name).read_text(encoding="utf-8")
    return files | {".gitignore": "__pycache__/\n/exports/\n/runs/\n"}
