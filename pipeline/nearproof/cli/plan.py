"""`nearproof plan`."""

import sys
from typing import Any

import click

from nearproof.cli import options
from nearproof.cli.options import option


@click.command()
@click.argument("task")
@option("--rows", "N", "Like 100M. Default: the task's official size.")
@option("--query-count", "N", "How many queries to plan for.", default="100K")
@option("--dataset", "NAME|PATH[:KEY]", "Sample vectors, ideally 1M. Default: the demo.")
@options.queries
@option("--runner", "NAME", "For the trials of a graph or a sparse task.", options.RUNNER_NAMES)
@options.memory
@options.cpus
@options.rehearse
@options.as_json
def plan(task: str, rows: str | None, query_count: str, as_json: bool, **given: Any) -> None:
    """Project our entry's memory, disk and time against a task's limits.

    It builds two small indexes on this machine. The exit status is 1 if a limit would be broken.
    """
    from nearproof.display.console import make_console, show_progress
    from nearproof.neighbours.rules import load_neighbour_task
    from nearproof.sandbox.engines.local import LocalRunner
    from nearproof.tools.plan import outlook as planning
    from nearproof.tools.plan.output import outlook_json, show_outlook
    from nearproof.tools.plan.projection import by_model
    from nearproof.tools.plan.trials import by_trials

    rules = load_neighbour_task(task)
    planned = planning.parse_count(rows) if rows else rules.official_rows
    if not planned:
        raise click.UsageError(f"{rules.name} has no official size: give --rows.")
    count = planning.parse_count(query_count)
    request = options.request_of(given["memory"], given["cpus"], None, given["rehearse"], task=task)
    is_modelled = rules.has_queries and not rules.workload.entry_of
    runner = LocalRunner() if is_modelled else options.named_runner(given["runner"], [request])
    with show_progress() as progress:
        data = rules.load(given["dataset"], given["queries"], progress=progress)
        count = count if rules.has_queries else planned
        run = planning.Planned(request, rules, data, planned, count, runner, progress)
        outlook = planning.plan(run, by_model if is_modelled else by_trials)
    if as_json:
        click.echo(outlook_json(outlook))
    else:
        show_outlook(make_console(), outlook)
    sys.exit(0 if outlook.fits else 1)
