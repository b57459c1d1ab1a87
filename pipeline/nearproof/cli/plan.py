"""`nearproof plan`."""

import sys

import click


@click.command()
@click.argument("task")
@click.option("--rows", metavar="N", help="Like 100M. Default: the task's official size.")
@click.option("--query-count", metavar="N", default="100K", show_default=True)
@click.option(
    "--dataset", metavar="NAME|PATH[:KEY]", help="For the trial, best 1M rows. Default: the demo."
)
@click.option("--queries", metavar="PATH[:KEY]", help="For the trial, if the dataset has none.")
@click.option("--memory", metavar="SIZE", help="Replace the task's memory limit, like 2g.")
@click.option(
    "--cpus", type=click.FloatRange(0, min_open=True), metavar="N", help="Replace its CPU limit."
)
@click.option("--rehearse", is_flag=True, help="Shrink the memory limit with the rows.")
@click.option("--json", "as_json", is_flag=True, help="Print the projection as JSON.")
def plan(
    task: str,
    rows: str | None,
    query_count: str,
    dataset: str | None,
    queries: str | None,
    memory: str | None,
    cpus: float | None,
    rehearse: bool,
    as_json: bool,
) -> None:
    """Project our entry's memory, disk and time against a task's limits.

    It builds two small indexes on this machine. The exit status is 1 if a limit would be broken.
    """
    from nearproof.data import load_dataset
    from nearproof.planning import parse_count, plan_run
    from nearproof.report.display import make_console, show_progress
    from nearproof.report.outlook import outlook_json, show_outlook
    from nearproof.runner.local import LocalRunner
    from nearproof.spec.limits import Overrides
    from nearproof.spec.search import load_search_task
    from nearproof.spec.units import parse_size

    rules = load_search_task(task)
    planned = parse_count(rows) if rows else rules.official_rows
    if not planned:
        raise click.UsageError(f"{rules.name} has no official size: give --rows.")
    count = parse_count(query_count)
    overrides = Overrides(cpus, parse_size(memory) if memory else None, rehearse=rehearse)
    with show_progress() as progress:
        data = load_dataset(
            dataset or rules.demo, queries, metric=rules.metric, k=rules.k, progress=progress
        )
        outlook = plan_run(rules, data, planned, count, LocalRunner().host(), overrides, progress)
    if as_json:
        click.echo(outlook_json(outlook))
    else:
        show_outlook(make_console(), outlook)
    sys.exit(0 if outlook.fits else 1)
