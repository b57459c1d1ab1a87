"""`nearproof run`."""

import sys
from pathlib import Path
from typing import Any

import click

from nearproof.cli import options
from nearproof.cli.matrix import run_matrix
from nearproof.cli.options import PATH, job_options, option, start
from nearproof.errors import INTERRUPTED

_PROBE_HELP = "Run only the Nth set of search parameters (not faiss's nprobe). May be repeated."


@click.command()
@click.argument("task", required=False)
@option("--submission", "PATH", "A .py file, a folder or a baseline's name. Default: ours.", PATH)
@job_options
@options.flavour_option
@options.strict
@option("--probe probes", "N", _PROBE_HELP, click.IntRange(1, 30), multiple=True)
@option("--audit", "PATH", "An organiser's verdict on how a transform was made.", PATH)
@option("--out", "DIR", "The run's folder. Default: runs/TASK-TIME.", PATH)
@option("--resume", "", "Carry on with the unfinished run in --out.")
@option("--recheck/--no-recheck", "", "Check the winning probe for cached answers.", default=True)
@option("--matrix", "PATH", "In place of TASK: a YAML file of submissions and tasks.", PATH)
@option("--cluster", "ADDRESS", "Send the matrix's jobs to this Dask scheduler.")
def run(matrix: Path | None, cluster: str | None, **given: Any) -> None:
    """Run a submission under a task's limits, and judge it.

    TASK is a name from `nearproof tasks`, or the path of your own task's YAML file.
    """
    from nearproof.display.console import make_console, show_progress
    from nearproof.report.terminal import show_run
    from nearproof.runs.job import execute

    if matrix:
        sys.exit(run_matrix(matrix, cluster, given["runner"], given["out"]))
    if cluster or not given["task"]:
        raise click.UsageError("Give a TASK, or --matrix. --cluster needs --matrix.")
    request, runner = start(**given)
    with show_progress() as progress:
        job = execute(request, runner, progress)
    show_run(make_console(), job.record, job.out)
    sys.exit(INTERRUPTED if job.record.stopped_by_user else job.record.exit_status)
