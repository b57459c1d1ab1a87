"""`nearproof run` with a matrix, or with several submissions."""

import signal
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

if TYPE_CHECKING:
    from nearproof.runs.request import Request

_OPTIONS = ("matrix", "cluster", "runner", "out", "resume")


def run_matrix(matrix: Path, cluster: str | None, runner: str | None, out: Path | None) -> int:
    from nearproof.tools.matrix.file import load_matrix

    context = click.get_current_context()
    for option in context.command.params:
        given = context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE
        if given and option.name not in _OPTIONS and context.params[str(option.name)] != ():
            hint = option.get_error_hint(context)
            raise click.UsageError(f"{hint} does not go with --matrix: its file has the options.")
    if cluster and not find_spec("distributed"):
        raise click.UsageError("--cluster needs Dask: pip install 'nearproof[cluster]'")
    out = out or Path("runs", matrix.stem)
    return run_jobs(load_matrix(matrix, out), cluster, runner or "docker", out)


def run_jobs(jobs: Sequence["Request"], cluster: str | None, runner: str, out: Path) -> int:
    """Returns the worst exit status of them."""
    from nearproof import api
    from nearproof.display.console import make_console, printable, show_progress
    from nearproof.report.tables import show_boards
    from nearproof.tools.matrix.job import folder_of
    from nearproof.tools.matrix.running import run_all

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    outcomes = {}
    with show_progress() as progress:
        for job, outcome in run_all(jobs, runner, out, progress, cluster):
            outcomes[folder_of(job)] = outcome
            name = folder_of(job).relative_to(out.absolute())
            print(printable(f"[{len(outcomes)}/{len(jobs)}] {name}: {outcome.summary}"), flush=True)
    console = make_console()
    console.print()
    show_boards(console, api.load_boards(f for f, outcome in outcomes.items() if outcome.has_row))
    console.print(f"Runs: {printable(str(out))}", soft_wrap=True)
    return max(outcome.exit_status for outcome in outcomes.values())
