"""`nearproof data`."""

from pathlib import Path

import click


@click.command()
@click.argument("dataset", required=False, metavar="[NAME|PATH[:KEY]]")
@click.option("--task", metavar="TASK", help="Whose metric and k to use. A PATH needs one.")
@click.option("--queries", metavar="PATH[:KEY]", help="Queries, if the dataset has none.")
@click.option("--truth", metavar="PATH[:KEY]|exact", help="Ground truth to verify, or compute it.")
@click.option(
    "--save-truth",
    type=click.Path(path_type=Path),
    help="Write the ground truth as a new SISAP gold file.",
)
def data(
    dataset: str | None,
    task: str | None,
    queries: str | None,
    truth: str | None,
    save_truth: Path | None,
) -> None:
    """Fetch or check a dataset, and compute its ground truth if it has none.

    With no argument, lists the datasets that have a name.
    """
    from nearproof.data import load_dataset, multilingual
    from nearproof.data.catalog import CATALOG, find_name
    from nearproof.judge.results import write_gold
    from nearproof.report.display import make_console, show_progress
    from nearproof.report.judged import show_catalog, show_dataset
    from nearproof.spec.search import load_search_task

    if dataset is None or dataset in multilingual.NAMED:
        if task or queries or truth or save_truth:
            raise click.UsageError("The options apply to a dataset of a search task: name one.")
        if dataset is None:
            return show_catalog(make_console())
        with show_progress() as progress:
            folder = multilingual.locate(dataset, progress)
        return click.echo(folder)

    name = find_name(dataset)
    rules = load_search_task(task) if task else CATALOG[name] if name else None
    if rules is None:
        names = ", ".join([*CATALOG, *multilingual.NAMED])
        raise click.UsageError(f"Give one of {names}, or a path and --task for its metric and k.")
    if save_truth and save_truth.exists():
        raise click.BadParameter("that file exists, and is left alone.", param_hint="--save-truth")
    with show_progress() as progress:
        loaded = load_dataset(
            dataset, queries, truth, metric=rules.metric, k=rules.k, progress=progress
        )
    if save_truth:
        write_gold(save_truth, loaded.truth)
    return show_dataset(make_console(), loaded)
