"""Lists and describes datasets."""

from collections.abc import Callable
from pathlib import Path

from rich.console import Console

from nearproof.data import Dataset, cache_folder
from nearproof.data.catalog import CATALOG
from nearproof.data.sparse import is_sparse
from nearproof.display.console import new_table, printable, show_notes
from nearproof.progress import Progress
from nearproof.runs.kind import KINDS, find_kind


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
    for label, fact in facts.items():
        console.print(f"{label + ':':9}{printable(fact)}", soft_wrap=True)
    show_notes(console, dataset.notes)
