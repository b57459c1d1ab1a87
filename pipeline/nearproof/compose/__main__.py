"""`python -m nearproof.compose`: for the Makefile and the services, not a public interface."""

import os
import sys
from pathlib import Path

import click

from nearproof.cli.main import INTERRUPTED
from nearproof.compose import programs
from nearproof.compose.env import input_settings, machine_settings, update_env
from nearproof.compose.file import compose_file
from nearproof.compose.plan import all_tasks
from nearproof.errors import NearproofError
from nearproof.report.display import printable, show_progress
from nearproof.run.job import Request
from nearproof.spec.task import load_task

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
@click.option("--submission", type=_PATH)
def env(
    task: str | None,
    dataset: str | None,
    queries: str | None,
    truth: str | None,
    submission: Path | None,
) -> None:
    """Write .env for this machine, and with TASK, set that task's inputs."""
    if not task and (dataset or queries or truth or submission):
        raise click.UsageError("say which task these inputs are for: make compose-env TASK=...")
    with show_progress() as progress:
        request = task and Request(task, None, dataset, queries, truth, submission)
        inputs = input_settings(request, progress) if request else {}
        update_env(Path(".env"), machine_settings(progress) | inputs)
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
def drive(
    task: str,
    dataset: str | None,
    queries: str | None,
    truth: str | None,
    submission: Path | None,
    vectors: Path | None,
) -> None:
    """A task's own service. Compose goes on only after a status of 0, so that is no verdict."""
    os.chdir(_MIRROR)
    request = Request(task, None, dataset, queries, truth, submission)
    verdict = programs.drive(load_task(task), request, vectors)
    if verdict.status == "interrupted" and verdict.exit_status == 1:
        sys.exit(INTERRUPTED)


@main.command()
def summary() -> None:
    """The `summary` service."""
    os.chdir(_MIRROR)
    sys.exit(programs.summarise())


try:
    main(prog_name="python -m nearproof.compose")
except NearproofError as error:
    click.echo("\n".join(map(printable, f"Error: {error}".split("\n"))), err=True)
    sys.exit(error.exit_status)
