"""`nearproof score`."""

import math
import sys

import click


def _finite(context: click.Context, option: click.Parameter, value: float) -> float:
    if not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number.")
    return value


@click.command()
@click.argument("task")
@click.option("--recall", type=click.FloatRange(0, 1), required=True, callback=_finite, metavar="R")
@click.option(
    "--latency-ms",
    type=click.FloatRange(0),
    required=True,
    callback=_finite,
    metavar="T",
    help="The time of the whole batch, divided by its queries.",
)
@click.option("--tier", metavar="NAME|PATH", help="A score tier, or your score_config.json.")
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
def score(task: str, recall: float, latency_ms: float, tier: str | None, as_json: bool) -> None:
    """Score a recall and a latency by a task's formula."""
    from nearproof.errors import InputError
    from nearproof.judge.scores import score_point
    from nearproof.report.display import make_console
    from nearproof.report.judged import show_verdict
    from nearproof.spec.scoring import ScoreFirstProbe, choose_tier
    from nearproof.spec.search import load_search_task

    scoring = choose_tier(load_search_task(task).scoring, tier)
    if not isinstance(scoring, ScoreFirstProbe):
        raise InputError(
            f"{task} has no score: the fastest probe with recall {scoring.recall_gate:g} wins."
        )
    verdict = score_point(scoring, recall, latency_ms)
    if as_json:
        click.echo(verdict.model_dump_json(indent=2, exclude={"winner", "marginal"}))
    else:
        show_verdict(make_console(), verdict)
    sys.exit(0 if verdict.passed else 1)
