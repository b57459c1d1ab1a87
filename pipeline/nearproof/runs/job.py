"""What every kind of task does in a run. The rest is `Kind.drive`."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from nearproof.data.cache import atomic_write
from nearproof.data.vectors import Array
from nearproof.errors import InputError, MachineError
from nearproof.paths import cache_folder
from nearproof.progress import Progress, silent
from nearproof.runs import folder, kept_files
from nearproof.runs.amending import load_amended
from nearproof.runs.folder import CHECKPOINT, INDEX, SUBMITTED
from nearproof.runs.kept_index import Lender, files_stamp, is_worth_keeping, lending
from nearproof.runs.kind import R, find_kind, load_task
from nearproof.runs.library import library_hash
from nearproof.runs.record import (
    MachineRecord,
    ProbeRecord,
    RunRecord,
    SavedBuild,
    SubmissionRecord,
)
from nearproof.runs.request import Request as Request
from nearproof.runs.snapshot import hidden_paths, snapshot
from nearproof.runs.watch import WatchedInputs
from nearproof.runs.withheld import Withheld
from nearproof.sandbox import access
from nearproof.sandbox.cpus import claim_cpus
from nearproof.sandbox.files import SCRATCH_PREFIX, evict_folder, remove, work_folder
from nearproof.sandbox.outcome import Failure, StageRecord
from nearproof.sandbox.runner import Environment, Mount, Runner, StageSpec
from nearproof.sandbox.session import Stage, open_stage
from nearproof.spec.limits import Limits, resolve_limits
from nearproof.spec.own_code import OwnCode
from nearproof.spec.submission import Program, Submission
from nearproof.spec.task import Task
from nearproof.spec.units import format_duration

M = TypeVar("M", bound=BaseModel)


class _AlreadyJudged(Exception):
    """The run to resume has its verdict."""


class Job(Generic[R]):
    """A run in progress. A driver calls `prepare`, opens stages, and ends with `conclude`.

    It may raise `Failure` at any point, and whatever it has put in `record` is kept.
    """

    limits: Limits
    copy_submission: Callable[[Path], str]
    before_stage: Callable[[StageSpec], None] | None = None
    """It may raise, to keep the stage from starting."""

    def __init__(
        self,
        task: Task,
        request: Request,
        runner: Runner,
        progress: Progress,
        out: Path,
        lender: Lender | None = None,
    ) -> None:
        self._lender = lender
        self.index_folder = (lender.folder if lender else out) / INDEX
        self._added: Mapping[str, str] = {}
        self.request, self.progress, self.out = request, progress, out
        self._task, self._runner, self._host = task, runner, runner.host()
        self._kind = find_kind(task.kind)
        self._first_stage_at: float | None = None
        self._cpus: tuple[int, ...] = ()
        self.held = ExitStack()
        """Its CPUs, from its first stage until `execute` ends."""
        self._earlier: Any = folder.earlier_run(out)
        """The run to resume. Its folder stays as it is until this one proves to be the same."""
        self.is_resumed = self._earlier is not None
        self.new_folders: list[Path] = []
        self.watch = WatchedInputs()
        """A driver adds the files that its stages read, or that it reads again itself."""
        self._sound: tuple[list[ProbeRecord], bool] = [], False
        """The probes, and whether there was a saved build, when those files were last intact."""
        self.record: R = self._kind.record(
            task=task.name,
            started=datetime.now(UTC),
            runner=runner.name,
            seed=request.seed,
            rehearsal=request.overrides.rehearse,
            options=request.options,
            machine=MachineRecord.here(self._host.cpus, self._host.memory_bytes),
            rules=task.model_dump(mode="json", by_alias=True),
        )

    @property
    def submission_path(self) -> Path:
        return self.request.submission_path

    @property
    def holds_another_run(self) -> bool:
        """Whether the folder is still an earlier run's, so that nothing in it may change."""
        return self._earlier is not None

    def load_entry(self, metric: str, most_probes: int) -> tuple[Submission | Program, Path]:
        """The submission with what the request adds to it, and the file or folder that holds it."""
        amended = load_amended(self.request, metric, most_probes)
        self._added = amended.added
        self.note(*amended.notes)
        return amended.entry, amended.source

    def limits_for(self, dataset_share: float | None) -> Limits:
        return resolve_limits(self._task.limits, self._host, self.request.overrides, dataset_share)

    def set_limits(self, dataset_share: float | None = None) -> None:
        self.limits = self.limits_for(dataset_share)
        self.note(*self.limits.notes)

    def take_submission(
        self,
        name: str,
        source: Path,
        secrets: Collection[Path],
        *caps: int,
        is_ignored: Callable[[Path], bool] = lambda _: False,
        answers: Array | None = None,
        queries: Array | None = None,
    ) -> str:
        """Copy it into the run's folder and return its hash, once the record has the data.

        The copy lacks `secrets`, and any file with the `answers` or the `queries`: see `Withheld`.
        """
        if self.request.is_amended and not self._added:
            raise InputError(f"{self._task.name} takes no --requirement, --algorithm or settings")
        withheld = Withheld(source, secrets, answers, queries)
        self.copy_submission = lambda to: snapshot(
            source,
            to,
            [self.out, cache_folder()],
            *caps,
            added=self._added,
            is_ignored=lambda path: is_ignored(path) or withheld(path),
        )
        with work_folder(self.out / f"{SCRATCH_PREFIX}submission") as draft:
            sha256 = self.copy_submission(draft)
            origin = str(source.resolve())
            self.record.submission = SubmissionRecord(
                name=name, source=origin, sha256=sha256, nearproof_sha256=library_hash(draft)
            )
            if self._lender:
                self.record.built_by = self._lender.lend_to(self.record)
            if self._earlier:
                self._carry_on(self._earlier)
            remove(self.out / SUBMITTED)
            draft.rename(self.out / SUBMITTED)
        folder.clear_scratch(self.out)
        self.note(*withheld.notes("The submission ran without"))
        if hidden := sorted(p for p in hidden_paths(source) if not is_ignored(Path(p))):
            listed = ", ".join(map(repr, hidden[:5])) + " and more" * (len(hidden) > 5)
            self.note(
                f"The submission ran without {listed}: names that start with a dot are not copied. "
                "Rename what it needs."
            )
        self.save()
        return sha256

    def _carry_on(self, earlier: R) -> None:
        changed = folder.difference(earlier, self.record)
        allowing = ("keep", "restart") if earlier.is_final else ("restart",)
        if changed and not (changed == folder.CPUS and self.request.on_other_cpus in allowing):
            raise InputError(
                f"the run in {self.out} had another {changed}, so it cannot resume: "
                "give another --out, or remove that folder"
            )
        if earlier.is_final:
            self.record = earlier
            raise _AlreadyJudged
        record, self._earlier = self.record, None
        if changed:  # one run's timings must come from one kind of machine
            record.started = earlier.started  # so that its result files take the same places
            files = (self.out / probe.file for probe in earlier.probes if probe.file)
            inside = (file for file in files if file.resolve().is_relative_to(self.out.resolve()))
            remove(self.out / CHECKPOINT, self.out / INDEX, *filter(Path.is_file, inside))
            return self.note(f"This run was started again, on another {changed}.")
        record.carry_on(earlier)
        record.probes = [p for p in earlier.probes if p.file and (self.out / p.file).is_file()]
        if (self.out / CHECKPOINT).exists():
            record.stages = earlier.stages[:1]
            self._first_stage_at = time.monotonic() - record.stages[0].wall_s
        else:
            remove(self.out / INDEX)
        self.note(*earlier.notes, "This run was resumed.")
        self.check_inputs()

    def require_free(self, folder: Path | str, pattern: str = "probe-[0-9][0-9].h5") -> None:
        """For what a driver will write below `out`, before it takes the submission.

        Only in a resumed run can we tell that a file in the way is our own.
        """
        if not self.is_resumed and (taken := sorted((self.out / folder).glob(pattern))):
            raise InputError(f"{taken[0]} exists, and is not overwritten: give another --out")

    def new_folder(self, name: str) -> Path:
        """An empty folder for the build to write in."""
        if self._lender:
            raise InputError(f"--index-from does not apply to {self._task.name}")
        remove(self.out / CHECKPOINT, self.out / name)
        self.record.stages = []
        (self.out / name).mkdir()
        self.new_folders.append(self.out / name)
        return self.out / name

    def keep_build(self, state: BaseModel, built: Path) -> None:
        """Mark the first stage as finished. A resumed run gets `state` from `kept_build`."""
        self.check_inputs()
        evict_folder(built)  # the mark must not reach the disk before the index does
        self.record.saved_build = SavedBuild(
            files_stamp=files_stamp(built), buildtime=self.record.buildtime
        )
        self.save()
        with atomic_write(self.out / CHECKPOINT) as file:
            file.write(state.model_dump_json().encode())
        self.check_inputs()

    def kept_build(self, model: type[M], name: str = INDEX) -> M | None:
        if self._lender and name == INDEX:
            state = self._lender.hand_over(model, self.record, self.out)
            self._first_stage_at = time.monotonic() - self.record.stages[0].wall_s
            assert self.record.built_by
            self.note(self.record.built_by.in_words)
            return state
        if not self.is_resumed or not all((self.out / n).exists() for n in (CHECKPOINT, name)):
            return None
        return model.model_validate_json((self.out / CHECKPOINT).read_bytes())

    def require_readable(self, path: Path) -> None:
        """For a user's file that a stage will be given."""
        if self._host.stage_groups is not None:
            access.require_readable(path, self._host.stage_groups)

    def prepare(self, requirements: Sequence[str], code: OwnCode | None = None) -> None:
        """Build the image that the following stages run in. `code` is compiled there."""
        if code:
            self._enter(self._runner.prepare_compiled(self._task.name, code, self.progress))
        else:
            self._enter(self._runner.prepare(self._task.name, requirements, self.progress))

    def prepare_own(self, context: Path, dockerfile: str) -> None:
        """The same, from the submission's own Dockerfile."""
        self._enter(self._runner.prepare_own(context, dockerfile, self.progress))

    def _enter(self, environment: Environment) -> None:
        if self.record.image_id not in (None, environment.image_id):
            self.note(f"This run was started with a different image, {self.record.image_id}.")
        self.record.image_id, self.record.engine = environment.image_id, environment.engine
        self.note(*environment.notes)

    def lift_total_timeout(self) -> None:
        self._check_total()
        self.limits = replace(self.limits, total_timeout_s=None)

    def time_left(self, timeout_s: float) -> float:
        """A stage's time limit, cut to what remains of the limit on the whole run."""
        if self.limits.total_timeout_s is None:
            return timeout_s
        spent_s = time.monotonic() - self._first_stage_at if self._first_stage_at else 0
        spent_s -= sum(stage.lost_s or 0 for stage in self.record.stages)
        return max(0.0, min(timeout_s, self.limits.total_timeout_s - spent_s))

    def _check_total(self) -> None:
        """Lost time keeps an entry from being blamed, but it earns no pass."""
        allowed_s, since = self.limits.total_timeout_s, self._first_stage_at
        if allowed_s and since and time.monotonic() - since > allowed_s:
            remove(self.out / CHECKPOINT)
            reason = (
                f"A busy machine made the run pass its {format_duration(allowed_s)}. "
                "Resume it when the machine is quieter."
            )
            raise Failure("interrupted", reason, machine_fault=True)

    def _claim_cpus(self) -> None:
        asked_at = time.monotonic()
        self._cpus = self.held.enter_context(claim_cpus(self.limits.threads, self.progress))
        if self._first_stage_at:
            self._first_stage_at += time.monotonic() - asked_at

    def mounts(self, stage: str, **sources: Path) -> dict[str, Mount]:
        """Those of `sources` that the kind lets this stage see."""
        slots = self._kind.stages(self._task)[stage]
        return {name: Mount(sources[name], writable) for name, writable in slots.items()}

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
        if not self._cpus and not terminal:
            self._claim_cpus()
        timeout_s = self.time_left(timeout_s)
        self._first_stage_at = self._first_stage_at or time.monotonic()
        spec = StageSpec(
            name, program, self.limits, timeout_s, mounts, max_reply_bytes, terminal, self._cpus
        )
        if self.before_stage:
            self.before_stage(spec)
        self.check_inputs()
        try:
            keep = self._keep, partial(self._keep_files, name)
            with open_stage(self._runner, spec, self.out, self.progress, *keep) as stage:
                self.watch.look(after_own_links=True)
                try:
                    yield stage
                    self._check_total()
                finally:
                    self.watch.look()
        finally:
            self.watch.look(after_own_links=True)

    def check_inputs(self, is_failing: bool = False) -> None:
        """If a watched file has changed, drop what was measured since, and blame the machine.

        A mere doubt about a file is enough to keep a submission from being blamed.
        """
        self.watch.look()
        if not self.watch.touched:
            self._sound = list(self.record.probes), (self.out / CHECKPOINT).exists()
        if path := self.watch.changed or (is_failing and self.watch.touched):
            self.record.probes, has_build = self._sound
            self.record.withdraw_verdict()
            if not has_build:
                remove(self.out / CHECKPOINT)
            reason = f"{path} changed during the run. Put it back as it was, and resume."
            raise Failure("interrupted", reason, machine_fault=True)

    def note(self, *notes: str) -> None:
        self.record.notes = list(dict.fromkeys([*self.record.notes, *notes]))

    def conclude(self, passed: bool, reason: str) -> None:
        self.record.status, self.record.reason = "ok" if passed else "below_gate", reason

    def save(self) -> None:
        if not self.holds_another_run:
            self.record.save(self.out)

    def _keep(self, stage: StageRecord) -> None:
        self.record.stages.append(stage)
        self.save()

    def _keep_files(self, stage: str, scratch: Path) -> None:
        self.note(*kept_files.collect(scratch, self.out, stage))


def execute(
    request: Request,
    runner: Runner,
    progress: Progress = silent,
    drive: Callable[[Any, Job[Any]], None] | None = None,
) -> Job[Any]:
    """Carry out a run. Once a stage has started, every ending is written to run.json.

    An error before that is raised, and leaves the folder free for another try.
    `drive` takes the place of the driver of the task's kind.
    """
    task = load_task(request.task)
    with (
        lending(request.index_from) as lender,
        folder.claim(request.out, task.name, request.resume) as out,
    ):
        job: Job[Any] = Job(task, request, runner, progress, out, lender)
        try:
            job.save()
            with job.held:
                _drive(drive or find_kind(task.kind).drive, task, job)
        except _AlreadyJudged:
            if (
                out / CHECKPOINT
            ).exists() and not job.record.index_kept:  # it was killed at its end
                remove(out / INDEX, out / CHECKPOINT)
        except Failure as failure:
            _stop(job.record, failure)
        except KeyboardInterrupt:
            _stop(job.record, Failure("interrupted", "The run was interrupted."))
        except (InputError, MachineError, OSError) as error:
            if not job.record.stages:
                if not job.is_resumed:
                    folder.release(out, *job.new_folders)
                raise
            blameless = not isinstance(error, InputError)
            reason = f"The run stopped: {str(error).rstrip('.')}."
            _stop(job.record, Failure("interrupted", reason, blameless))
            if not blameless:
                _finish(job)
                raise
        _finish(job)
    return job


def _drive(drive: Callable[[Any, Job[Any]], None], task: Task, job: Job[Any]) -> None:
    try:
        drive(task, job)
    except _AlreadyJudged:
        raise
    except Exception:  # a file that was cut fails its readers in many ways
        job.check_inputs(is_failing=True)
        raise
    job.check_inputs(is_failing=job.record.status == "below_gate")


def _finish(job: Job[Any]) -> None:
    """A finished build stays for as long as the run can be resumed, or if it is to be kept."""
    record, is_asked = job.record, job.request.keep_index
    if job.holds_another_run:
        return
    if not all((job.out / name).exists() for name in (CHECKPOINT, INDEX)):
        remove(job.out / INDEX)  # first, in case it has filled the disk
        if is_asked and not record.built_by:
            job.note("--keep-index found nothing to keep: no build ended with a saved index.")
    elif is_asked or (job.request.keep_after_failure and is_worth_keeping(record)):
        record.index_kept = True
    job.save()
    if record.is_final and not record.index_kept:
        remove(job.out / INDEX, job.out / CHECKPOINT)


def _stop(record: RunRecord, failure: Failure) -> None:
    record.status, record.reason = failure.status, str(failure)
    record.machine_fault = failure.machine_fault
