"""`nearproof export`."""

import sys
from pathlib import Path
from typing import Any

import click

from nearproof.cli.main import INTERRUPTED
from nearproof.cli.options import flavour_option, job_options, start

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("task")
@click.option("--submission", type=_PATH, help="A .py file or a folder. Default: nearproof's own.")
@job_options
@flavour_option
@click.option("--no-check", is_flag=True, help="Do not run and judge the exported search entry.")
@click.option(
    "--out",
    type=_PATH,
    help="A new folder or, for Frontier-CS, a .py file. Default: exports/TASK.",
)
def export(no_check: bool, out: Path | None, **options: Any) -> None:
    """Write a submission in the form that its challenge accepts, then run and judge that.

    Frontier-CS takes one solution.py, SISAP a folder with a Dockerfile, and Search-SWE a frozen
    transform. The data are for tuning, fitting and judging.
    """
    from nearproof.export import EXPORTS, driver
    from nearproof.report.display import make_console, printable, show_progress
    from nearproof.report.terminal import show_run
    from nearproof.spec.task import load_task

    request, runner = start(**options)
    out = out or EXPORTS / load_task(request.task).name
    with show_progress() as progress:
        exported = driver.export(request, out, runner, progress, check=not no_check)
    console, job = make_console(), exported.check
    if job:
        show_run(console, job.record, job.out)
    for note in exported.notes:
        console.print(f"Note: {printable(note)}", style="yellow", soft_wrap=True)
    outcome = f"Exported: {exported.path}" if exported.path else "Nothing was exported."
    console.print(printable(outcome), soft_wrap=True)
    if job:
        sys.exit(INTERRUPTED if job.record.stopped_by_user else job.record.exit_status)
