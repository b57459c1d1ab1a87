"""The command of an exported SISAP entry, in the organisers' container: no host directs it."""

import json
import math
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Literal

import click
import numpy as np
from pydantic import BaseModel
from threadpoolctl import threadpool_limits

from nearproof.data.formats import Location, open_matrix
from nearproof.data.locate import BASE_KEYS, QUERY_KEYS, label_of, size_of
from nearproof.data.prepare import prepare_base, read_queries
from nearproof.data.vectors import Array
from nearproof.errors import NearproofError
from nearproof.judge.probes import official_task, result_folder
from nearproof.judge.results import Metadata, write_result
from nearproof.progress import silent
from nearproof.runner.local import LocalRunner
from nearproof.spec.scoring import Flavour
from nearproof.spec.search import SearchTask
from nearproof.spec.submission import Probes, Submission
from nearproof.stage.cgroup import Cgroup
from nearproof.stage.search import Searcher

CODE = "submission"
ENTRY_FILE = "entry.json"
_BUILT_FILE = "built.json"
_SAVED = "saved"
_WARM_UP_QUERIES = 256


class Entry(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    task: SearchTask
    submission: Submission
    flavour: Flavour
    seed: int


class _Built(BaseModel, frozen=True):
    """What the search has to know of the build, whose dataset it may not see."""

    format_version: Literal[1] = 1
    data: str
    size: str
    probes: Probes
    buildtime_s: float


class _Entrant:
    """Makes the calls that a run's host would make of its stages."""

    def __init__(self, folder: Path, k: int | None, dataset: str | None, scratch: str) -> None:
        self.entry = Entry.model_validate_json((folder / ENTRY_FILE).read_bytes())
        task, submission = self.entry.task, self.entry.submission
        self.matrix = matrix = open_matrix(Location.parse(dataset), BASE_KEYS) if dataset else None
        base = matrix and (
            matrix.alone or prepare_base(matrix, normalise=False, progress=silent)[0]
        )
        memory_bytes, threads = _limits()
        context = {
            "metric": task.metric,
            "k": k or task.k,
            "recall_gate": task.scoring.recall_gate,
            "memory_bytes": memory_bytes,
            "storage_bytes": task.limits.storage_bytes or memory_bytes,
            "threads": threads,
            "seed": self.entry.seed,
            "scratch_dir": scratch,
            "dataset_path": base and base.path,
            "dataset_offset_bytes": base.offset_bytes if base else 0,
        }
        layout = {key: getattr(base, key, None) for key in ("rows", "dim", "dtype", "stride_bytes")}
        vectors = layout | {"mapped": task.vectors == "mapped"}
        self.searcher = Searcher(silent)
        file = str(folder / CODE / submission.file)
        self.searcher.open(file, submission.class_name, context, vectors)
        threadpool_limits(threads)  # they count the host's cores, not the container's

    def build(self) -> None:
        assert self.matrix
        submission, started = self.entry.submission, perf_counter()
        reply = self.searcher.build(submission.settings, ask_probes=not submission.probes)
        self.built = _Built(
            buildtime_s=perf_counter() - started,
            data=label_of(self.matrix.location.path),
            size=size_of(self.matrix),
            probes=submission.probes or reply.fields["probes"] or [{}],
        )

    def save(self, folder: Path) -> None:
        self.searcher.save(str(folder / _SAVED))
        (folder / _BUILT_FILE).write_text(self.built.model_dump_json(), encoding="utf-8")

    def load(self, folder: Path) -> None:
        self.built = _Built.model_validate_json((folder / _BUILT_FILE).read_bytes())
        self.searcher.load(str(folder / _SAVED))

    def search(self, queries: Array, results: Path) -> None:
        entry, task, built = self.entry, self.entry.task, self.built
        folder = result_folder(task.scoring, entry.flavour, built.data, built.size, task.name, None)
        shape = (_WARM_UP_QUERIES, queries.shape[1])
        warm_up = np.random.default_rng(entry.seed).standard_normal(shape, np.float32)
        warm_up /= np.linalg.norm(warm_up, axis=1, keepdims=True)
        for number, params in enumerate(built.probes, 1):
            self.searcher.warm_up(warm_up, params)
            found = self.searcher.search(queries.copy(), params)
            metadata = Metadata(
                algo=entry.submission.name,
                data=built.data,
                size=built.size,
                task=official_task(task.name),
                params=json.dumps(params),
                buildtime_s=built.buildtime_s,
                querytime_s=found.fields["seconds"],
            )
            path = results / folder / f"probe-{number:02}.h5"
            write_result(path, *_ascending(**found.arrays), metadata, entry.flavour)
            click.echo(f"{path}: {metadata.querytime_s:.3g} s")


def _limits() -> tuple[int, int]:
    """The container's memory in bytes, and its threads."""
    host, cgroup = LocalRunner().host(), Cgroup()
    memory_bytes = min(host.memory_bytes, cgroup.memory_limit() or host.memory_bytes)
    return memory_bytes, min(host.cpus, math.ceil(cgroup.cpu_limit()))


def _read_queries(name: str) -> Array:
    return read_queries(open_matrix(Location.parse(name), QUERY_KEYS), normalise=False)


def _ascending(ids: Array, distances: Array) -> tuple[Array, Array]:
    distances = np.where(ids < 0, np.inf, distances)
    order = np.argsort(distances, axis=1, kind="stable")
    return np.take_along_axis(ids, order, 1), np.take_along_axis(distances, order, 1)


@click.command()
@click.argument("entry", type=click.Path(exists=True, path_type=Path))
@click.option("--dataset", metavar="PATH[:KEY]")
@click.option("--queries", metavar="PATH[:KEY]")
@click.option("--index", type=click.Path(path_type=Path), help="A folder to save to or load from.")
@click.option("--results", type=click.Path(path_type=Path), default=".")
@click.option("--k", type=click.IntRange(1))
def main(
    entry: Path,
    dataset: str | None,
    queries: str | None,
    index: Path | None,
    results: Path,
    k: int | None,
) -> None:
    """Build and save (--dataset, --index), load and search (--index, --queries), or do both in
    one process (--dataset, --queries)."""
    if [dataset, queries, index].count(None) > 1:
        raise click.UsageError("give at least two of --dataset, --queries and --index")
    try:
        # Whatever can be refused is refused before a build of many hours.
        asked = _read_queries(queries) if queries else None
        if index and not queries:
            (index / _SAVED).mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            entrant = _Entrant(entry, k, dataset, scratch)
            if index and queries:
                entrant.load(index)
            else:
                entrant.build()
            if asked is not None:
                entrant.search(asked, results)
            elif index:
                entrant.save(index)
    except (NearproofError, FileExistsError, FileNotFoundError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
