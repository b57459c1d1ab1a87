"""The multilingual task on the terminal: a run's nDCG and audits, and a fit's candidates."""

from pathlib import Path
from statistics import fmean

from rich.console import Console

from nearproof.align import Fit
from nearproof.judge.multilingual import Scorecard
from nearproof.report.display import new_table, printable
from nearproof.run.multilingual.audit import Audit
from nearproof.run.record import RunRecord


def show_transform(console: Console, record: RunRecord) -> None:
    if record.details:
        pools = Scorecard.model_validate(record.details).ndcg
        table = new_table("nDCG", *map(printable, pools))
        for code in sorted({code for scores in pools.values() for code in scores}):
            cells = (f"{scores[code]:.4f}" if code in scores else "" for scores in pools.values())
            table.add_row(code, *cells)
        means = (f"{fmean(scores.values()):.4f}" for scores in pools.values())
        table.add_row("mean", *means, style="bold")
        console.print("", table)
    audit = Audit.model_validate(record.audit)
    checks = ", ".join(name if holds else f"{name} FAILED" for name, holds in audit.checks.items())
    console.print()
    console.print(f"Integrity audit: {audit.integrity.replace('_', ' ')} ({checks}).")
    organiser = "none was given with --audit" if audit.organiser == "not_run" else audit.organiser
    console.print(f"Organiser's audit: {organiser}.")
    for finding in audit.findings:
        console.print(printable(finding), style="red", soft_wrap=True)


def show_fit(console: Console, fitted: Fit, out: Path) -> None:
    table = new_table("method", "settings", "cross-validated nDCG", "")
    for candidate in fitted.candidates:
        settings = dict(candidate.params)
        chosen = candidate is fitted.chosen
        table.add_row(
            str(settings.pop("method")),
            " ".join(f"{key}={value}" for key, value in settings.items()),
            f"{candidate.quality:.4f}",
            "< chosen" if chosen else "",
            style="bold green" if chosen else "",
        )
    console.print(table, "")
    console.print(f"Submission: {printable(str(out))}", soft_wrap=True)
