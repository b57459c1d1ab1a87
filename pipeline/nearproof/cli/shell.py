"""`nearproof shell`."""

import sys
from contextlib import ExitStack
from typing import Any

import click

from nearproof.cli import options
from nearproof.cli.options import PATH, job_options, option, start


@click.command()
@click.argument("task")
@options.submission
@job_options
@options.amending
@options.index_from
@options.probes
@option("--command", "LINE", "Run this shell line in the terminal, and leave.")
@option("--out", "DIR", "Where kept files go. Default: runs/TASK-shell-TIME.", PATH)
def shell(command: str | None, **given: Any) -> None:
    """Open a terminal in a stage's container, with its mounts and limits.

    It is the build stage, or with --index-from the search stage. There, `python try.py` calls your
    class, so breakpoint() and profilers work. Only --timeout sets a time limit.
    """
    from nearproof.display.console import printable, show_progress
    from nearproof.tools.shell import open_shell

    request, runner = start(**given)
    with ExitStack() as display:
        progress = display.enter_context(show_progress())

        def say(text: str) -> None:
            display.close()
            for line in text.splitlines():
                click.echo(printable(line), err=True)

        sys.exit(open_shell(request, runner, progress, command, say))
