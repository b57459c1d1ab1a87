"""`nearproof run`."""

import sys
from pathlib import Path
from typing import Any

import click

from nearproof.cli.main import INTERRUPTED
from nearproof.cli.matrix import run_matrix
from nearproof.cli.options import flavour_option, job_options, start

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("task", required=False)
@click.option(
    "--submission",
    type=_PATH,
    help="A .py file, a folder, or a baseline such as faiss-ivfpq. Default: nearproof's own.",
)
@job_options
@flavour_option
@click.option(
    "--probe",
    "probes",
    type=click.IntRange(1, 30),
    multiple=True,
    metavar="N",
    help="Run only this probe. May be repeated.",
)
@click.option("--audit", type=_PATH, help="An organiser's verdict on how a transform was made.")
@click.option("--out", type=_PATH, help="The run's folder. Default: runs/TASK-TIME.")
@click.option("--resume", is_flag=True, help="Carry on with the unfinished run in --out.")
@click.option(
    "--recheck/--no-recheck",
    default=True,
    help="Run the winning probe again on queries that it has not seen. Default: yes.",
)
@click.option(
    "--matrix", type=_PATH, help="In place of TASK: a YAML file of submissions and tasks."
)
@click.option("--cluster", metavar="ADDRESS", help="Send the matrix's jobs to this Dask scheduler.")
def run(matrix: Path | None, cluster: str | None, **options: Any) -> None:
    """Run a submission under a task's limits, and judge it.

    TASK is a name from `nearproof tasks`, or the path of your own task's YAML file.
    """
    from nearproof.report.display import make_console, show_progress
    from nearproof.report.terminal import show_run
    from nearproof.run.job import execute

    if matrix:
        sys.exit(run_matrix(matrix, cluster, options["runner"], options["out"]))
    if cluster or not options["task"]:
        raise click.UsageError("Give a TASK, or --matrix. --cluster needs --matrix.")
    request, runner = start(**options)
    with show_progress() as progress:
        job = execute(request, runner, progress)
    show_run(make_console(), job.record, job.out)
    sys.exit(INTERRUPTED if job.record.stopped_by_user else job.record.exit_status)
