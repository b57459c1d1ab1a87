"""`nearproof explain`."""

from pathlib import Path

import click

from nearproof.cli.options import PATH, option
from nearproof.errors import InputError


@click.command()
@click.argument("run", type=PATH)
@option("--probe", "N", "Default: the one that counts, or else the best.", click.IntRange(1))
@option("--worst", "N", "How many queries to list.", click.IntRange(0, 1000), default=5)
@option("--dataset", "NAME|PATH[:KEY]", "Where the run's data is now.")
@option("--queries", "PATH[:KEY]", "Where its queries are now.")
@option("--truth", "PATH[:KEY]", "Where its ground truth is now.")
def explain(run: Path, probe: int | None, worst: int, **moved: str | None) -> None:
    """Show where a run's recall goes, and how long single queries take.

    RUN is the folder of a run. It gets a page with charts, and `nearproof report` then draws them
    too. No code of the submission is run.
    """
    from nearproof.display.console import make_console, printable, show_notes, show_progress
    from nearproof.tools.explain import output
    from nearproof.tools.explain.findings import examine
    from nearproof.tools.explain.stored import chosen_probe, keep, load_one

    (stored, task, record), console = load_one(run), make_console()
    output.show_verdict(console, stored)
    if not (chosen := chosen_probe(record, probe)):
        return console.print("It has no answers to explain.")
    output.show_gate(console, task, record, chosen)
    output.show_latencies(console, record)
    with show_progress() as progress:
        findings = examine(stored, chosen, moved, worst, progress)
    output.show_findings(console, task, findings)
    if record.is_judged and chosen is chosen_probe(record, None):
        try:
            page = keep(stored, findings.explanation)
        except (OSError, InputError) as error:
            return show_notes(console, [f"The charts could not be written: {error}"])
        console.print(f"\nCharts: {printable(str(page))}", soft_wrap=True)
