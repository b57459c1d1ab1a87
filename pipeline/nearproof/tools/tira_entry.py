"""The program behind the shell line of an entry that was exported for TIRA."""

import json
import tempfile
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from time import perf_counter

import click

from nearproof.data.config import read_config
from nearproof.data.formats import Location, open_matrix
from nearproof.data.locate import open_base, size_of
from nearproof.data.metrics import declared_distance, needs_scaling
from nearproof.data.prepare import prepare_base, read_queries, require_density
from nearproof.errors import InputError, InvalidOutput, NearproofError
from nearproof.neighbours.calls import chosen_probes
from nearproof.neighbours.export.standalone import Standalone, read_entry
from nearproof.neighbours.judge.probes import ResultFiles
from nearproof.neighbours.kind import kind_of
from nearproof.progress import silent

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--input", "vectors", type=_FILE, required=True)
@click.option("--task-description", "description", type=_FILE, required=True)
@click.option("--output", type=click.Path(file_okay=False, path_type=Path), required=True)
def main(folder: Path, vectors: Path, description: Path, output: Path) -> None:
    """Build the entry in FOLDER, and write one result file for each of its probes."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            _answer(folder, vectors, description, output, scratch)
    except (NearproofError, InvalidOutput) as error:
        raise click.ClickException(str(error)) from None


def _answer(folder: Path, vectors: Path, description: Path, output: Path, scratch: str) -> None:
    started, entry, config = perf_counter(), read_entry(folder), read_config(description)
    task, kind = entry.task, kind_of(entry.task)
    if task.has_queries and not config.queries:
        raise InputError(f"{description} names no queries, and this is an entry for {task.name}")
    matrix, queries = open_base(Location(vectors, config.data)), None
    require_density(matrix, task.workload.is_sparse, task.metric)
    scaled = needs_scaling(matrix, task.metric, declared_distance(vectors), silent)
    if task.has_queries:
        asked = open_matrix(Location(vectors, config.queries))
        queries = read_queries(asked, normalise=scaled or task.metric == "cosine")
    # Loading counts in a graph task, so rows that can be read where they lie are not copied.
    base = matrix.alone or matrix.in_place
    if scaled or not base:
        base = prepare_base(matrix, normalise=scaled, progress=silent)[0]

    alone = Standalone(folder, config.k, base, scratch, kind.guest(silent))
    probes = chosen_probes(alone.calls.build().probes, entry.probes)
    buildtime_s = perf_counter() - started
    names = entry.submission.name, task.name, config.dataset_name or vectors.stem, size_of(matrix)
    files = ResultFiles(output, task.scoring, "2025", *names, datetime.now(UTC))
    for number, params in probes.items():
        path = output / files.file(number).name
        kind.write_probe(
            alone, queries, params, path, partial(files.metadata, json.dumps(params), buildtime_s)
        )
        click.echo(path)


if __name__ == "__main__":
    main()
