"""Asks the sandbox about a submission's class, because the host never imports one."""

from pathlib import Path

from pydantic import BaseModel, Field

from nearproof.data.catalog import find_name
from nearproof.export import EXPORTS
from nearproof.progress import Progress
from nearproof.run.errand import run_errand
from nearproof.run.folder import SUBMITTED
from nearproof.run.job import Job, Request
from nearproof.run.snapshot import data_files, snapshot
from nearproof.runner.base import Mount, Runner
from nearproof.runner.session import parse_fields
from nearproof.spec.search import SearchTask
from nearproof.spec.submission import load_submission
from nearproof.stage.channel import Message

_TIMEOUT_S = 600


class Described(BaseModel, frozen=True):
    class_name: str = Field(pattern=r"^\w+$")
    names_context: bool
    saves: bool
    code: bytes = b""
    """The file that has the class: for a `Solution`, what its `solve` returned."""


def describe(request: Request, runner: Runner, progress: Progress) -> Described:
    return run_errand(request, runner, progress, _describe)


def copy_code(request: Request, source: Path, target: Path) -> None:
    """Leaves out earlier exports and the request's data, which may lie in the same folder."""
    named = filter(None, (request.dataset, request.queries, request.truth))
    paths = (str(Path(name).absolute()) for name in named if not find_name(name))
    snapshot(source, target, [EXPORTS, *data_files(paths)])


def _describe(task: SearchTask, job: Job) -> Described:
    submission, source = load_submission(job.submission_path)
    copy_code(job.request, source, job.out / SUBMITTED)
    job.set_limits(1)
    job.prepare(submission.requirements)
    mounts = {"submission": Mount(job.out / SUBMITTED)}
    with job.stage("describe", "nearproof.stage.describe", _TIMEOUT_S, mounts) as stage:
        fields = {
            "file": f"{stage.paths['submission']}/{submission.file}",
            "class_name": submission.class_name,
            "scratch": stage.paths["scratch"],
        }
        reply = stage.request(Message("describe", fields))
    code = bytes(reply.arrays.get("code", b""))
    return parse_fields(Described, reply).model_copy(update={"code": code})
