"""Asks the sandbox about a submission's class, because the host never imports one."""

from pathlib import Path

from pydantic import BaseModel, Field

from nearproof.data.locate import Found
from nearproof.errors import InputError
from nearproof.neighbours.calls import PROGRAM
from nearproof.neighbours.driver.inputs import secrets_of
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.rules import NeighbourTask
from nearproof.paths import cache_folder
from nearproof.progress import Progress
from nearproof.runs.amending import load_amended
from nearproof.runs.export import EXPORTS
from nearproof.runs.folder import SUBMITTED
from nearproof.runs.helper_job import run_helper_job
from nearproof.runs.job import Request
from nearproof.runs.kind import submission_path
from nearproof.runs.snapshot import snapshot
from nearproof.runs.withheld import Withheld
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.runner import Mount, Runner
from nearproof.sandbox.session import parse_fields
from nearproof.spec.submission import Submission

_TIMEOUT_S = 600


class Described(BaseModel, frozen=True):
    class_name: str = Field(pattern=r"^\w+$")
    names_context: bool
    saves: bool
    has_probes: bool
    code: bytes = b""
    """The file that has the class: for a `Solution`, what its `solve` returned."""


def describe(request: Request, runner: Runner, progress: Progress) -> Described:
    return run_helper_job(request, runner, progress, _describe)


def copy_code(
    task: NeighbourTask, request: Request, target: Path, progress: Progress
) -> tuple[Submission, Withheld]:
    path, rules = submission_path(request), task.model_dump(by_alias=True)
    amended = load_amended(path, request, task.metric, task.scoring.max_probes, rules)
    if not isinstance(amended.entry, Submission) or amended.entry.dockerfile:
        raise InputError(f"{path} has its own Dockerfile, and this needs a Python class without")
    withheld, sources = Withheld(amended.source), (request.dataset, request.queries, request.truth)
    if any(sources) and amended.source.is_dir():
        located: list[Found] = []
        dataset = task.load(*sources, progress=progress, admit=located.append)
        withheld = Withheld(amended.source, *secrets_of(located[0], dataset))
    ours = [EXPORTS, cache_folder()]
    snapshot(amended.source, target, ours, added=amended.added, is_ignored=withheld)
    return amended.entry, withheld


def _describe(task: NeighbourTask, job: SearchJob) -> Described:
    submission, _ = copy_code(task, job.request, job.out / SUBMITTED, job.progress)
    job.set_limits(1)
    job.prepare_for(submission)
    mounts = {"submission": Mount(job.out / SUBMITTED)}
    with job.stage("describe", PROGRAM, _TIMEOUT_S, mounts) as stage:
        file, scratch = f"{stage.paths['submission']}/{submission.file}", stage.paths["scratch"]
        fields = {"file": file, "class_name": submission.class_name, "scratch": scratch}
        reply = stage.request(Message("describe", {**fields, "methods": task.answering_methods}))
    code = bytes(reply.arrays.get("code", b""))
    return parse_fields(Described, reply).model_copy(update={"code": code})
