"""SISAP takes a repository with a Dockerfile. Ours builds the image that `run` judged in."""

import shlex
from pathlib import Path
from string import Template

from nearproof.errors import InputError
from nearproof.neighbours.export.describe import describe
from nearproof.neighbours.export.repository import ENTRY_FOLDER, docker_run, write_files
from nearproof.neighbours.rules import NeighbourTask
from nearproof.progress import Progress
from nearproof.runs.job import Request
from nearproof.sandbox.runner import Runner
from nearproof.spec.submission import fill

_PROGRAM = ["python", "-m", "nearproof.neighbours.export.program", ENTRY_FOLDER, "--k", "{k}"]
_EXAMPLE = {
    "dataset": "/data/dataset.h5",
    "queries": "/data/queries.h5",
    "index": "/out/index",
    "results": "/out",
}


def write_repository(
    task: NeighbourTask, request: Request, runner: Runner, progress: Progress, folder: Path
) -> list[str]:
    """Returns notes for the user."""
    saves = describe(request, runner, progress).saves
    if not saves and not task.dataset_in_search:
        raise InputError(f"{task.name} searches without the dataset, so it needs save and load")
    commands = _commands(task, saves)
    return write_files(task, request, folder, commands, _readme(task, commands))


def _commands(task: NeighbourTask, saves: bool) -> dict[str, list[str]]:
    def command(*names: str) -> list[str]:
        return [*_PROGRAM, *(word for name in names for word in (f"--{name}", f"{{{name}}}"))]

    if not saves:
        return {"command": command("dataset", "queries", "results")}
    dataset = ["dataset"] if task.dataset_in_search else []
    return {
        "build_command": command("dataset", "index"),
        "search_command": command(*dataset, "index", "queries", "results"),
    }


def _readme(task: NeighbourTask, commands: dict[str, list[str]]) -> str:
    run = f'{docker_run(task)} -v "$PWD/data:/data:ro" -v "$PWD/out:/out" entry \\\n  '
    values = _EXAMPLE | {"k": str(task.k)}
    runs = [run + shlex.join(fill(word, values) for word in words) for words in commands.values()]
    template = Template(Path(__file__).with_name("sisap-README.md.in").read_text(encoding="utf-8"))
    return template.substitute(task=task.name, runs="\n".join(runs))
