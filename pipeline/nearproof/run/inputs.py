"""What a search run settles before its first stage: rules, data, limits and submission."""

import shutil
from dataclasses import asdict
from pathlib import Path

from nearproof.data import Dataset, load_dataset
from nearproof.data.locate import Found
from nearproof.errors import InputError, MachineError
from nearproof.run.folder import CHECKPOINT, INDEX
from nearproof.run.job import Job
from nearproof.run.record import DataRecord
from nearproof.run.snapshot import data_files
from nearproof.runner.files import evict, evict_folder
from nearproof.runner.monitor import DISK_RESERVE_BYTES
from nearproof.spec.scoring import MAX_PROBES, choose_tier
from nearproof.spec.search import SearchTask
from nearproof.spec.units import format_size


def take_inputs(task: SearchTask, job: Job, name: str, source: Path) -> tuple[SearchTask, Dataset]:
    """Returns the task with the chosen tier, and its data."""
    request = job.request
    if request.audit:
        raise InputError(f"--audit does not apply to {task.name}")
    task = task.model_copy(update={"scoring": choose_tier(task.scoring, request.tier)})
    job.record.rules = task.model_dump(mode="json", by_alias=True)
    job.limits_for(_share(task, 1))  # refuses bad options before anything is fetched

    def admit(found: Found) -> None:
        base = found.base
        job.set_limits(_share(task, base.rows))
        if not job.is_resumed:  # which may have its verdict, or leftovers still to be cleared
            row_bytes = base.dim * min(base.dtype.itemsize, 4)  # wider types become float32
            _check_disk(task, job, base.rows, row_bytes, found.queries.rows)

    dataset = load_dataset(
        request.dataset or task.demo,
        request.queries,
        request.truth,
        metric=task.metric,
        k=task.k,
        progress=job.progress,
        admit=admit,
    )
    job.record.data = DataRecord(
        label=dataset.label,
        is_demo=dataset.is_demo,
        rows=dataset.base.rows,
        dim=dataset.base.dim,
        queries=len(dataset.queries),
        source=asdict(dataset.source),
        hashes=dict(dataset.hashes),
    )
    job.note(*dataset.notes)
    job.take_submission(name, source, list(data_files(asdict(dataset.source).values())))
    # Again, because a plain copy of the vectors may have taken the room.
    _check_disk(task, job, dataset.base.rows, dataset.base.stride_bytes, len(dataset.queries))
    return task, dataset


def _share(task: SearchTask, rows: int) -> float | None:
    return rows / task.official_rows if task.official_rows else None


def _check_disk(task: SearchTask, job: Job, rows: int, row_bytes: int, queries: int) -> None:
    """Better to refuse now than when a day's build comes to be saved."""
    share = _share(task, rows) or 1
    results = MAX_PROBES * queries * task.k * 12
    allowed = job.limits.storage_bytes * (1 if job.record.rehearsal else min(1, share))
    to_save = job.limits.memory_is_rule and not (job.out / CHECKPOINT).exists()
    index = min(allowed, rows * row_bytes) if to_save else 0
    free = shutil.disk_usage(job.out).free
    if results + index + DISK_RESERVE_BYTES > free:
        raise MachineError(
            f"{job.out} has {format_size(free)} free, and this run may need {format_size(index)} "
            f"for its index and {format_size(results + DISK_RESERVE_BYTES)} for results and logs: "
            "make room, or give an --out on another disk"
        )


def evict_inputs(job: Job, vectors: Path) -> None:
    """Pages that the host or an earlier stage has cached would cost the next stage nothing."""
    if job.limits.memory_is_rule:
        evict(vectors.resolve())
        evict_folder(job.out / INDEX)
