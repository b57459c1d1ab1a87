"""`nearproof fit`."""

from pathlib import Path

import click


@click.command()
@click.argument("task")
@click.option("--dataset", metavar="NAME|DIR", help="What to fit to. Default: a small demo.")
@click.option(
    "--out", type=click.Path(path_type=Path), required=True, help="A new or empty folder."
)
@click.option(
    "--method",
    metavar="NAME",
    help="identity, centering, components, whitening, general or pool. Default: the best.",
)
def fit(task: str, dataset: str | None, out: Path, method: str | None) -> None:
    """Fit a multilingual transform, and write it as a submission that needs only numpy.

    The method and its settings are chosen by cross-validation on the development queries.
    Held-out queries are never read.
    """
    from nearproof import align
    from nearproof.data.cache import writing
    from nearproof.data.multilingual import locate
    from nearproof.data.multilingual.layout import Folder
    from nearproof.errors import InputError
    from nearproof.report.display import make_console, show_progress
    from nearproof.report.multilingual import show_fit
    from nearproof.spec.multilingual import load_multilingual_task

    rules = load_multilingual_task(task)
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder: give another --out")
    with show_progress() as progress:
        data = Folder(locate(dataset or rules.demo, progress), rules.k)
        pools, texts = data.pools("development"), data.texts(progress)
        fitted = align.fit(pools, texts, k=rules.k, method=method, progress=progress)
    with writing(out):
        fitted.save(out)
    show_fit(make_console(), fitted, out)
