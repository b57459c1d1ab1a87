"""Whether a search run fits on its disk: better refused now than when a day's build is saved."""

import shutil

from nearproof.data.cache import writing
from nearproof.data.catalog import CATALOG, find_name
from nearproof.errors import MachineError
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.rules import NeighbourTask
from nearproof.runs.folder import CHECKPOINT
from nearproof.sandbox.monitor import DISK_RESERVE_BYTES
from nearproof.spec.units import format_size

_NEIGHBOUR_BYTES = 12


def require_room_to_fetch(task: NeighbourTask, job: SearchJob, dataset: str) -> None:
    """For a named dataset that has yet to be downloaded, which can take hours."""
    name = find_name(dataset)
    outline = CATALOG[name].outline if name else None
    if not outline or not (missing_bytes := outline.missing_bytes()):
        return
    with writing(outline.path):
        same_disk = outline.path.parent.stat().st_dev == job.out.stat().st_dev
    require_room(task, job, outline.rows, outline.row_bytes, 0, missing_bytes if same_disk else 0)


def require_room(
    task: NeighbourTask,
    job: SearchJob,
    rows: int,
    row_bytes: int,
    queries: int,
    download_bytes: int = 0,
) -> None:
    share = task.share_of_official(rows)
    limits = job.limits_for(share)
    allowed = limits.storage_bytes * (1 if job.record.rehearsal else min(1, share or 1))
    to_save = limits.memory_is_rule and task.has_queries and not (job.out / CHECKPOINT).exists()
    results_bytes = task.scoring.max_probes * queries * task.k * _NEIGHBOUR_BYTES
    needs = {
        "the download": download_bytes,
        "its index": min(allowed, rows * row_bytes) if to_save else 0,
        "results and logs": results_bytes + DISK_RESERVE_BYTES,
    }
    free = shutil.disk_usage(job.out).free
    if sum(needs.values()) > free:
        listed = ", ".join(f"{format_size(size)} for {use}" for use, size in needs.items() if size)
        movable = "--out or NEARPROOF_CACHE" if download_bytes else "--out"
        raise MachineError(
            f"{job.out} has {format_size(free)} free, and this run may need {listed}: "
            f"make room, or put {movable} on another disk"
        )
