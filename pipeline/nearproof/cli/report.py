"""`nearproof report`."""

from pathlib import Path

import click

from nearproof.cli.options import FOLDER, PATH, option


@click.command()
@click.argument("runs", nargs=-1, required=True, type=PATH)
@option("--out", "DIR", "Where to write report.html, .csv and .json.", FOLDER, default="runs")
def report(runs: tuple[Path, ...], out: Path) -> None:
    """Rank runs by their task's rule: a table, CSV, JSON and a page of charts.

    RUNS are the folders of runs, or folders that hold them.
    """
    from nearproof import api
    from nearproof.display.console import make_console, printable
    from nearproof.report.files import write_report
    from nearproof.report.tables import show_boards

    boards, console = api.load_boards(runs), make_console()
    show_boards(console, boards)
    for path in write_report(boards, out):
        console.print(f"{path.suffix[1:].upper() + ':':6}{printable(str(path))}", soft_wrap=True)
