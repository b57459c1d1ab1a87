"""Asks the sandbox about a submission's class, because the host never imports one."""

from pathlib import Path

from pydantic import BaseModel, Field

from nearproof.data.catalog import find_name
from nearproof.errors import InputError
from nearproof.neighbours.calls import PROGRAM
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.rules import NeighbourTask
from nearproof.progress import Progress
from nearproof.runs.amending import load_amended
from nearproof.runs.errand import run_errand
from nearproof.runs.export import EXPORTS
from nearproof.runs.folder import SUBMITTED
from nearproof.runs.job import Request
from nearproof.runs.snapshot import data_files, snapshot
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.runner import Mount, Runner
from nearproof.sandbox.session import parse_fields
from nearproof.spec.submission import Submission

_TIMEOUT_S = 600


class Described(BaseModel, frozen=True):
    class_name: str = Field(pattern=r"^\w+$")
    names_context: bool
    saves: bool
    code: bytes = b""
    """The file that has the class: for a `Solution`, what its `solve` returned."""


def describe(request: Request, runner: Runner, progress: Progress) -> Described:
    return run_errand(request, runner, progress, _describe)


def kept_out_of_exports(request: Request) -> list[Path]:
    """Earlier exports and the request's data, which may lie in the submission's folder."""
    named = filter(None, (request.dataset, request.queries, request.truth))
    paths = (str(Path(name).absolute()) for name in named if not find_name(name))
    return [EXPORTS, *data_files(paths)]


def copy_code(task: NeighbourTask, request: Request, target: Path) -> tuple[Submission, Path]:
    """Returns the submission, and where it was copied from."""
    amended = load_amended(request, task.metric, task.scoring.max_probes)
    if not isinstance(amended.entry, Submission):
        raise InputError(
            f"{amended.source} has its own Dockerfile, and this needs a Python class as `entry`"
        )
    snapshot(amended.source, target, kept_out_of_exports(request), added=amended.added)
    return amended.entry, amended.source


def _describe(task: NeighbourTask, job: SearchJob) -> Described:
    submission, _ = copy_code(task, job.request, job.out / SUBMITTED)
    job.set_limits(1)
    job.prepare(submission.requirements, submission.own_code(job.out / SUBMITTED))
    mounts = {"submission": Mount(job.out / SUBMITTED)}
    with job.stage("describe", PROGRAM, _TIMEOUT_S, mounts) as stage:
        stage.request(Message("end"))  # of the prelude
        file, scratch = f"{stage.paths['submission']}/{submission.file}", stage.paths["scratch"]
        fields = {"file": file, "class_name": submission.class_name, "scratch": scratch}
        reply = stage.request(Message("describe", {**fields, "methods": task.answering_methods}))
    code = bytes(reply.arrays.get("code", b""))
    return parse_fields(Described, reply).model_copy(update={"code": code})
