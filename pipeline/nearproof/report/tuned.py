"""What `tune` found, on the terminal."""

from rich.console import Console

from nearproof.report.display import new_table, params_text, printable
from nearproof.tune.driver import Tuned


def show_tuned(console: Console, tuned: Tuned) -> None:
    table = new_table("probe", "params", "recall", "assured", "queries/s")
    for number, trial in enumerate(tuned.probes, 1):
        params = params_text(trial.params)
        table.add_row(
            str(number),
            printable(params[:120]),
            f"{trial.recall:.4f}",
            f"{trial.assured_recall:.4f}",
            f"{1000 / trial.latency_ms:,.0f}",
            style="bold" if number == 1 else "",
        )
    console.print(table, "")
    for note in tuned.notes:
        console.print(f"Note: {printable(note)}", style="yellow", soft_wrap=True)
    style = "bold green" if tuned.passes else "bold red"
    console.print(printable(tuned.verdict), style=style, soft_wrap=True)
