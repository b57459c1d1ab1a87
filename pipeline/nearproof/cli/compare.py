"""`nearproof compare`."""

from pathlib import Path
from typing import Any

import click

from nearproof.cli import options
from nearproof.cli.options import SUBMISSION, job_options, option


@click.command()
@click.argument("task")
@click.argument("a", type=SUBMISSION)
@click.argument("b", type=SUBMISSION)
@options.amending
@job_options
@option("--time budget", "TIME", "When to give up on a narrow interval.", default="3m")
@option("--rebuild", "", "Build for each round, even if a build is long.")
@options.as_json
def compare(a: Path, b: Path, budget: str, rebuild: bool, as_json: bool, **given: Any) -> None:
    """Tell which of two submissions is faster at the same recall.

    A and B are what --submission takes: usually the code before an edit, and after it. They take
    turns on the same queries and CPUs, in new containers for each round.
    """
    from nearproof.display.console import make_console, show_progress
    from nearproof.spec.units import parse_duration
    from nearproof.tools.compare import output
    from nearproof.tools.compare.rounds import run_comparison

    budget_s, name = parse_duration(budget), given.pop("runner")
    requests = [options.request_of(submission=each, **given) for each in (a, b)]
    runner = options.named_runner(name, requests)
    with show_progress() as progress:
        comparison = run_comparison(requests, runner, progress, budget_s, rebuild)
    if as_json:
        click.echo(output.as_json(comparison))
    else:
        output.show_comparison(make_console(), comparison)
