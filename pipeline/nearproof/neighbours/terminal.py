"""Verdicts and checked result files on the terminal."""

import os
from pathlib import Path

from rich.console import Console

from nearproof.display.console import new_table, printable, show_notes
from nearproof.neighbours.judge.faults import Fault
from nearproof.neighbours.judge.validation import Validation
from nearproof.neighbours.record import BY_2026
from nearproof.neighbours.scoring.rule import Verdict
from nearproof.runs.ranking import cell


def show_verdict(console: Console, verdict: Verdict) -> None:
    word, style = ("PASSED", "bold green") if verdict.passed else ("FAILED", "bold red")
    console.print(f"{word}: {printable(verdict.reason)}", style=style, soft_wrap=True)
    if verdict.region:
        console.print(f"Region: {verdict.region}")
    if verdict.marginal:
        marginal = "Marginal: it would fail at the low end of recall's 95 % confidence interval."
        console.print(marginal, style="yellow")


def show_validation(
    console: Console, validation: Validation, time_heading: str = "querytime"
) -> None:
    paths = [Path(file.file).absolute() for file in validation.files]
    shared = os.path.commonpath([path.parent for path in paths])
    names = [printable(str(path.relative_to(shared))) for path in paths]

    has_2026 = any(file.probe and file.probe.recall_2026 is not None for file in validation.files)
    headings = ["recall", "95 % interval", *[BY_2026] * has_2026, time_heading]
    table = new_table("probe", "file", *headings, "")
    files_with: dict[Fault, list[str]] = {}
    for index, (name, file) in enumerate(zip(names, validation.files, strict=True)):
        figures = [""] * len(headings)
        if probe := file.probe:
            interval = "{:.4f} to {:.4f}".format(*probe.recall_interval)
            figures = [f"{probe.recall:.4f}", interval, f"{probe.querytime:.4g} s"]
            figures[2:2] = [cell("recall", probe.recall_2026)] * has_2026
        mark = "winner" if index == validation.verdict.winner else ""
        table.add_row(str(index + 1), name, *figures, mark if file.is_valid else "invalid")
        for fault in file.faults:
            files_with.setdefault(fault, []).append(name)
    console.print(table, "")

    for fault, (first, *others) in files_with.items():
        where = f"{first} and {len(others)} more" if others else first
        line = f"{fault.severity}: {where}: {printable(fault.finding)} {fault.fix}"
        console.print(line, style="red" if fault.severity == "error" else "yellow", soft_wrap=True)
    show_notes(console, validation.notes)
    show_verdict(console, validation.verdict)
