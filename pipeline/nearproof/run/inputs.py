"""What a search run settles before its first stage: rules, data, limits and submission."""

import shutil
from dataclasses import asdict
from pathlib import Path

from nearproof.data import Dataset, load_dataset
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
    dataset = load_dataset(
        request.dataset or task.demo,
        request.queries,
        request.truth,
        metric=task.metric,
        k=task.k,
        progress=job.progress,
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
    share = dataset.base.rows / task.official_rows if task.official_rows else None
    job.set_limits(share)
    job.take_submission(name, source, list(data_files(asdict(dataset.source).values())))
    _check_disk(job, dataset, share or 1)
    return task, dataset


def _check_disk(job: Job, dataset: Dataset, share: float) -> None:
    """Better to refuse now than when a day's build comes to be saved."""
    base = dataset.base
    results = MAX_PROBES * len(dataset.queries) * dataset.k * 12
    allowed = job.limits.storage_bytes * (1 if job.record.rehearsal else min(1, share))
    to_save = job.limits.memory_is_rule and not (job.out / CHECKPOINT).exists()
    index = min(allowed, base.rows * base.stride_bytes) if to_save else 0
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
