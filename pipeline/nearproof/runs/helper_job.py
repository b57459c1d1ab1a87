"""A job whose stages serve another command, and of which no run is kept."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from nearproof.errors import InputError, MachineError, NearproofError
from nearproof.paths import is_taken
from nearproof.progress import Progress
from nearproof.runs.driving import IMAGE_LOG
from nearproof.runs.folder import KEPT, claim
from nearproof.runs.job import Job, Request, execute
from nearproof.sandbox.runner import Runner

_LOG_LINES = 12
T = TypeVar("T")


class SubmissionError(NearproofError):
    """The submission failed outside a run, where no run.json could say so."""

    exit_status = 1


def with_log(reason: str, job: Job[Any]) -> str:
    """The end of what its stages printed follows, because the job's folder does not stay."""
    logs = sorted((job.out / "logs").glob("*.log"), key=lambda log: log.stat().st_mtime_ns)
    logs = [log for log in logs if log != job.out / IMAGE_LOG] or logs
    printed = "".join(log.read_text(errors="replace") for log in logs)
    return "\n".join([reason, *printed.splitlines()[-_LOG_LINES:]])


def run_helper_job(
    request: Request,
    runner: Runner,
    progress: Progress,
    work: Callable[[Any, Job[Any]], T],
    name: str | None = None,
    on_kept: Callable[[Path], None] = lambda _: None,
    has_failed: Callable[[T], bool] = lambda _: False,
) -> T:
    """Its folder is hidden in the current one, so that an index lies on the disk of a run's.

    One with a `name` leaves that folder if it has an index or files to keep.
    """
    results: list[T] = []
    if name and request.out and is_taken(request.out):
        raise InputError(f"{request.out} is not empty: give another --out")

    def drive(task: Any, job: Job[Any]) -> None:
        job.record.errand = name
        results.append(work(task, job))

    with TemporaryDirectory(prefix=".nearproof-", dir=".", ignore_cleanup_errors=True) as folder:
        job = execute(replace(request, out=Path(folder)), runner, progress, drive)
        record = job.record
        message = with_log(record.reason, job)
        is_in_vain = all(map(has_failed, results))
        needs_index = is_in_vain and job.build.took_long
        if name and (record.index_kept or needs_index or (job.out / KEPT).exists()):
            with claim(request.out, f"{record.task}-{name}", resume=False) as out:
                for path in job.out.iterdir():
                    shutil.move(path, out)
            on_kept(out)
    if results and not record.machine_fault:
        return results[0]
    if record.stopped_by_user:
        raise KeyboardInterrupt
    raise (MachineError if record.machine_fault else SubmissionError)(message)
