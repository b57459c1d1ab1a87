"""Writes the form that a task's rule calls for, and judges it as anyone's submission."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nearproof.errors import InputError
from nearproof.export import frontier, sisap
from nearproof.progress import Progress
from nearproof.run.folder import SUBMITTED
from nearproof.run.job import Job, Request, execute
from nearproof.run.multilingual.driver import FITTED
from nearproof.runner.base import Runner
from nearproof.spec.scoring import ScoreFirstProbe, choose_tier
from nearproof.spec.search import SearchTask
from nearproof.spec.task import load_task


@dataclass(frozen=True)
class Exported:
    path: Path | None
    """What to hand in. None for a transform that failed its run."""
    check: Job | None
    notes: list[str] = field(default_factory=list)


def export(
    request: Request, out: Path, runner: Runner, progress: Progress, *, check: bool = True
) -> Exported:
    """`out` is a new or empty folder or, for Frontier-CS, also a new .py file."""
    task = load_task(request.task)
    if not isinstance(task, SearchTask):
        return _export_transform(request, out, runner, progress)
    task = task.model_copy(update={"scoring": choose_tier(task.scoring, request.tier)})
    notes: list[str] = []
    if isinstance(task.scoring, ScoreFirstProbe):
        out = out if out.suffix == ".py" else out / frontier.SOLUTION
        with _draft(out) as draft:
            code, notes = frontier.solution(task, request, runner, progress)
            draft.write_bytes(code)
    else:
        with _draft(out) as draft:
            sisap.write_repository(task, request, runner, progress, draft)
        if check and runner.name == "local":
            check, notes = False, ["The folder was not built or judged: that takes Docker."]
    job = execute(replace(request, submission=out), runner, progress) if check else None
    return Exported(out, job, notes)


def _export_transform(request: Request, out: Path, runner: Runner, progress: Progress) -> Exported:
    """The run fits the folder if it is not frozen yet, so it cannot be left out."""
    _refuse_if_taken(out)
    job = execute(request, runner, progress)
    if job.record.status not in ("ok", "below_gate"):
        return Exported(None, job)
    with _draft(out) as draft:
        shutil.copytree(job.out / (FITTED if (job.out / FITTED).exists() else SUBMITTED), draft)
    return Exported(out, job)


@contextmanager
def _draft(out: Path) -> Iterator[Path]:
    """A path that becomes `out` once it is complete."""
    _refuse_if_taken(out)
    out = out.resolve()
    nearest = next(folder for folder in out.parents if folder.exists())
    with TemporaryDirectory(prefix=".nearproof-", dir=nearest) as folder:
        yield Path(folder, out.name)
        _refuse_if_taken(out)
        out.parent.mkdir(parents=True, exist_ok=True)
        Path(folder, out.name).rename(out)


def _refuse_if_taken(out: Path) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} exists, and is not overwritten: remove it, or give another --out")
    if file := next((above for above in out.parents if above.is_file()), None):
        raise InputError(f"--out {out} cannot be made, because {file} is a file")
