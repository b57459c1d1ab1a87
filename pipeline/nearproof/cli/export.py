"""`nearproof export`."""

import sys
from pathlib import Path
from typing import Any

import click

from nearproof.cli import options
from nearproof.cli.options import PATH, job_options, option, start
from nearproof.errors import INTERRUPTED

_NUMBER = click.IntRange(1, 30)


@click.command()
@click.argument("task")
@options.submission
@job_options
@options.flavour_option
@option("--probe probes", "N", "Export only this probe. May be repeated.", _NUMBER, multiple=True)
@option("--no-check", "", "Do not run and judge the exported search entry.")
@option("--out", "PATH", "A new folder, or a .py for Frontier-CS. Default: exports/TASK.", PATH)
def export(no_check: bool, out: Path | None, **given: Any) -> None:
    """Write a submission in the form that its challenge accepts, then run and judge that.

    Frontier-CS takes one solution.py, SISAP a folder with a Dockerfile (since 2025, with a shell
    line for TIRA), big-ann a folder for a pull request, and Search-SWE a frozen transform.
    The data are for tuning, fitting and judging.
    """
    from nearproof.display.console import make_console, printable, show_notes, show_progress
    from nearproof.report.terminal import show_run
    from nearproof.runs import export as exporting
    from nearproof.runs.kind import load_task

    request, runner = start(**given)
    out = out or exporting.EXPORTS / load_task(request.task).name
    with show_progress() as progress:
        exported = exporting.export(request, out, runner, progress, check=not no_check)
    console, job = make_console(), exported.check
    if job:
        show_run(console, job.record, job.out)
    show_notes(console, exported.notes)
    outcome = f"Exported: {exported.path}" if exported.path else "Nothing was exported."
    if exported.path and job and job.record.status != "ok":
        ending = "failed its check" if job.record.is_final else "was not checked to the end"
        outcome = f"NOT READY: {exported.path} {ending}. Remove it before you export again."
    console.print(printable(outcome), soft_wrap=True)
    if job:
        sys.exit(INTERRUPTED if job.record.stopped_by_user else job.record.exit_status)
