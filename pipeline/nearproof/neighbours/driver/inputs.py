"""What a search run settles before its first stage: rules, data, limits and submission."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

from nearproof.data import Dataset
from nearproof.data.locate import Found
from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.neighbours.driver.room import require_room, require_room_to_fetch
from nearproof.neighbours.evaluators import evaluator_of
from nearproof.neighbours.judge.probes import ResultFiles
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.rules import NeighbourTask
from nearproof.runs.folder import INDEX, SUBMITTED
from nearproof.runs.record import DataRecord
from nearproof.runs.traces import ROWS
from nearproof.sandbox.files import reset_page_cache
from nearproof.sandbox.turns import claim_file

T = TypeVar("T", bound=NeighbourTask)


def take_inputs(
    task: T,
    job: SearchJob,
    name: str,
    source: Path,
    is_ignored: Callable[[Path], bool] = lambda _: False,
) -> tuple[T, Dataset, ResultFiles]:
    """Returns the task with the chosen tier, its data, and where its results go."""
    request = job.request
    if request.audit:
        raise InputError(f"--audit does not apply to {task.name}")
    if Path(task.scoring.results_folder).parts[:1] in ((INDEX,), (SUBMITTED,)):
        raise InputError(
            f"{request.task}: results_folder cannot lie in {INDEX}/ or {SUBMITTED}/, "
            "which a run empties: start it with results/"
        )
    task = task.with_tier(request.tier)
    job.record.rules = task.model_dump(mode="json", by_alias=True)
    job.limits_for(task.share_of_official(1))  # refuses bad options before anything is fetched
    wanted = task.dataset(request.dataset)
    # A resumed run may have its verdict, or leftovers still to be cleared.
    if not job.earlier:
        require_room_to_fetch(task, job, wanted)

    located: list[Found] = []

    def admit(found: Found) -> None:
        located.append(found)
        base = found.base
        job.set_limits(task.share_of_official(base.rows))
        is_read_late = job.limits.memory_is_rule and task.vectors == "mapped"
        is_alone = is_read_late or not task.has_queries
        job.held.enter_context(claim_file(base.location.path, is_alone, job.progress))
        if not job.earlier:
            row_bytes = base.dim * min(base.dtype.itemsize, 4)  # wider types become float32
            row_bytes = 8 * base.nonzeros // base.rows if base.nonzeros else row_bytes
            require_room(task, job, base.rows, row_bytes, found.queries.rows)

    dataset = task.load(wanted, request.queries, request.truth, progress=job.progress, admit=admit)
    for file in (dataset.base, *task.workload.files(dataset).values()):
        job.require_readable(file.path)
        job.watch.add(file.path)
    _require_reachable_gate(task, dataset)
    job.record.data = describe_data(dataset)
    job.note(*dataset.notes)
    names = name, task.name, dataset.label, dataset.size, job.record.started
    below = task.result_subfolders(dataset)
    results = ResultFiles(job.out, task.scoring, request.flavour, *names, below=below)
    job.require_free(*evaluator_of(task).own_files(results))
    files, answers, queries = secrets_of(located[0], dataset)
    job.submission.take(
        name, source, files, is_ignored=is_ignored, answers=answers, queries=queries
    )
    # Again, because a plain copy of the vectors may have taken the room.
    require_room(task, job, dataset.base.rows, dataset.base.stride_bytes, dataset.query_count)
    return task, dataset, results


def _require_reachable_gate(task: NeighbourTask, data: Dataset) -> None:
    best, k = data.truth.ids[:, : data.k], data.k
    if short := int((best[:, -1] < 0).sum()):
        recall = evaluator_of(task).hits(best, Reference.from_dataset(data)).sum() / best.size
        if recall < task.scoring.recall_gate:
            raise InputError(
                f"{short:,} of the queries of {data.label} have fewer than {k} right answers, so "
                f"even exact search has a recall of {recall:.4f}, and the gate is "
                f"{task.scoring.recall_gate:g}. Leave those queries out."
            )


def secrets_of(found: Found, dataset: Dataset) -> tuple[list[Path], Array, Array | None]:
    """The files, answers and queries that `Withheld` takes."""
    places = found.base.location, found.queries.location, found.truth
    files = [dataset.base.path, *(place.path for place in places if place), *dataset.files]
    # As they are in their file, and not scaled. Those of a graph are its base vectors.
    queries = None if found.queries.nonzeros else found.queries.block(0, ROWS)
    return files, dataset.truth.ids, queries


def describe_data(dataset: Dataset) -> DataRecord:
    return DataRecord(
        label=dataset.label,
        is_demo=dataset.is_demo,
        rows=dataset.base.rows,
        dim=dataset.base.dim,
        queries=dataset.query_count,
        source=asdict(dataset.source),
        hashes=dict(dataset.hashes),
    )


def evict_inputs(job: SearchJob, vectors: Path) -> None:
    """Pages that the host or an earlier stage has cached would cost the next stage nothing."""
    job.take_turn()  # another run may be using those pages
    if job.limits.memory_is_rule:
        reset_page_cache([vectors, job.build.index_folder], 0)
