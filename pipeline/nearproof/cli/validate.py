"""`nearproof validate`."""

import sys
from pathlib import Path

import click

from nearproof.cli import options
from nearproof.cli.options import option


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@option("--task", "TASK", "Whose k, metric and rule apply.", required=True)
@option("--truth", "PATH[:KEY]", "Ground truth. --dataset may bring its own.")
@option("--dataset", "NAME|PATH[:KEY]", "Check against the vectors as well.")
@options.queries
@options.tier
@options.strict
@options.as_json
def validate(
    paths: tuple[Path, ...], task: str, strict: bool, as_json: bool, **given: str | None
) -> None:
    """Judge anyone's result files, and name each fault with its fix.

    PATHS are the HDF5 files of one entry, or folders that hold them.
    """
    from nearproof.display.console import make_console, show_progress
    from nearproof.neighbours.evaluators import evaluator_of
    from nearproof.neighbours.judge.reference import Reference
    from nearproof.neighbours.judge.validation import find_results
    from nearproof.neighbours.kind import load_with_kind
    from nearproof.neighbours.terminal import show_validation

    rules, kind = load_with_kind(task)
    rules, files = rules.with_tier(given["tier"]), find_results(paths)
    dataset, queries, truth = given["dataset"], given["queries"], given["truth"]
    with show_progress() as progress:
        if dataset:
            data = rules.load(dataset, queries, truth, progress=progress)
            validation = kind.validate(rules, files, data, strict)
        elif not rules.validates_by_truth_alone:
            raise click.UsageError(f"{rules.name} is checked against its vectors: give --dataset.")
        elif truth and not queries:
            reference = Reference.from_truth_file(truth, rules.searched_metric, rules.k)
            validation = evaluator_of(rules).validate(files, reference, strict)
        else:
            raise click.UsageError("Give --truth, --dataset or both. --queries needs --dataset.")
    if as_json:
        click.echo(validation.model_dump_json(indent=2))
    else:
        show_validation(make_console(), validation, kind.record.time_heading)
    sys.exit(0 if validation.verdict.passed else 1)
