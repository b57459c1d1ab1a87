"""`nearproof plan`."""

import sys
from typing import Any

import click

from nearproof.cli import options
from nearproof.cli.options import option


@click.command()
@click.argument("task")
@option("--rows", "N", "Like 100M. Default: the task's official size.")
@option("--query-count", "N", "Queries to plan for. Default: 100K, or a runbook's own.")
@option("--dataset", "NAME|PATH[:KEY]", "Sample vectors, ideally 1M. Default: the demo.")
@options.queries
@option("--runner", "NAME", "For the trials, where the entry has no model.", options.RUNNER_NAMES)
@options.memory
@options.cpus
@options.rehearse
@options.as_json
def plan(task: str, rows: str | None, query_count: str | None, as_json: bool, **given: Any) -> None:
    """Project our entry's memory, disk and time against a task's limits.

    It builds two small indexes on this machine. The exit status is 1 if a limit would be broken.
    """
    from nearproof.display.console import make_console, show_progress
    from nearproof.neighbours.rules import load_neighbour_task
    from nearproof.neighbours.stream_rules import StreamingTask
    from nearproof.sandbox.engines.local import LocalRunner
    from nearproof.tools.plan import outlook as planning
    from nearproof.tools.plan.output import outlook_json, show_outlook
    from nearproof.tools.plan.projection import by_model
    from nearproof.tools.plan.stream import plan_stream
    from nearproof.tools.plan.trials import by_trials

    rules = load_neighbour_task(task)
    planned = planning.parse_count(rows) if rows else rules.official_rows
    if not planned:
        raise click.UsageError(f"{rules.name} has no official size: give --rows.")
    is_stream = isinstance(rules, StreamingTask)
    book = rules.official_runbook if isinstance(rules, StreamingTask) else None
    count = planning.parse_count(query_count or (str(book.queries) if book else "100K"))
    request = options.request_of(given["memory"], given["cpus"], None, given["rehearse"], task=task)
    is_modelled = rules.has_queries and not rules.workload.entry_of and not is_stream
    runner = LocalRunner() if is_modelled else options.named_runner(given["runner"], [request])
    with show_progress() as progress:
        data = rules.load(given["dataset"], given["queries"], progress=progress)
        count = count if rules.has_queries else planned
        run = planning.Planned(request, rules, data, planned, count, runner, progress)
        project = by_model if is_modelled else by_trials
        outlook = plan_stream(run) if is_stream else planning.plan(run, project)
    if as_json:
        click.echo(outlook_json(outlook))
    else:
        show_outlook(make_console(), outlook)
    sys.exit(0 if outlook.fits else 1)
