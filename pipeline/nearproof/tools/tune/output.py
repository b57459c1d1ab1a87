"""What `tune` found, on the terminal."""

from rich.console import Console

from nearproof.display.console import new_table, params_text, printable, show_notes
from nearproof.neighbours.tuning.driver import Tuned


def show_tuned(console: Console, tuned: Tuned, rate_heading: str = "queries/s") -> None:
    table = new_table("probe", "params", "recall", "assured", rate_heading)
    for number, trial in enumerate(tuned.probes, 1):
        params, style = printable(params_text(trial.params)[:120]), "bold" if number == 1 else ""
        recalls = f"{trial.recall:.4f}", f"{trial.assured_recall:.4f}"
        table.add_row(str(number), params, *recalls, f"{1000 / trial.latency_ms:,.0f}", style=style)
    console.print(table, "")
    show_notes(console, tuned.notes)
    style = "bold green" if tuned.passes else "bold red"
    console.print(printable(tuned.verdict), style=style, soft_wrap=True)
