"""`nearproof tune`."""

import sys
from pathlib import Path
from typing import Any

import click

from nearproof.cli.options import job_options, start


@click.command()
@click.argument("task")
@click.option(
    "--submission",
    type=click.Path(path_type=Path),
    default=".",
    help="A folder whose submission.yaml declares parameters. Default: the current one.",
)
@job_options
@click.option(
    "--private-queries",
    type=click.IntRange(100, 10**9),
    default=10_000,
    show_default=True,
    metavar="N",
    help="The size of the private set. A smaller one needs a wider margin.",
)
def tune(submission: Path, private_queries: int, **options: Any) -> None:
    """Find a submission's probes, and write them into its submission.yaml.

    Builds once, searches on half of the queries and confirms on the other half. The first probe
    holds the gate on a private set at 99 % confidence. If none passes, the file is not changed.
    """
    from nearproof.report.display import make_console, printable, show_progress
    from nearproof.report.tuned import show_tuned
    from nearproof.spec.submission import MANIFEST
    from nearproof.tune import driver
    from nearproof.tune.manifest import set_keys

    request, runner = start(submission=submission, **options)
    with show_progress() as progress:
        tuned = driver.tune(request, runner, progress, private_queries)
    show_tuned(make_console(), tuned)
    if not tuned.passes:
        sys.exit(1)
    manifest = submission / MANIFEST if submission.is_dir() else submission
    probes = [trial.params for trial in tuned.probes]
    set_keys(manifest, {"probes": probes, "tuned_on": tuned.queries_hash})
    click.echo(printable(f"Wrote the probes to {manifest}"))
