"""A run in progress, as its kind's driver sees it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import InitVar, dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from nearproof.errors import InputError
from nearproof.progress import Progress
from nearproof.runs import kept_files
from nearproof.runs.folder import SUBMITTED
from nearproof.runs.index_source import IndexSource
from nearproof.runs.kept_build import KeptBuild
from nearproof.runs.record import RunRecord
from nearproof.runs.request import Request
from nearproof.runs.resuming import resume
from nearproof.runs.submitted import SubmissionCopy
from nearproof.runs.total_time import TotalTime
from nearproof.runs.watch import WatchedInputs
from nearproof.sandbox import access
from nearproof.sandbox.logins import ADVICE
from nearproof.sandbox.outcome import Failure, StageRecord
from nearproof.sandbox.runner import (
    BuildTerms,
    Environment,
    Mount,
    Runner,
    StageSpec,
    UnbuildableEntry,
)
from nearproof.sandbox.session import Stage, open_stage
from nearproof.sandbox.turns import claim_cpus
from nearproof.spec.limits import IMAGE_TIMEOUT_S, Host, Limits, resolve_limits
from nearproof.spec.own_code import OwnCode
from nearproof.spec.submission import Submission
from nearproof.spec.task import Task

R = TypeVar("R", bound=RunRecord)
IMAGE_LOG = "logs/image.log"
Slots = Mapping[str, bool]
"""The mounts of a stage, and whether it may write to each."""


@dataclass
class Job(Generic[R]):
    """A driver takes the `submission`, calls `prepare`, opens stages, and ends with `conclude`.

    It may raise `Failure` at any point, and whatever it has put in `record` is kept.
    """

    task: Task
    request: Request
    submission_path: InitVar[Path]
    slots: Mapping[str, Slots]
    runner: Runner
    host: Host
    progress: Progress
    out: Path
    record: R
    earlier: R | None
    """The run to resume. Its folder stays as it is until this one proves to be the same."""
    source: IndexSource | None
    before_stage: Callable[[StageSpec], None] | None = None
    """It may raise, to keep the stage from starting."""

    def __post_init__(self, submission_path: Path) -> None:
        record, out = self.record, self.out
        self.submission = SubmissionCopy(submission_path, self.request, record, out, self._admit)
        self.watch = WatchedInputs(record, out)
        self.build = KeptBuild(record, out, self.watch, self.source)
        self.total_time = TotalTime(record, out)
        self.note = record.note
        self._cpus: tuple[int, ...] = ()
        self.held = ExitStack()
        """What it has claimed, until `execute` ends."""

    def _admit(self) -> None:
        if self.source:
            self.record.built_by = self.source.describe_for(self.record)
        if self.earlier:
            resume(self.earlier, self.record, self.out, self.request)
            self.watch.check()

    def limits_for(self, dataset_share: float | None) -> Limits:
        return resolve_limits(self.task.limits, self.host, self.request.overrides, dataset_share)

    def set_limits(self, dataset_share: float | None = None) -> None:
        self.limits = self.limits_for(dataset_share)
        self.total_time.allowed_s = self.limits.total_timeout_s
        self.note(*self.limits.notes)

    def require_readable(self, path: Path) -> None:
        """For a user's file that a stage will be given."""
        if self.host.stage_groups is not None:
            access.require_readable(path, self.host.stage_groups)

    def require_free(self, folder: Path | str, pattern: str = "probe-[0-9][0-9].h5") -> None:
        """For the result files that a driver will write below `out`, before it takes the
        submission. Only in a resumed run can we tell that a file in the way is our own."""
        if not self.earlier and (taken := sorted((self.out / folder).glob(pattern))):
            raise InputError(f"{taken[0]} exists, and is not overwritten: give another --out")

    def prepare(self, requirements: Sequence[str], code: OwnCode | None = None) -> None:
        """Build the image that the following stages run in. `code` is compiled there."""
        if code:
            self._enter(partial(self.runner.prepare_compiled, self.task.name, code))
        else:
            self._enter(partial(self.runner.prepare, self.task.name, requirements))

    def prepare_for(self, submission: Submission) -> None:
        """The same for a class, once its copy has been taken."""
        copy = self.out / SUBMITTED
        if submission.dockerfile:
            self._enter(partial(self.runner.prepare_for_class, copy, submission.dockerfile))
        else:
            self.prepare(submission.requirements, submission.own_code(copy))

    def prepare_own(self, context: Path, dockerfile: str) -> None:
        """The same, from the submission's own Dockerfile."""
        self._enter(partial(self.runner.prepare_own, context, dockerfile))

    def _enter(self, prepare: Callable[[Progress, BuildTerms], Environment]) -> None:
        timeout_s = self.request.overrides.image_timeout_s or self.task.limits.image_timeout_s
        terms = BuildTerms(self.out / IMAGE_LOG, timeout_s or IMAGE_TIMEOUT_S)
        try:
            environment = prepare(self.progress, terms)
        except UnbuildableEntry as error:
            if self.record.image_id:  # it was built once, and a verdict would cost the run's index
                raise
            self.note(*[ADVICE] * (ADVICE in error.log))
            self.note(*[f"The build's output is in {IMAGE_LOG}."] * (self.out / IMAGE_LOG).exists())
            raise Failure("build_failed", error.in_one_line) from None
        if self.record.image_id not in (None, environment.image_id):
            self.note(f"This run was started with a different image, {self.record.image_id}.")
        self.record.image_id, self.record.engine = environment.image_id, environment.engine
        self.note(*environment.notes)

    def mounts(self, stage: str, **sources: Path) -> dict[str, Mount]:
        """Those of `sources` that the kind lets this stage see."""
        slots = self.slots[stage]
        return {name: Mount(sources[name], writable) for name, writable in slots.items()}

    def take_turn(self) -> None:
        """Waits until no other run has its CPUs."""
        if not self._cpus:
            self._cpus = self.held.enter_context(claim_cpus(self.limits.threads, self.progress))

    @contextmanager
    def stage(
        self,
        name: str,
        program: str | Sequence[str],
        timeout_s: float,
        mounts: Mapping[str, Mount],
        max_reply_bytes: int = 64 << 20,
        terminal: bool = False,
    ) -> Iterator[Stage]:
        def on_end(stage: StageRecord) -> None:
            self.record.stages.append(stage)
            self.save()

        def salvage(scratch: Path) -> None:
            self.note(*kept_files.collect(scratch, self.out, name))

        if not terminal:
            self.take_turn()
        timeout_s = self.total_time.cut(timeout_s)
        spec = StageSpec(
            name, program, self.limits, timeout_s, mounts, max_reply_bytes, terminal, self._cpus
        )
        if self.before_stage:
            self.before_stage(spec)
        self.watch.check()
        try:
            with open_stage(self.runner, spec, self.out, self.progress, on_end, salvage) as stage:
                self.watch.look(after_own_links=True)
                try:
                    yield stage
                    self.total_time.check()
                finally:
                    self.watch.look()
        finally:
            self.watch.look(after_own_links=True)

    def conclude(self, passed: bool, reason: str) -> None:
        self.record.status, self.record.reason = "ok" if passed else "below_gate", reason

    def save(self) -> None:
        self.record.save(self.out)
