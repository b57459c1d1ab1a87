"""A terminal in the container of a run's first stage, in place of that stage's program."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from nearproof.errors import InputError
from nearproof.progress import Progress
from nearproof.runs.folder import KEPT, SUBMITTED
from nearproof.runs.helper_job import run_helper_job
from nearproof.runs.job import Job, Request
from nearproof.runs.kind import find_kind
from nearproof.runs.snapshot import is_aside, walk
from nearproof.sandbox.files import remove
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.images.own_code import COMPILED_FOLDER
from nearproof.sandbox.runner import Runner, StageSpec
from nearproof.sandbox.session import Stage
from nearproof.spec.task import Task
from nearproof.spec.units import format_size

_PROGRAM = "nearproof.sandbox.guest.shell"
_INTERACTIVE = "command -v bash >/dev/null && exec bash || exec sh"
_A_WEEK_S = 7 * 24 * 3600


class _Closed(Exception):
    """Ends the driver, whose stage the shell has replaced."""

    def __init__(self, status: int) -> None:
        self.status = status


def open_shell(
    request: Request,
    runner: Runner,
    progress: Progress,
    command: str | None,
    say: Callable[[str], None],
) -> int:
    """Returns the shell's exit status."""

    def work(task: Task, job: Job[Any]) -> int:
        def in_its_place(spec: StageSpec) -> NoReturn:
            job.before_stage = None
            raise _Closed(_converse(task, job, spec, command, say))

        job.before_stage = in_its_place
        try:
            find_kind(task.kind).drive(task, job)
        except _Closed as closed:
            return closed.status
        raise InputError(f"this entry to {task.name} has no stage to open")

    def on_kept(out: Path) -> None:
        say(f"The files are in {out / KEPT}")

    return run_helper_job(request, runner, progress, work, "shell", on_kept)


def _converse(
    task: Task, job: Job[Any], spec: StageSpec, command: str | None, say: Callable[[str], None]
) -> int:
    words, is_ours = ["sh", "-c", command or _INTERACTIVE], isinstance(spec.program, str)
    job.total_time.allowed_s = None
    timeout_s = job.request.overrides.timeout_s or _A_WEEK_S
    program = _PROGRAM if is_ours else words
    with job.stage(spec.name, program, timeout_s, spec.mounts, terminal=True) as stage:
        files = find_kind(task.kind).shell_files(task, job, stage.paths) if is_ours else {}
        say("" if command else "\n".join(_welcome(spec, stage, "try.py" in files)))
        arrays = {name: np.frombuffer(content, np.uint8) for name, content in files.items()}
        first = Message("shell", {"command": words}, arrays) if is_ours else None
        return stage.attach(first, _Refresher(job) if "submission" in spec.mounts else lambda: None)


def _welcome(spec: StageSpec, stage: Stage, has_script: bool) -> Iterator[str]:
    cpus = spec.limits.cpus
    limits = f"{cpus:g} CPU{'s' * (cpus != 1)} and {format_size(spec.limits.memory_bytes)}"
    yield f"This is the {spec.name} stage, with {limits}. `exit` leaves it."
    yield from (f"  {name:11}{path}" for name, path in stage.paths.items())
    if has_script:
        is_live = stage.paths["submission"] != COMPILED_FOLDER
        yield "`python try.py` calls your class." + " It sees your edits to the code." * is_live
    if not isinstance(spec.program, str):
        yield f"The stage would run: {shlex.join(spec.program)}"
    yield f"Files that you put in {stage.paths['scratch']}/{KEPT}/ are kept."


class _Refresher:
    """Copies the submission again if it has been edited."""

    def __init__(self, job: Job[Any]) -> None:
        self._job, self._source = job, Path(job.record.submission.source)
        self._copied = self._state()

    def __call__(self) -> None:
        with suppress(OSError, InputError):  # an editor is at work, so the next line tries again
            if (state := self._state()) != self._copied:
                remove(*(self._job.out / SUBMITTED).iterdir())
                self._job.submission.copy_to(self._job.out / SUBMITTED)
                self._copied = state

    def _state(self) -> dict[Path, int]:
        paths = [self._source, *walk(self._source, skip=is_aside)]
        return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}
