"""Shows the candidates that `nearproof fit` tried."""

from pathlib import Path

from rich.console import Console

from nearproof.display.console import new_table, printable
from nearproof.entries.multilingual import Fit


def show_fit(console: Console, fitted: Fit, out: Path) -> None:
    table = new_table("method", "settings", "cross-validated nDCG", "")
    for candidate in fitted.candidates:
        method = str(candidate.params["method"])
        settings = " ".join(f"{k}={v}" for k, v in candidate.params.items() if k != "method")
        mark, style = ("< chosen", "bold green") if candidate is fitted.chosen else ("", "")
        table.add_row(method, settings, f"{candidate.quality:.4f}", mark, style=style)
    console.print(table, "")
    console.print(f"Submission: {printable(str(out))}", soft_wrap=True)
