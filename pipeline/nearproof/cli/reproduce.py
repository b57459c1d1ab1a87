"""`nearproof reproduce`."""

import signal
import sys
from pathlib import Path
from typing import Any

import click

from nearproof.cli.options import FOLDER, PATH, RUNNER_NAMES, SHARE, option
from nearproof.errors import NearproofError

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_APPENDED = click.File("a", encoding="utf-8", lazy=False)


@click.command()
@click.argument("runs", nargs=-1, required=True, type=PATH)
@option("--tolerance", "X", "How far recall, quality and reward may move.", SHARE, default=0.01)
@option("--dataset", "NAME|PATH[:KEY]", "Where the run's data is now.")
@option("--queries", "PATH[:KEY]", "Where its queries are now.")
@option("--truth", "PATH[:KEY]", "Where its ground truth is now.")
@option("--audit", "PATH", "An organiser's verdict on how a transform was made.", _FILE)
@option("--built-in-rules", "", "Refuse a run whose rules are not those of a built-in task.")
@option("--ignore-time", "", "Check recall, quality and reward only, as on another machine.")
@click.option("--runner", type=RUNNER_NAMES, default="docker", help="local has no sandbox.")
@option("--out", "DIR", "The rerun's folder, or a folder of them. Default: runs/TASK-TIME.", FOLDER)
@option("--summary", "PATH", "Append the outcome to this file, in Markdown.", _APPENDED)
def reproduce(runs: tuple[Path, ...], tolerance: float, out: Path | None, **given: Any) -> None:
    """Check the hashes of runs, run them again, and compare the results.

    RUNS are the folders of runs, or folders that hold them. The exit status is 0 if all were
    reproduced, 1 if one differs, 2 if one fails its hash check, and 3 if the machine failed.
    It is 4 if nothing differs, but a figure that ranks could not be checked or confirmed.
    """
    from nearproof.display.console import make_console, show_progress
    from nearproof.runs.stored import load_runs
    from nearproof.sandbox.engines import choose_runner
    from nearproof.tools.reproduce.compare import UNDECIDED, Comparison, require_builtin_rules
    from nearproof.tools.reproduce.output import as_markdown, show_outcomes
    from nearproof.tools.reproduce.rerun import rerun

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stored, chosen = load_runs(runs), choose_runner(given["runner"])
    outcomes: dict[Path, Comparison | NearproofError] = {}
    for number, run in enumerate(stored, 1):
        folder = out / f"{number}-{run.task.name}" if out and len(stored) > 1 else out
        try:
            if given["built_in_rules"]:
                require_builtin_rules(run.task)
            with show_progress() as progress:
                again = rerun(run, given, folder, chosen, progress, given["audit"])
            outcomes[run.folder] = Comparison(run, again, tolerance, given["ignore_time"])
        except NearproofError as error:
            outcomes[run.folder] = error
    show_outcomes(make_console(), outcomes, tolerance)
    if summary := given["summary"]:
        summary.write(as_markdown(outcomes, tolerance))
    statuses = {outcome.exit_status for outcome in outcomes.values()}
    sys.exit(max(statuses - {0, UNDECIDED} or statuses))
