"""`nearproof score`."""

import math
import sys

import click

from nearproof.cli import options
from nearproof.cli.options import SHARE, option


def _finite(context: click.Context, parameter: click.Parameter, value: float) -> float:
    if not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number.")
    return value


@click.command()
@click.argument("task")
@option("--recall", "R", "From 0 to 1.", SHARE, required=True, callback=_finite)
@option("--latency-ms", "T", "Per query.", click.FloatRange(0), required=True, callback=_finite)
@options.tier
@options.as_json
def score(task: str, recall: float, latency_ms: float, tier: str | None, as_json: bool) -> None:
    """Score a recall and a latency by a task's formula."""
    from nearproof.display.console import make_console
    from nearproof.errors import InputError
    from nearproof.neighbours.rules import load_neighbour_task
    from nearproof.neighbours.terminal import show_verdict

    scoring = load_neighbour_task(task).with_tier(tier).scoring
    if not (verdict := scoring.score(recall, latency_ms)):
        raise InputError(
            f"{task} has no score: the fastest probe with recall {scoring.recall_gate:g} wins."
        )
    if as_json:
        click.echo(verdict.model_dump_json(indent=2, exclude={"winner", "marginal"}))
    else:
        show_verdict(make_console(), verdict)
    sys.exit(0 if verdict.passed else 1)
