"""What the services that are not stages do. Their working directory is the checkout's mirror."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from nearproof.display.console import make_console, new_table, printable, show_progress
from nearproof.errors import InputError, MachineError, NearproofError
from nearproof.report.terminal import show_run
from nearproof.runs.job import Request, execute
from nearproof.sandbox.engines.compose import CONTROL, meet_services
from nearproof.spec.task import Task
from nearproof.tools.compose.plan import SHARED, all_tasks, stage_folder, stages


class TaskResult(BaseModel, frozen=True):
    """What a driver leaves for the summary."""

    exit_status: int
    status: str
    reason: str
    out: str = ""


def set_up(user: str) -> None:
    """As root: make the shared folders, and give the user them and what the engine made for them.

    `user` is UID:GID, or empty for the owner of the checkout.
    """
    checkout = Path("docker-compose.yml").stat()
    try:
        uid, gid = map(int, user.split(":")) if user else (checkout.st_uid, checkout.st_gid)
    except ValueError:
        raise InputError(f"NEARPROOF_USER is {user!r}, expected numbers like 1000:1000") from None
    folders = [SHARED / "cache", SHARED / "unset"]
    for task in all_tasks():
        _verdict_file(task).unlink(missing_ok=True)
        for stage, slots in stages(task).items():
            folders += [stage_folder(task, stage) / key for key in (CONTROL, *slots)]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    # A folder that is shared with another kernel may keep the owner that it shows.
    _give(SHARED, uid, gid)
    uid, gid = SHARED.stat().st_uid, SHARED.stat().st_gid
    for folder in {part for leaf in folders for part in (leaf, *leaf.parents[:-1])}:
        if folder.is_relative_to(SHARED) or folder.stat().st_uid == 0:
            _give(folder, uid, gid)


def _give(folder: Path, uid: int, gid: int) -> None:
    with suppress(OSError):
        os.chown(folder, uid, gid)


def drive(task: Task, request: Request, vectors: Path | None) -> TaskResult:
    """Run and judge one task. Whatever goes wrong becomes a verdict, so that the next task runs."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = make_console()
    folders = {stage: stage_folder(task, stage) for stage in stages(task)}
    try:
        with meet_services(folders, vectors) as runner, show_progress() as progress:
            job = execute(request, runner, progress)
    except Exception as error:
        if not isinstance(error, NearproofError | OSError):
            console.print_exception()
        console.print(f"Error: {printable(str(error))}", soft_wrap=True)
        status = getattr(error, "exit_status", MachineError.exit_status)
        verdict = TaskResult(exit_status=status, status="not judged", reason=str(error))
    else:
        record = job.record
        show_run(console, record, job.out)
        ending = {"status": record.status, "reason": record.reason, "out": str(job.out)}
        verdict = TaskResult(exit_status=record.exit_status, **ending)
    _verdict_file(task).write_text(verdict.model_dump_json())
    return verdict


def summarise() -> int:
    """Print the verdicts of the tasks that ran, and return the worst exit status."""
    table, statuses = new_table("task", "status", "folder", "reason"), []
    for task in all_tasks():
        if _verdict_file(task).exists():
            result = TaskResult.model_validate_json(_verdict_file(task).read_text())
            table.add_row(task.name, result.status, result.out, printable(result.reason))
            statuses.append(result.exit_status)
    make_console().print(table)
    return max(statuses, default=MachineError.exit_status)


def _verdict_file(task: Task) -> Path:
    return SHARED / task.name / "verdict.json"
