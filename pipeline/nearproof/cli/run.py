"""`nearproof run`."""

import sys
from pathlib import Path
from typing import Any

import click

from nearproof.cli import options
from nearproof.cli.matrix import run_jobs, run_matrix
from nearproof.cli.options import PATH, job_options, option
from nearproof.errors import INTERRUPTED


@click.command()
@click.argument("task", required=False)
@click.argument("more", nargs=-1, type=options.SUBMISSION, metavar="")
@options.submission
@options.amending
@job_options
@options.flavour_option
@options.strict
@options.probes
@option("--audit", "PATH", "An organiser's verdict on how a transform was made.", PATH)
@option("--out", "DIR", "The run's folder. Default: runs/TASK-TIME.", PATH)
@option("--resume", "", "Carry on with the unfinished run in --out.")
@options.keep_index
@options.index_from
@option("--recheck/--no-recheck", "", "Time the winner again, in new containers.", default=True)
@option("--matrix", "PATH", "In place of TASK: a YAML file of submissions and tasks.", PATH)
@option("--cluster", "ADDRESS", "Send the matrix's jobs to this Dask scheduler.")
def run(more: tuple[Any, ...], matrix: Path | None, cluster: str | None, **given: Any) -> None:
    """Run a submission under a task's limits, and judge it.

    TASK is a name from `nearproof tasks`, or the path of your own task's YAML file.
    A --submission like 'entries/*.py' runs all that match, and ranks them.
    """
    from nearproof.tools.matrix.rows import is_pattern

    if matrix:
        sys.exit(run_matrix(matrix, cluster, given["runner"], given["out"]))
    if cluster or not given["task"]:
        raise click.UsageError("Give a TASK, or --matrix. --cluster needs --matrix.")
    if more and not given["submission"]:
        raise click.UsageError(f"Got unexpected extra argument ({more[0]})")
    if more or (isinstance(given["submission"], Path) and is_pattern(given["submission"])):
        sys.exit(_run_several([given.pop("submission"), *more], **given))
    sys.exit(_run_one(**given))


def _run_one(runner: str | None, **given: Any) -> int:
    from nearproof import api
    from nearproof.display.console import make_console, show_progress
    from nearproof.report.terminal import show_run

    chosen = options.named_runner(runner, [options.request_of(**given)])
    try:
        with show_progress() as progress:
            ended = api.run(runner=chosen, progress=progress, **given)
    except api.Interrupted as interrupted:
        ended = interrupted.run
    record = ended.record
    show_run(make_console(), record, ended.folder)
    if record.index_kept:
        options.offer_index(ended.folder)
    return INTERRUPTED if record.stopped_by_user else record.exit_status


def _run_several(submissions: list[Any], runner: str | None, glue: Any, **given: Any) -> int:
    from nearproof.runs.folder import default_folder
    from nearproof.runs.kind import load_task
    from nearproof.spec.git import submission_of
    from nearproof.tools.matrix.rows import jobs_for

    if given["index_from"] or given["audit"]:
        raise click.UsageError("--index-from and --audit go with one submission.")
    request = options.request_of(**given)
    task = load_task(request.task).with_tier(request.tier)
    out = request.out or default_folder(task.name)
    jobs = jobs_for(request, [submission_of(each, glue) or each for each in submissions], out)
    return run_jobs(jobs, None, options.named_runner(runner, jobs).name, out)
