"""`nearproof tune`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from nearproof.cli import options
from nearproof.cli.options import job_options, option, start

_COUNT = click.IntRange(100, 10**9)
_SUBMISSION_HELP = "A folder or git+URL@COMMIT, whose submission.yaml declares the parameters."


@click.command()
@click.argument("task")
@option("--submission", "DIR", _SUBMISSION_HELP, options.SUBMISSION, default=".")
@options.glue
@job_options
@options.keep_index
@options.index_from
@option("--private-queries", "N", "How many the final test has.", _COUNT, default=10_000)
def tune(submission: object, private_queries: int, **given: Any) -> None:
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
    keys = {"probes": [trial.params for trial in tuned.probes], "tuned_on": tuned.queries_hash}
    if not isinstance(submission, Path):
        click.echo(f"A commit cannot be changed. Put these lines into its {MANIFEST}:")
        for key, value in keys.items():
            click.echo(f"{key}: {json.dumps(value)}")
        return
    manifest = submission / MANIFEST if submission.is_dir() else submission
    set_keys(manifest, keys)
    click.echo(printable(f"Wrote the probes to {manifest}"))
