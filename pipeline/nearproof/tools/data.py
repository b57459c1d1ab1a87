"""Lists and describes datasets."""

from collections.abc import Callable
from pathlib import Path

from rich.console import Console

from nearproof.data import Dataset, Stream, cache_folder
from nearproof.data.catalog import CATALOG
from nearproof.data.sparse import is_sparse
from nearproof.data.step_truth import step_file
from nearproof.data.truth import write_truth
from nearproof.display.console import new_table, printable, show_notes
from nearproof.progress import Progress
from nearproof.runs.kind import KINDS, find_kind
from nearproof.runs.results import write_gold


def folder_datasets() -> dict[str, tuple[str, Callable[[Progress], Path]]]:
    return {name: each for kind in KINDS for name, each in find_kind(kind).datasets.items()}


def show_catalog(console: Console) -> None:
    table = new_table("dataset", "")
    for name, entry in CATALOG.items():
        table.add_row(name, entry.summary)
    for name, (summary, _) in folder_datasets().items():
        table.add_row(name, summary)
    console.print(table)
    console.print(f"\nThey are kept in {printable(str(cache_folder()))}", soft_wrap=True)


def store_truth(path: Path, dataset: Dataset) -> None:
    """In big-ann's format for a runbook or under one of its suffixes, and otherwise in SISAP's."""
    if isinstance(dataset, Stream):
        for number in dataset.runbook.searches:
            write_truth(step_file(path, number), dataset.truth_at(number), dataset.metric)
    elif path.suffix.lower() in (".ibin", ".gt", ".gt100"):
        write_truth(path, dataset.truth, dataset.metric)
    else:
        write_gold(path, dataset.truth)


def show_dataset(console: Console, dataset: Dataset) -> None:
    base = dataset.base
    stored = "sparse" if is_sparse(dataset.queries) else base.dtype
    facts = {
        "Dataset": dataset.label + (" (a generated demo)" if dataset.is_demo else ""),
        "Vectors": f"{base.rows:,} x {base.dim:,} {stored} in {base.path}",
        "Queries": f"{dataset.query_count:,}",
        "Truth": f"ready for k = {dataset.k} under {dataset.metric}",
        "Hash": dataset.hashes["base"],
    }
    for name, file in dataset.beside_rows.items():
        facts[name.capitalize()] = f"{file.dim:,} columns in {file.path}"
    if dataset.samples:
        facts["Samples"] = f"{dataset.samples.rows:,} queries to train on"
    if isinstance(dataset, Stream):
        book = dataset.runbook
        facts["Runbook"] = f"{len(book.steps):,} steps, with up to {max(book.alive):,} rows alive"
    for label, fact in facts.items():
        console.print(f"{label + ':':9}{printable(fact)}", soft_wrap=True)
    show_notes(console, dataset.notes)
