"""Carries out a request: what every run does before and after its kind's driver."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from nearproof.errors import InputError, MachineError, NearproofError
from nearproof.progress import Progress, silent
from nearproof.runs.checkout import describe, pin
from nearproof.runs.driving import Job as Job
from nearproof.runs.folder import CHECKPOINT, INDEX, claim, release
from nearproof.runs.index_source import open_index_source
from nearproof.runs.kind import find_kind, load_task, submission_path
from nearproof.runs.record import RUN_FILE, GitRecord, MachineRecord, RunRecord
from nearproof.runs.request import Request as Request
from nearproof.runs.resuming import AlreadyJudged
from nearproof.runs.stored import earlier_run, index_builder, load_run
from nearproof.sandbox.files import remove
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.runner import Runner
from nearproof.spec.git import GitSource
from nearproof.spec.limits import Host
from nearproof.spec.task import Task

Driver = Callable[[Any, Job[Any]], None]


def execute(
    request: Request, runner: Runner, progress: Progress = silent, drive: Driver | None = None
) -> Job[Any]:
    """Carry out a run. Once a stage has started, every ending is written to run.json.

    An error before that is raised, and leaves the folder free for another try.
    `drive` takes the place of the driver of the task's kind.
    """
    if request.refusal:
        raise InputError(request.refusal)
    task, request = load_task(request.task), pinned(request, progress)
    path, git, host = submission_path(request), None, runner.host()
    if isinstance(request.submission, GitSource):
        git, request = describe(request.submission), replace(request, submission=path)
    kind, index_from = find_kind(task.kind), request.index_from
    record = _new_record(task, request, runner.name, host, git)
    with (
        open_index_source(index_builder(index_from)) if index_from else nullcontext() as source,
        claim(request.out, task.name, request.resume) as out,
    ):
        slots, earlier = kind.stages(task), earlier_run(out)
        if earlier:  # before any driver names its result files after it
            record.started = earlier.started
        job = Job(task, request, path, slots, runner, host, progress, out, record, earlier, source)
        _carry_out(job, drive or kind.drive)
    return job


def pinned(request: Request, progress: Progress = silent) -> Request:
    """With the commit of its repository, if it has one, fetched and fixed."""
    request = as_on_record(request)
    if isinstance(request.submission, GitSource):
        return replace(request, submission=pin(request.submission, progress))
    return request


def as_on_record(request: Request) -> Request:
    """A run that is resumed keeps its commit, wherever its branch has gone since."""
    source = request.submission
    if isinstance(source, GitSource) and not source.commit and request.resume and request.out:
        with suppress(OSError, InputError):  # `execute` says what is wrong with the folder
            git = load_run(request.out / RUN_FILE).record.git
            if git and (git.url, git.ref) == (source.public_url, source.ref):
                return replace(request, submission=replace(source, commit=git.commit))
    return request


def record_refusal(request: Request, runner: Runner, reason: str, machine_fault: bool) -> bool:
    """Gives a request that could not start its row on the leaderboard, if its folder is free."""
    task, git = load_task(request.task).with_tier(request.tier), None
    if isinstance(source := request.submission, GitSource):
        try:
            git = describe(source)
        except InputError:  # the glue is what is wrong
            git = describe(replace(source, glue=()))
    record = _new_record(task, request, runner.name, runner.host(), git)
    _stop(record, Failure("not_started", reason, machine_fault))
    with claim(request.out, task.name, resume=True) as out:
        if earlier_run(out):
            return False
        with suppress(NearproofError, OSError):  # the data says which leaderboard it is on
            record.data = find_kind(task.kind).load_data(task, request, silent).record
        record.save(out)
    return True


def _new_record(
    task: Task, request: Request, runner: str, host: Host, git: GitRecord | None
) -> RunRecord:
    record: RunRecord = find_kind(task.kind).record(
        task=task.name,
        started=datetime.now(UTC),
        runner=runner,
        seed=request.seed,
        rehearsal=request.overrides.rehearse,
        options=request.options,
        git=git,
        machine=MachineRecord.here(host.cpus, host.memory_bytes),
        rules=task.model_dump(mode="json", by_alias=True),
    )
    return record


def _carry_out(job: Job[Any], drive: Driver) -> None:
    try:
        if not job.earlier:
            job.save()
        with job.held:
            _drive(job, drive)
    except AlreadyJudged:
        job.record = job.earlier
        if (job.out / CHECKPOINT).exists() and not job.record.index_kept:  # killed at its end
            remove(job.out / INDEX, job.out / CHECKPOINT)
    except Failure as failure:
        _stop(job.record, failure)
    except KeyboardInterrupt:
        _stop(job.record, Failure("interrupted", "The run was interrupted."))
    except (InputError, MachineError, OSError) as error:
        if not job.record.stages:
            if not job.earlier:
                release(job.out, *job.build.new_folders)
            raise
        blameless = not isinstance(error, InputError)
        reason = f"The run stopped: {str(error).rstrip('.')}."
        _stop(job.record, Failure("interrupted", reason, blameless))
        if not blameless:
            _finish(job)
            raise
    except Exception as error:
        if job.submission.is_taken and not isinstance(error, NearproofError):
            reason = f"nearproof failed on this entry, with {error!a:.2000}."
            _stop(job.record, Failure("interrupted", reason, machine_fault=True))
            _finish(job)
        raise
    _finish(job)


def _drive(job: Job[Any], drive: Driver) -> None:
    try:
        drive(job.task, job)
    except AlreadyJudged:
        raise
    except Exception:  # a file that was cut fails its readers in many ways
        job.watch.check(is_failing=True)
        raise
    job.watch.check(is_failing=job.record.status == "below_gate")


def _finish(job: Job[Any]) -> None:
    if job.submission.is_taken or not job.earlier:  # or else the folder is still the earlier run's
        job.build.end_run(job.request)


def _stop(record: RunRecord, failure: Failure) -> None:
    record.status, record.reason = failure.status, str(failure)
    record.machine_fault = failure.machine_fault
