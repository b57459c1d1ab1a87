"""The command of an exported SISAP entry, in the organisers' container: no host directs it."""

import json
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter
from typing import Literal

import click
import numpy as np
from pydantic import BaseModel

from nearproof.data.formats import Location, Matrix, open_matrix
from nearproof.data.locate import BASE_KEYS, QUERY_KEYS, label_of, size_of
from nearproof.data.metrics import declared_distance, needs_scaling
from nearproof.data.prepare import prepare_base, read_queries, require_vectors
from nearproof.data.vectors import Array
from nearproof.errors import NearproofError
from nearproof.neighbours.calls import chosen_probes
from nearproof.neighbours.export.standalone import Standalone, read_entry
from nearproof.neighbours.guest.searcher import Searcher
from nearproof.neighbours.judge.probes import ResultFiles
from nearproof.neighbours.workloads import WARM_UP_QUERIES
from nearproof.progress import silent
from nearproof.spec.submission import Probes

_BUILT_FILE = "built.json"
_SAVED = "saved"


class _Built(BaseModel, frozen=True):
    """What the search has to know of the build, whose dataset it may not see."""

    format_version: Literal[1] = 1
    data: str
    size: str
    probes: Probes
    buildtime_s: float


class _Entrant:
    """Takes the place of a run's host, with the `Searcher` of a stage in this same process."""

    def __init__(self, folder: Path, k: int | None, dataset: str | None, scratch: str) -> None:
        self.entry = entry = read_entry(folder)
        self.matrix = matrix = _open(dataset, BASE_KEYS) if dataset else None
        base = matrix.alone if matrix else None
        if matrix:
            declared = declared_distance(matrix.location.path)
            scaled = needs_scaling(matrix, entry.task.metric, declared, silent)
            if scaled or not base:
                base = prepare_base(matrix, normalise=scaled, progress=silent)[0]
        self.alone = Standalone(folder, k, base, scratch, Searcher(silent))
        self.calls = self.alone.calls

    def build(self) -> None:
        assert self.matrix
        started, probes = perf_counter(), self.calls.build().probes
        data, size = label_of(self.matrix.location.path), size_of(self.matrix)
        took_s = perf_counter() - started
        self.built = _Built(buildtime_s=took_s, data=data, size=size, probes=probes)

    def save(self, folder: Path) -> None:
        self.calls.save(folder / _SAVED)
        (folder / _BUILT_FILE).write_text(self.built.model_dump_json(), encoding="utf-8")

    def load(self, folder: Path) -> None:
        self.built = _Built.model_validate_json((folder / _BUILT_FILE).read_bytes())
        self.calls.load(folder / _SAVED)

    def search(self, queries: Array, results: Path) -> None:
        entry, task, built = self.entry, self.entry.task, self.built
        names = entry.submission.name, task.name, built.data, built.size
        files = ResultFiles(results, task.scoring, entry.flavour, *names, datetime.now(UTC))
        shape = (WARM_UP_QUERIES, queries.shape[1])
        warm_up = np.random.default_rng(entry.seed).standard_normal(shape, np.float32)
        warm_up /= np.linalg.norm(warm_up, axis=1, keepdims=True)
        for number, params in chosen_probes(built.probes, entry.probes).items():
            distances, ids, seconds = self.alone.search(warm_up, queries, params)
            times_s = built.buildtime_s, seconds
            files.write(number, json.dumps(params), distances, ids, *times_s)
            click.echo(f"{results / files.file(number)}: {times_s[1]:.3g} s")


def _open(source: str, keys: tuple[str, ...]) -> Matrix:
    matrix = open_matrix(Location.parse(source), keys)
    require_vectors(matrix)
    for note in matrix.notes:
        click.echo(note, err=True)
    return matrix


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
        is_cosine = read_entry(entry).task.metric == "cosine"
        asked = read_queries(_open(queries, QUERY_KEYS), normalise=is_cosine) if queries else None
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
