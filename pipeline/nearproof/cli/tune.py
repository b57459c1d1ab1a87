"""`nearproof tune`."""

import sys
from pathlib import Path
from typing import Any

import click

from nearproof.cli import options
from nearproof.cli.options import PATH, job_options, option, start

_COUNT = click.IntRange(100, 10**9)


@click.command()
@click.argument("task")
@option("--submission", "DIR", "Its submission.yaml declares the parameters.", PATH, default=".")
@job_options
@options.keep_index
@options.index_from
@option("--private-queries", "N", "How many the final test has.", _COUNT, default=10_000)
def tune(submission: Path, private_queries: int, **given: Any) -> None:
    """Find a submission's probes, and write them into its submission.yaml.

    Builds once, searches on half of the queries and confirms on the other half. The first probe
    holds the gate on a private set at 99 % confidence. If none passes, the file is not changed.
    """
    from nearproof.display.console import make_console, printable, show_progress
    from nearproof.neighbours.kind import load_with_kind
    from nearproof.neighbours.tuning.driver import run_tuning
    from nearproof.runs.folder import INDEX
    from nearproof.spec.submission import MANIFEST
    from nearproof.tools.tune.manifest import set_keys
    from nearproof.tools.tune.output import show_tuned

    request, runner = start(submission=submission, **given)
    _, kind = load_with_kind(request.task)
    kept: list[Path] = []
    try:
        with show_progress() as progress:
            tuned = run_tuning(kind.entry, request, runner, progress, private_queries, kept.append)
    finally:
        for out in kept:
            click.echo(printable(f"Kept: {out}"), err=True)
            if (out / INDEX).exists():
                options.offer_index(out)
    show_tuned(make_console(), tuned, kind.record.rate_heading)
    if not tuned.passes:
        sys.exit(1)
    manifest = submission / MANIFEST if submission.is_dir() else submission
    probes = [trial.params for trial in tuned.probes]
    set_keys(manifest, {"probes": probes, "tuned_on": tuned.queries_hash})
    click.echo(printable(f"Wrote the probes to {manifest}"))
