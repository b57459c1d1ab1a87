"""The commands that the Makefile and Compose's services call. They are not for users."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from nearproof.display.console import show_error, show_progress
from nearproof.errors import INTERRUPTED, NearproofError
from nearproof.runs.job import Request
from nearproof.runs.kind import load_task
from nearproof.spec.git import submission_of
from nearproof.tools.compose import programs
from nearproof.tools.compose.env import input_settings, machine_settings, update_env
from nearproof.tools.compose.file import compose_file
from nearproof.tools.compose.plan import all_tasks

_MIRROR = "/nearproof"
_PATH = click.Path(path_type=Path)


@click.group()
def main() -> None:
    """What `docker compose up` is made of."""


@main.command()
def file() -> None:
    """Write docker-compose.yml."""
    Path("docker-compose.yml").write_text(compose_file(all_tasks()), encoding="utf-8")


@main.command()
@click.argument("task", required=False)
@click.option("--dataset")
@click.option("--queries")
@click.option("--truth")
@click.option("--submission", type=submission_of)
def env(task: str | None, **inputs: Any) -> None:
    """Write .env for this machine, and with TASK, set that task's inputs."""
    if not task and any(inputs.values()):
        raise click.UsageError("say which task these inputs are for: make compose-env TASK=...")
    with show_progress() as progress:
        settings = input_settings(Request(task, **inputs), progress) if task else {}
        update_env(Path(".env"), machine_settings(progress) | settings)
    Path("runs").mkdir(exist_ok=True)  # on a shared folder, the engine fails to make it
    click.echo("Wrote .env. `docker compose up` and `make up` now use it.")


@main.command()
def setup() -> None:
    """The `setup` service."""
    programs.set_up(os.environ["NEARPROOF_USER"])


@main.command()
@click.argument("task")
@click.option("--dataset", envvar="DATASET")
@click.option("--queries", envvar="QUERIES")
@click.option("--truth", envvar="TRUTH")
@click.option("--submission", envvar="SUBMISSION", type=_PATH)
@click.option("--vectors", envvar="VECTORS", type=_PATH)
def drive(task: str, vectors: Path | None, **inputs: Any) -> None:
    """A task's own service. Compose goes on only after a status of 0, so that is no verdict."""
    os.chdir(_MIRROR)
    verdict = programs.drive(load_task(task), Request(task, **inputs), vectors)
    if verdict.status == "interrupted" and verdict.exit_status == 1:
        sys.exit(INTERRUPTED)


@main.command()
def summary() -> None:
    """The `summary` service."""
    os.chdir(_MIRROR)
    sys.exit(programs.summarise())


try:
    main(prog_name="python -m nearproof.tools.compose")
except NearproofError as error:
    show_error(error)
    sys.exit(error.exit_status)
