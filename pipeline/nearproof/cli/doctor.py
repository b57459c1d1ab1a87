"""`nearproof doctor`."""

import sys

import click

from nearproof.cli.options import RUNNER_NAMES, named_runner
from nearproof.errors import MachineError


@click.command()
@click.option("--runner", type=RUNNER_NAMES, help="Default: the first that is here.")
def doctor(runner: str | None) -> None:
    """Show which limits this machine really enforces.

    Starts a small container, reads its limits back from inside, and then tries to break them.
    """
    from nearproof.display.console import make_console, printable, show_notes, show_progress
    from nearproof.report.terminal import limit_table
    from nearproof.spec.units import format_size
    from nearproof.tools.doctor import examine

    chosen = named_runner(runner, [])
    with show_progress() as progress:
        checkup = examine(chosen, progress)
    console, host = make_console(), chosen.host()
    engine = checkup.environment.engine or "No engine"
    summary = f"{engine}. CPUs: {host.cpus}. Memory: {format_size(host.memory_bytes)}."
    console.print(printable(summary), style="bold")
    console.print("", limit_table(checkup.limits))
    console.print()
    for trial, held in checkup.trials.items():
        console.print(f"{'yes' if held else 'NO ':4} {trial}", style="" if held else "yellow")
    show_notes(console, checkup.environment.notes)
    if not checkup.healthy:
        console.print("Runs here work, but not under every limit. Each run.json says which held.")
        sys.exit(MachineError.exit_status)
