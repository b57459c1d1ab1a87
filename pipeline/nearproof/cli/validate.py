"""`nearproof validate`."""

import sys
from pathlib import Path

import click


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--task", required=True, metavar="TASK", help="Whose k, metric and rule apply.")
@click.option("--truth", metavar="PATH[:KEY]", help="Ground truth. --dataset may bring its own.")
@click.option("--dataset", metavar="NAME|PATH[:KEY]", help="Check against the vectors as well.")
@click.option("--queries", metavar="PATH[:KEY]", help="Queries, if the dataset has none.")
@click.option("--tier", metavar="NAME|PATH", help="A score tier, or your score_config.json.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def validate(
    paths: tuple[Path, ...],
    task: str,
    truth: str | None,
    dataset: str | None,
    queries: str | None,
    tier: str | None,
    as_json: bool,
) -> None:
    """Judge anyone's result files, and name each fault with its fix.

    PATHS are the HDF5 files of one entry, or folders that hold them.
    """
    from nearproof.data import load_dataset
    from nearproof.judge.reference import Reference
    from nearproof.judge.validation import find_results, validate_files
    from nearproof.report.display import make_console, show_progress
    from nearproof.report.judged import show_validation
    from nearproof.spec.scoring import choose_tier
    from nearproof.spec.search import load_search_task

    rules = load_search_task(task)
    scoring, files = choose_tier(rules.scoring, tier), find_results(paths)
    with show_progress() as progress:
        if dataset:
            reference = Reference.from_dataset(
                load_dataset(
                    dataset, queries, truth, metric=rules.metric, k=rules.k, progress=progress
                )
            )
        elif truth and not queries:
            reference = Reference.from_truth_file(truth, rules.metric, rules.k)
        else:
            raise click.UsageError("Give --truth, --dataset or both. --queries needs --dataset.")
        validation = validate_files(files, reference, scoring)
    if as_json:
        click.echo(validation.model_dump_json(indent=2))
    else:
        show_validation(make_console(), validation)
    sys.exit(0 if validation.verdict.passed else 1)
