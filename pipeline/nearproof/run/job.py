"""What every kind of task does in a run. The rest is its driver: `drive(task, job)`."""

import pkgutil
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from nearproof.errors import InputError, MachineError
from nearproof.progress import Progress, silent
from nearproof.run.record import RUN_FILE, MachineRecord, OptionsRecord, RunRecord
from nearproof.runner.base import Mount, Runner, StageSpec
from nearproof.runner.outcome import Failure, StageRecord
from nearproof.runner.session import Stage, open_stage
from nearproof.spec.limits import Limits, Overrides, resolve_limits
from nearproof.spec.scoring import Flavour
from nearproof.spec.task import KINDS, Task, find_task, load_task

SUBMITTED = "submitted"
"""The folder of a run that holds the copy of its submission."""
INDEX = "index"


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    task: str
    out: Path | None = None
    dataset: str | None = None
    queries: str | None = None
    truth: str | None = None
    submission: Path | None = None
    overrides: Overrides = field(default_factory=Overrides)
    tier: str | None = None
    flavour: Flavour = "2024"
    probes: tuple[int, ...] = ()
    seed: int = 0
    audit: Path | None = None

    @property
    def options(self) -> OptionsRecord:
        file = self.submission if self.submission and self.submission.is_file() else None
        return OptionsRecord(
            cpus=self.overrides.cpus,
            memory_bytes=self.overrides.memory_bytes,
            timeout_s=self.overrides.timeout_s,
            flavour=self.flavour,
            probes=self.probes,
            submission_file=file.name if file else None,
        )


class Job:
    """A run in progress. A driver calls `prepare`, opens stages, and ends with `conclude`.

    It may raise `Failure` at any point, and whatever it has put in `record` is kept.
    """

    limits: Limits

    def __init__(self, task: Task, request: Request, runner: Runner, progress: Progress) -> None:
        self.request, self.progress = request, progress
        self._task, self._runner, self._host = task, runner, runner.host()
        self._first_stage_at: float | None = None
        self.record = RunRecord(
            task=task.name,
            started=datetime.now(UTC),
            runner=runner.name,
            seed=request.seed,
            rehearsal=request.overrides.rehearse,
            options=request.options,
            machine=MachineRecord.here(self._host.cpus, self._host.memory_bytes),
            rules=task.model_dump(mode="json", by_alias=True),
        )
        self.out = _claim(request.out, task.name)
        self.save()

    @property
    def submission_path(self) -> Path:
        """The user's, or else the one that lies beside the task's file."""
        default = find_task(self.request.task).parent / "submission"
        if not self.request.submission and not default.exists():
            raise InputError(f"{self._task.name} has no submission of its own: give --submission")
        return self.request.submission or default

    def set_limits(self, dataset_share: float | None = None) -> None:
        overrides = self.request.overrides
        self.limits = resolve_limits(self._task.limits, self._host, overrides, dataset_share)
        self.note(*self.limits.notes)

    def prepare(self, requirements: Sequence[str]) -> None:
        """Build the image that the following stages run in."""
        environment = self._runner.prepare(self._task.name, requirements, self.progress)
        self.record.image_id, self.record.engine = environment.image_id, environment.engine
        self.note(*environment.notes)

    def time_left(self, timeout_s: float) -> float:
        """A stage's time limit, cut to what remains of the limit on the whole run."""
        if self.limits.total_timeout_s is None:
            return timeout_s
        spent_s = time.monotonic() - self._first_stage_at if self._first_stage_at else 0
        return max(0.0, min(timeout_s, self.limits.total_timeout_s - spent_s))

    def stage(
        self,
        name: str,
        program: str,
        timeout_s: float,
        mounts: Mapping[str, Mount],
        max_reply_bytes: int = 64 << 20,
    ) -> AbstractContextManager[Stage]:
        timeout_s = self.time_left(timeout_s)
        self._first_stage_at = self._first_stage_at or time.monotonic()
        spec = StageSpec(name, program, self.limits, timeout_s, mounts, max_reply_bytes)
        return open_stage(self._runner, spec, self.out, self.progress, self._keep)

    def note(self, *notes: str) -> None:
        self.record.notes = list(dict.fromkeys([*self.record.notes, *notes]))

    def conclude(self, passed: bool, reason: str) -> None:
        self.record.status, self.record.reason = "ok" if passed else "below_gate", reason

    def save(self) -> None:
        self.record.save(self.out)

    def _keep(self, stage: StageRecord) -> None:
        self.record.stages.append(stage)
        self.save()


def execute(request: Request, runner: Runner, progress: Progress = silent) -> Job:
    """Carry out a run. Once a stage has started, every ending is written to run.json.

    An error before that is raised, and leaves the folder free for another try.
    """
    task = load_task(request.task)
    job = Job(task, request, runner, progress)
    try:
        pkgutil.resolve_name(KINDS[task.kind].driver)(task, job)
    except Failure as failure:
        _stop(job.record, failure)
    except KeyboardInterrupt:
        _stop(job.record, Failure("interrupted", "The run was interrupted."))
    except (InputError, MachineError, OSError) as error:
        if not job.record.stages:
            _release(job.out)
            raise
        blameless = not isinstance(error, InputError)
        _stop(job.record, Failure("interrupted", f"The run stopped: {error}.", blameless))
        if not blameless:
            job.save()
            raise
    job.save()
    return job


def _stop(record: RunRecord, failure: Failure) -> None:
    record.status, record.reason = failure.status, str(failure)
    record.machine_fault = failure.machine_fault


def _claim(out: Path | None, task: str) -> Path:
    """Make the folder ours by creating its run.json, which only one of two runs can do."""
    default = Path("runs", f"{task}-{datetime.now():%Y%m%d-%H%M%S}")
    for folder in [out] if out else [default, *(Path(f"{default}-{n}") for n in range(2, 100))]:
        taken = [name for name in (RUN_FILE, "logs", SUBMITTED, INDEX) if (folder / name).exists()]
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"--out {folder} cannot be made a folder: {error.strerror}") from None
        try:
            if not taken:
                (folder / RUN_FILE).touch(exist_ok=False)
                return folder
        except FileExistsError:
            taken = [RUN_FILE]
    raise InputError(f"{folder} already holds a run's {taken[0]}: give another --out")


def _release(out: Path) -> None:
    (out / RUN_FILE).unlink()
    for name in (SUBMITTED, "logs"):
        shutil.rmtree(out / name, ignore_errors=True)
    if not any(out.iterdir()):
        out.rmdir()
