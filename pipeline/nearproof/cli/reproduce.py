"""`nearproof reproduce`."""

import signal
import sys
from pathlib import Path
from typing import TextIO

import click

from nearproof.errors import NearproofError


@click.command()
@click.argument("runs", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1),
    default=0.01,
    show_default=True,
    metavar="X",
    help="How far recall, quality and reward may move.",
)
@click.option("--dataset", metavar="NAME|PATH[:KEY]", help="Where the run's data is now.")
@click.option("--queries", metavar="PATH[:KEY]", help="Where its queries are now.")
@click.option("--truth", metavar="PATH[:KEY]", help="Where its ground truth is now.")
@click.option(
    "--audit",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="An organiser's verdict on how a transform was made.",
)
@click.option(
    "--runner",
    type=click.Choice(["docker", "local"]),
    default="docker",
    show_default=True,
    help="local runs the submission with no sandbox.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The rerun's folder, or for several a folder of them. Default: runs/TASK-TIME.",
)
@click.option(
    "--summary",
    type=click.File("a", encoding="utf-8", lazy=False),
    help="Append the outcome to this file, in Markdown.",
)
def reproduce(
    runs: tuple[Path, ...],
    tolerance: float,
    runner: str,
    out: Path | None,
    summary: TextIO | None,
    audit: Path | None,
    **moved: str | None,
) -> None:
    """Check the hashes of runs, run them again, and compare the results.

    RUNS are the folders of runs, or folders that hold them. The exit status is 0 if all were
    reproduced, 1 if one differs, 2 if one fails its hash check, and 3 if the machine failed.
    """
    from nearproof.report.display import make_console, show_progress
    from nearproof.report.reproduced import as_markdown, show_outcomes
    from nearproof.reproduce.compare import Comparison
    from nearproof.reproduce.rerun import rerun
    from nearproof.run.stored import load_runs
    from nearproof.runner.choose import choose_runner

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stored, chosen = load_runs(runs), choose_runner(runner)
    outcomes: dict[Path, Comparison | NearproofError] = {}
    for number, run in enumerate(stored, 1):
        folder = out / f"{number}-{run.task.name}" if out and len(stored) > 1 else out
        try:
            with show_progress() as progress:
                again = rerun(run, moved, folder, chosen, progress, audit)
            outcomes[run.folder] = Comparison(run, again, tolerance)
        except NearproofError as error:
            outcomes[run.folder] = error
    show_outcomes(make_console(), outcomes, tolerance)
    if summary:
        summary.write(as_markdown(outcomes, tolerance))
    sys.exit(max(outcome.exit_status for outcome in outcomes.values()))
