"""One job of a matrix, on whichever machine takes it."""

from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from nearproof.data.cache import cache_name, cache_path
from nearproof.errors import InputError, MachineError, NearproofError
from nearproof.locks import exclusive
from nearproof.progress import Progress
from nearproof.runs.checkout import within_repository
from nearproof.runs.job import Request, execute, record_refusal
from nearproof.runs.stored import earlier_run
from nearproof.sandbox.engines import choose_runner
from nearproof.sandbox.runner import Runner

_KERNEL = Path("/proc/sys/kernel/random/boot_id")
"""Names a machine. Its containers have names of their own, but share its CPUs."""
_MAX_REASON = 2000


class Outcome(BaseModel, frozen=True):
    exit_status: int
    """What `nearproof run` would have ended with."""
    summary: str
    has_row: bool = False
    """Whether its folder has a record of this job, for the leaderboard."""


def folder_of(job: Request) -> Path:
    assert job.out is not None
    return job.out


def run_job(job: Request, runner_name: str, progress: Progress, may_move: bool = False) -> Outcome:
    """Keeps a verdict that the job's folder has, and carries on with a run that was cut off.

    With `may_move`, a run that was cut off on another kind of machine starts again.
    """
    try:
        # The second lock waits for an earlier attempt, whose worker has died, to clean up.
        with _turn(_KERNEL.read_text(), progress), _turn(str(folder_of(job)), progress):
            runner = choose_runner(runner_name)
            earlier = earlier_run(folder_of(job))
            # The indexes of many failures could fill the disk for the jobs after them.
            job = replace(job, keep_after_failure=False)
            job = replace(job, on_other_cpus="restart" if may_move else "keep")
            try:
                record = execute(job, runner, _named(job, progress)).record
            except Exception as error:  # even a fault of ours, which one odd entry has found
                return _refused(job, runner, error)
    except (NearproofError, OSError) as error:
        return _not_run(error)
    if record.stopped_by_user:
        raise KeyboardInterrupt
    kept = " (kept)" if earlier and earlier.is_final else ""
    summary = f"{record.status}{kept}: {record.reason[:_MAX_REASON]}"
    return Outcome(exit_status=record.exit_status, summary=summary, has_row=True)


def _named(job: Request, progress: Progress) -> Progress:
    """Among many jobs, a step alone does not say whose it is."""
    name = "/".join(folder_of(job).parts[-2:])
    return lambda what, done, total: progress(f"{name}: {what}", done, total)


def _refused(job: Request, runner: Runner, error: Exception) -> Outcome:
    if not isinstance(error, NearproofError | OSError):
        error = MachineError(f"nearproof failed on this entry, with {error!r}")
    has_row = False
    with suppress(NearproofError, OSError):  # then the folder or the task is what is wrong
        is_ours = not isinstance(error, InputError)
        has_row = record_refusal(job, runner, _reason(error), machine_fault=is_ours)
    return _not_run(error, has_row)


def _not_run(error: Exception, has_row: bool = False) -> Outcome:
    status = getattr(error, "exit_status", MachineError.exit_status)
    return Outcome(exit_status=status, summary=f"not run: {_reason(error)}", has_row=has_row)


def _reason(error: Exception) -> str:
    """Fit for JSON, though it may quote a file's name that is not UTF-8."""
    return within_repository(str(error))[:_MAX_REASON].encode(errors="backslashreplace").decode()


def _turn(resource: str, progress: Progress) -> AbstractContextManager[None]:
    return exclusive(cache_path("locks", cache_name(resource)), "Waiting for another job", progress)
