"""`nearproof data`."""

from pathlib import Path
from typing import Any

import click

from nearproof.cli import options
from nearproof.cli.options import PATH, option


@click.command()
@click.argument("dataset", required=False, metavar="[NAME|PATH[:KEY]]")
@option("--task", "TASK", "Whose metric and k to use. A PATH needs one.")
@options.queries
@options.truth
@option(
    "--save-truth",
    "PATH",
    "Write the ground truth as a new file, or a runbook's as a folder.",
    PATH,
)
def data(dataset: str | None, task: str | None, save_truth: Path | None, **beside: Any) -> None:
    """Fetch or check a dataset, and compute its ground truth if it has none.

    With no argument, lists the datasets that have a name.
    """
    from nearproof.data import load_dataset
    from nearproof.data.catalog import CATALOG, find_name
    from nearproof.display.console import make_console, show_progress
    from nearproof.neighbours.rules import load_neighbour_task
    from nearproof.tools.data import folder_datasets, show_catalog, show_dataset, store_truth

    folders = folder_datasets()
    if dataset is None or dataset in folders:
        if task or save_truth or any(beside.values()):
            raise click.UsageError("The options apply to a dataset of a search task: name one.")
        if dataset is None:
            return show_catalog(make_console())
        with show_progress() as progress:
            folder = folders[dataset][1](progress)
        return click.echo(folder)

    name = find_name(dataset)
    task = task or (CATALOG[name].task if name else None)
    rules = load_neighbour_task(task) if task else None
    if rules is None and name is None:
        names = ", ".join([*CATALOG, *folders])
        raise click.UsageError(f"Give one of {names}, or a path and --task for its metric and k.")
    if save_truth and save_truth.exists():
        raise click.BadParameter("that file exists, and is left alone.", param_hint="--save-truth")
    if save_truth and rules and not rules.has_queries:
        raise click.UsageError("--save-truth needs queries, and a graph's sample is secret.")
    with show_progress() as progress:
        if rules:
            loaded = rules.load(dataset, beside["queries"], beside["truth"], progress=progress)
        else:
            own = CATALOG[str(name)]
            loaded = load_dataset(dataset, **beside, metric=own.metric, k=own.k, progress=progress)
    if save_truth:
        store_truth(save_truth, loaded)
    return show_dataset(make_console(), loaded)
