"""`nearproof fit`."""

from pathlib import Path

import click

from nearproof.cli.options import PATH, option


@click.command()
@click.argument("task")
@option("--dataset", "NAME|DIR", "What to fit to. Default: a small demo.")
@option("--out", "DIR", "A new or empty folder.", PATH, required=True)
@option("--method", "NAME", "Try only identity, centering, components, whitening, general or pool.")
def fit(task: str, dataset: str | None, out: Path, method: str | None) -> None:
    """Fit a multilingual transform, and write it as a submission that needs only numpy.

    The method and its settings are chosen by cross-validation on the development queries.
    Held-out queries are never read.
    """
    from nearproof.data.cache import writing
    from nearproof.display.console import make_console, show_progress
    from nearproof.entries import multilingual
    from nearproof.errors import InputError
    from nearproof.kinds.multilingual.data import locate
    from nearproof.kinds.multilingual.data.layout import Folder
    from nearproof.kinds.multilingual.rules import load_multilingual_task
    from nearproof.paths import is_taken
    from nearproof.tools.fit import show_fit

    rules = load_multilingual_task(task)
    if is_taken(out):
        raise InputError(f"{out} is not an empty folder: give another --out")
    with show_progress() as progress:
        data = Folder(locate(dataset or rules.demo, progress), rules.k)
        pools, texts = data.pools("development"), data.texts(progress)
        fitted = multilingual.fit(pools, texts, k=rules.k, method=method, progress=progress)
    with writing(out):
        fitted.save(out)
    show_fit(make_console(), fitted, out)
