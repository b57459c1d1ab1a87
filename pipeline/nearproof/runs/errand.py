"""A job whose stages serve another command, and of which no run is kept."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from nearproof.errors import MachineError, NearproofError
from nearproof.progress import Progress
from nearproof.runs.job import Job, Request, execute
from nearproof.sandbox.runner import Runner

_LOG_LINES = 12
T = TypeVar("T")


class SubmissionError(NearproofError):
    """The submission failed outside a run, where no run.json could say so."""

    exit_status = 1


def run_errand(
    request: Request, runner: Runner, progress: Progress, work: Callable[[Any, Job[Any]], T]
) -> T:
    """Its folder is hidden in the current one, so that an index lies on the disk of a run's."""
    results: list[T] = []
    with TemporaryDirectory(prefix=".nearproof-", dir=".", ignore_cleanup_errors=True) as folder:
        hidden = replace(request, out=Path(folder))
        job = execute(hidden, runner, progress, lambda task, job: results.append(work(task, job)))
        record = job.record
        if results and not record.machine_fault:
            return results[0]
        if record.stopped_by_user:
            raise KeyboardInterrupt
        log = "".join((job.out / stage.log).read_text(errors="replace") for stage in record.stages)
        message = "\n".join([record.reason, *log.splitlines()[-_LOG_LINES:]])
        raise (MachineError if record.machine_fault else SubmissionError)(message)
