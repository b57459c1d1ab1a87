"""`nearproof init`."""

import shlex
from pathlib import Path

import click


@click.command()
@click.argument("task")
@click.argument("folder", type=click.Path(path_type=Path), default=".")
def init(task: str, folder: Path) -> None:
    """Write a working submission to start from, with a CI workflow.

    FOLDER is the current one by default. No file is overwritten.
    """
    from nearproof.display.console import printable
    from nearproof.tools.starter import task_argument, write_starter

    for path in write_starter(task, folder):
        click.echo(printable(f"Wrote {path}"))
    enter = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    click.echo(printable(f"Try it: {enter}nearproof run {task_argument(task)} --submission ."))
