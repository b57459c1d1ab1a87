"""`nearproof run`."""

import signal
import sys
from pathlib import Path
from typing import Any

import click

from nearproof.cli.main import INTERRUPTED
from nearproof.cli.matrix import run_matrix

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("task", required=False)
@click.option("--dataset", metavar="NAME|PATH[:KEY]", help="Base vectors. Default: a small demo.")
@click.option("--queries", metavar="PATH[:KEY]", help="Queries, if the dataset has none.")
@click.option(
    "--truth",
    metavar="PATH[:KEY]",
    help="Ground truth. Computed if there is none, or if this is `exact`.",
)
@click.option(
    "--submission",
    type=_PATH,
    help="A .py file, a folder, or a baseline such as faiss-ivfpq. Default: nearproof's own.",
)
@click.option(
    "--runner",
    type=click.Choice(["docker", "local"]),
    help="Default: docker, or local where no engine answers.",
)
@click.option("--memory", metavar="SIZE", help="Replace the task's memory limit, like 2g.")
@click.option(
    "--cpus", type=click.FloatRange(0, min_open=True), metavar="N", help="Replace its CPU limit."
)
@click.option("--timeout", metavar="TIME", help="Replace each stage's time limit, like 90s.")
@click.option("--rehearse", is_flag=True, help="Shrink the memory limit with the dataset.")
@click.option("--tier", metavar="NAME|PATH", help="A score tier, or your score_config.json.")
@click.option(
    "--flavour",
    type=click.Choice(["2024", "2025"]),
    default="2024",
    show_default=True,
    help="Which SISAP edition's metadata the result files carry.",
)
@click.option(
    "--probe",
    "probes",
    type=click.IntRange(1, 30),
    multiple=True,
    metavar="N",
    help="Run only this probe. May be repeated.",
)
@click.option("--audit", type=_PATH, help="An organiser's verdict on how a transform was made.")
@click.option(
    "--seed", type=click.IntRange(0, 2**31 - 1), default=0, metavar="N", help="For the submission."
)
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
def run(
    matrix: Path | None,
    cluster: str | None,
    runner: str | None,
    memory: str | None,
    cpus: float | None,
    timeout: str | None,
    rehearse: bool,
    **options: Any,
) -> None:
    """Run a submission under a task's limits, and judge it.

    TASK is a name from `nearproof tasks`, or the path of your own task's YAML file.
    """
    from nearproof.report.display import make_console, show_progress
    from nearproof.report.terminal import show_run
    from nearproof.run.job import Request, execute
    from nearproof.runner.choose import choose_runner
    from nearproof.spec.limits import Overrides
    from nearproof.spec.units import parse_duration, parse_size

    if matrix:
        sys.exit(run_matrix(matrix, cluster, runner, options["out"]))
    if cluster or not options["task"]:
        raise click.UsageError("Give a TASK, or --matrix. --cluster needs --matrix.")
    overrides = Overrides(
        cpus=cpus,
        memory_bytes=None if memory is None else parse_size(memory),
        timeout_s=None if timeout is None else parse_duration(timeout),
        rehearse=rehearse,
    )
    # Like Ctrl-C, so that the containers are removed and run.json says what happened.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chosen = choose_runner(runner)
    if runner is None and chosen.name == "local":
        click.echo("No Docker engine answers, so this run is local, with no sandbox.", err=True)
    with show_progress() as progress:
        job = execute(Request(overrides=overrides, **options), chosen, progress)
    record = job.record
    show_run(make_console(), record, job.out)
    by_user = record.status == "interrupted" and not record.machine_fault
    sys.exit(INTERRUPTED if by_user else record.exit_status)
