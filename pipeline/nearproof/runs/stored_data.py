"""Finds a stored run's data again, and checks that it is the same."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from nearproof.errors import InputError
from nearproof.runs.folder import StoredRun
from nearproof.runs.kind import map_paths
from nearproof.runs.record import DataRecord

Sources = Mapping[str, str | None]
"""Values of --dataset, --queries and --truth."""


def sources_of(run: StoredRun, data: DataRecord, moved: Sources) -> Iterator[str | None]:
    """A relative path counts from the run's folder, so that a run can travel with its data."""
    for option in ("dataset", "queries", "truth"):
        source = None if moved.get("dataset") else data.source.get(option)
        source = source and map_paths(run.task, source, lambda path: str(run.folder / path))
        yield moved.get(option) or source


@contextmanager
def loading_again() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} If data has moved, give --dataset or --queries.") from None


def require_same_data(dataset: str | None, found: DataRecord, recorded: DataRecord) -> None:
    differing = sorted({part for part, _ in found.hashes.items() ^ recorded.hashes.items()})
    if found.is_demo and dataset == recorded.label:
        # Floating point makes the last bits of what is generated depend on the CPU and on numpy.
        differing = ["queries"] * ("queries" in differing and bool(found.source.get("queries")))
    if differing:
        raise InputError(
            f"{dataset} is not the data of this run: the hash of its {' and '.join(differing)} "
            "differs from the record's."
        )
    for name in ("rows", "dim", "queries"):
        if (now := getattr(found, name)) != (was := getattr(recorded, name)):
            raise InputError(f"the record gives its data's {name} as {was:,}, and not as {now:,}.")
