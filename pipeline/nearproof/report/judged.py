"""Datasets, verdicts and checked result files on the terminal."""

import os
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console

from nearproof.data import Dataset, cache_folder, multilingual
from nearproof.data.catalog import CATALOG
from nearproof.judge import Verdict
from nearproof.judge.faults import Fault
from nearproof.judge.validation import Validation
from nearproof.report.display import new_table, printable


def show_catalog(console: Console) -> None:
    table = new_table("dataset", "")
    for name, entry in CATALOG.items():
        table.add_row(name, entry.summary)
    for name in multilingual.NAMED:
        origin = "generated" if name == multilingual.DEMO else "Search-SWE's"
        table.add_row(name, f"{origin} vectors in ten languages")
    console.print(table)
    console.print(f"\nThey are kept in {printable(str(cache_folder()))}", soft_wrap=True)


def show_dataset(console: Console, dataset: Dataset) -> None:
    base = dataset.base
    facts = {
        "Dataset": dataset.label + (" (a generated demo)" if dataset.is_demo else ""),
        "Vectors": f"{base.rows:,} x {base.dim:,} {base.dtype} in {base.path}",
        "Queries": f"{len(dataset.queries):,}",
        "Truth": f"ready for k = {dataset.k} under {dataset.metric}",
        "Hash": dataset.hashes["base"],
    }
    for label, fact in facts.items():
        console.print(f"{label + ':':9}{printable(fact)}", soft_wrap=True)
    _show_notes(console, dataset.notes)


def show_verdict(console: Console, verdict: Verdict) -> None:
    word, style = ("PASSED", "bold green") if verdict.passed else ("FAILED", "bold red")
    console.print(f"{word}: {printable(verdict.reason)}", style=style, soft_wrap=True)
    if verdict.region:
        console.print(f"Region: {verdict.region}")
    if verdict.marginal:
        console.print("Marginal: it would fail at the low end of its interval.", style="yellow")


def show_validation(console: Console, validation: Validation) -> None:
    paths = [Path(file.file).absolute() for file in validation.files]
    shared = os.path.commonpath([path.parent for path in paths])
    names = [printable(str(path.relative_to(shared))) for path in paths]

    table = new_table("probe", "file", "recall", "95 % interval", "querytime", "")
    files_with: dict[Fault, list[str]] = {}
    for index, (name, file) in enumerate(zip(names, validation.files, strict=True)):
        figures = ["", "", ""]
        if probe := file.probe:
            interval = "{:.4f} to {:.4f}".format(*probe.recall_interval)
            figures = [f"{probe.recall:.4f}", interval, f"{probe.querytime:.4g} s"]
        mark = (
            "winner" if index == validation.verdict.winner else "" if file.is_valid else "invalid"
        )
        table.add_row(str(index + 1), name, *figures, mark)
        for fault in file.faults:
            files_with.setdefault(fault, []).append(name)
    console.print(table, "")

    for fault, (first, *others) in files_with.items():
        where = f"{first} and {len(others)} more" if others else first
        line = f"{fault.severity}: {where}: {printable(fault.finding)} {fault.fix}"
        console.print(line, style="red" if fault.severity == "error" else "yellow", soft_wrap=True)
    _show_notes(console, validation.notes)
    show_verdict(console, validation.verdict)


def _show_notes(console: Console, notes: Iterable[str]) -> None:
    for note in notes:
        console.print(f"Note: {printable(note)}", style="yellow", soft_wrap=True)
