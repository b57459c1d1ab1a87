"""Runs an entry that has its own image and commands, and judges the result files that it writes."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from nearproof.data import Dataset
from nearproof.data.prepare import as_sisap_file
from nearproof.data.sisap_file import write_matrices
from nearproof.errors import InputError
from nearproof.neighbours.driver import official, tira
from nearproof.neighbours.driver.claims import Witnessed, check_claims, sum_up_claims
from nearproof.neighbours.driver.inputs import evict_inputs, take_inputs
from nearproof.neighbours.driver.written import SUFFIXES, Counter, new_results_folder, tidy
from nearproof.neighbours.evaluators import evaluator_of
from nearproof.neighbours.judge.probes import ResultFiles
from nearproof.neighbours.judge.validation import Validate, is_refused, natural_order
from nearproof.neighbours.record import RecheckRecord, SearchJob, SearchProbe
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.timing.verdict import conclude_on_commands
from nearproof.runs.dockerignore import dockerignored
from nearproof.runs.folder import INDEX, SUBMITTED
from nearproof.sandbox.files import SCRATCH_PREFIX, regular_files, unlock, work_folder
from nearproof.sandbox.images.log import plain_lines
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.runner import Mount
from nearproof.spec.submission import MANIFEST, Program, fill
from nearproof.spec.task import MAX_PROBES

_SELF_TIMED = {
    True: "This entry times itself, so each querytime is its own claim. It reads all the queries "
    "before its first probe, the dataset is not evicted between probes, and the winner is not "
    "rechecked.",
    False: "This entry times itself, so each time is its own claim: buildtime plus querytime. The "
    "winner is not rechecked.",
}
"""By whether the task has queries."""
_TIMED_WHOLE = "Each probe's time is that of the whole container, by the host's clock, taken once."
_ONE_COMMAND = "With one command, the entry can read the queries while it builds."
_INLINE_DOCKERFILE = ".nearproof-Dockerfile"
_MOST_FILES_READ, _MOST_ERRORS_NOTED = 4 * MAX_PROBES, 10
_QUOTED_LINES, _QUOTED_BYTES = 20, 16 << 10


class _BuildMark(BaseModel):
    """The index folder is all that a build leaves."""


def run_program(
    task: NeighbourTask,
    job: SearchJob,
    program: Program,
    source: Path,
    validate: Validate,
) -> None:
    if not evaluator_of(task).takes_commands:
        raise InputError(
            f"{program.name} has commands of its own, and {task.name} takes only a class: "
            f"`nearproof init {task.name}` writes one"
        )
    if job.request.probes:
        raise InputError("--probe does not apply to an entry that has its own Dockerfile")
    if job.request.index_from and not (program.build_command and task.has_queries):
        raise InputError(
            "--index-from needs a search entry with a build_command and a search_command"
        )
    if program.mentions("queries") and not task.has_queries:
        raise InputError(
            f"{program.name} asks for {{queries}}, and {task.name} has none but its rows"
        )
    job.record.self_timed = not task.times_the_container
    manifest = job.record.options.submission_file or MANIFEST
    is_ignored = dockerignored(source, kept=(manifest, program.dockerfile))
    task, data, files = take_inputs(task, job, program.name, source, is_ignored)
    if data.beside_queries:
        raise InputError(f"{task.name} hands over more than vectors, so it takes only a class")
    timing = _TIMED_WHOLE if task.times_the_container else _SELF_TIMED[task.has_queries]
    job.record.recheck = RecheckRecord(outcome="skipped", reason=timing)
    job.note(timing, *[_ONE_COMMAND] * (task.has_queries and not program.build_command))
    if not program.build_command and not task.dataset_in_search:
        reason = f"{task.name} searches without the dataset, so it needs "
        raise Failure("violation", reason + "a build_command and a search_command.")
    _prepare(job, program)
    _ProgramRun(task, job, program, data, files, validate).run()


def _prepare(job: SearchJob, program: Program) -> None:
    folder, text = job.out / SUBMITTED, program.dockerfile_inline
    if program.tira:
        text = text or (folder / program.dockerfile).read_text("utf-8-sig", "replace")
        text += tira.DOCKERFILE_END
    if not text:
        return job.prepare_own(folder, program.dockerfile)
    (folder / _INLINE_DOCKERFILE).write_text(text, "utf-8", "replace")
    try:
        job.prepare_own(folder, _INLINE_DOCKERFILE)
    finally:
        (folder / _INLINE_DOCKERFILE).unlink()


class _ProgramRun:
    def __init__(
        self,
        task: NeighbourTask,
        job: SearchJob,
        program: Program,
        data: Dataset,
        files: ResultFiles,
        validate: Validate,
    ) -> None:
        self.task, self.job, self.program, self.data = task, job, program, data
        self.files, self.validate = files, validate
        self.values = {"k": str(task.k), "size": data.size}
        if program.tira:
            self.vectors = tira.input_file(task, data, job.progress)
            self.places = {"dataset": tira.INPUT, "results": tira.OUTPUT}
        else:
            self.vectors = (
                official.dataset_file(task, data, bool(program.build_command), job.progress)
                if task.scoring.edition
                else as_sisap_file(data.base, job.progress)
            )
            self.places = {key: fill(place, self.values) for key, place in program.places.items()}

    def run(self) -> None:
        job, program, limits = self.job, self.program, self.job.limits
        dataset, timeout_s = {"dataset": Mount(self.vectors)}, limits.search_timeout_s
        both_s = job.request.overrides.timeout_s or timeout_s + limits.build_timeout_s
        if program.tira:
            folder = {"dataset": Mount(self.vectors.parent)}
            return self._search([program.tira], both_s, folder)
        if not job.build.find(_BuildMark):
            index = {"index": Mount(job.build.new_folder(INDEX), writable=True)}
            if program.command:
                return self._search(self._filled(program.command), both_s, dataset | index)
            words = self._filled(program.build_command)
            self._stage("build", words, limits.build_timeout_s, dataset | index)
            job.record.buildtime = job.record.stages[-1].wall_s
            job.build.keep(_BuildMark(), job.out / INDEX)
        seen = {
            "index": Mount(job.build.index_folder),
            **(dataset if self.task.dataset_in_search else {}),
        }
        self._search(self._filled(program.search_command), timeout_s, seen)

    def _filled(self, command: Sequence[str] | None) -> list[str]:
        assert command
        return [fill(word, self.values | self.places) for word in command]

    def _stage(
        self, name: str, words: Sequence[str], timeout_s: float, mounts: Mapping[str, Mount]
    ) -> None:
        if self.program.mentions("truth"):
            blank = official.truth_file(self.task, self.data, self.job.progress)
            mounts = {**mounts, "truth": Mount(blank)}
        placed = {key: Mount(m.source, m.writable, self.places[key]) for key, m in mounts.items()}
        evict_inputs(self.job, self.vectors)
        what, progress = f"Running the entry's {name} command", self.job.progress
        results = mounts.get("results")
        try:
            with self.job.stage(name, words, timeout_s, placed) as stage:
                progress(what, 0, None)
                stage.wait(Counter(results.source, what, progress) if results else lambda: None)
        except Failure as failure:
            if failure.status == "crashed":
                self.job.record.log_end = _last_lines(self.job.out / self.job.record.stages[-1].log)
            raise

    def _search(self, command: Sequence[str], timeout_s: float, mounts: dict[str, Mount]) -> None:
        job = self.job
        # One command writes all the probes, so a resumed run cannot ask for the missing ones.
        self._set_probes_aside()
        results = new_results_folder(job.out)
        try:
            wall_s = self._answer(command, timeout_s, mounts | {"results": Mount(results, True)})
            self._collect(results)
        finally:
            if count := tidy(results):
                job.note(
                    f"{results.name}/ keeps {count:,} of the entry's files that are no probes."
                )
        if not self.task.times_the_container:
            self._check_claims(wall_s + (0 if self.task.has_queries else job.record.buildtime or 0))
        conclude_on_commands(self.task, job, self.data)

    def _set_probes_aside(self) -> None:
        files = (self.job.out / self.files.file(number) for number in range(1, MAX_PROBES + 1))
        if earlier := [file for file in files if file.exists()]:
            folder = new_results_folder(self.job.out)
            for file in earlier:
                file.rename(folder / file.name)
            self.job.note(f"{folder.name}/ keeps the probes from before the run was resumed.")
        self.job.record.probes = []

    def _answer(self, command: Sequence[str], timeout_s: float, mounts: dict[str, Mount]) -> float:
        """Runs the search command, and returns a time that it cannot have exceeded."""
        queries = self.data.queries
        with work_folder(self.job.out / f"{SCRATCH_PREFIX}exchange") as exchange:
            if self.task.has_queries and not self.program.tira:
                mounts = mounts | {"queries": Mount(file := exchange / "queries.h5")}
                write_matrices(file, {"emb": queries})
            started = time.monotonic()
            try:
                self._stage("search", command, timeout_s, mounts)
            except Failure as failure:
                if failure.status != "violation":  # its files may be too large to read
                    with suppress(Failure):  # the probes that it finished are still scored
                        self._collect(mounts["results"].source)
                raise
            return time.monotonic() - started

    def _check_claims(self, wall_s: float) -> None:
        record, stage = self.job.record, self.job.record.stages[-1]
        claims_s = {probe.number: probe.querytime or 0 for probe in record.probes}
        cpus = self.job.limits.threads if stage.limits["cpus"].enforced else record.machine.cpus
        queries, dim = self.data.query_count, self.data.queries.size // len(self.data.queries)
        found = check_claims(
            claims_s, Witnessed(wall_s, stage.cpu_s, cpus, queries, dim, self.task.k)
        )
        record.impossible_claims = list(found.impossible)
        self.job.note(sum_up_claims(claims_s, stage.wall_s), *found.impossible, *found.remarks)

    def _collect(self, results: Path) -> None:
        """Move the result files to where the official evaluators look, if they are valid."""
        job = self.job
        unlock(results)
        found = (path for path, _ in regular_files(results) if path.suffix in SUFFIXES)
        paths = sorted(found, key=natural_order)
        if not paths:
            reason = "The entry wrote 0 .h5 files into its results folder; links do not count."
            raise Failure("invalid_output", reason)
        del paths[_MOST_FILES_READ:]
        if self.program.tira and any(path.parent != results for path in paths):
            job.note("TIRA takes only result files that lie directly in $outputDir. Some do not.")
        files = self.validate(self.task, paths, self.data, job.request.strict).files
        errors: list[str] = []
        warnings: dict[tuple[str, str], str] = {}
        for path, file in zip(paths, files, strict=True):
            name, number = f"{Path(file.file).name:.100}", len(job.record.probes) + 1
            errors += [f"{name}: {error}" for error in file.errors]
            for fault in file.faults:
                if fault.severity == "warning":  # once, though each file has its own figures
                    warnings.setdefault((fault.kind, fault.fix), f"{name}: {fault.finding}")
            if file.is_valid and file.probe:
                target = job.out / self.files.file(number)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.rename(target).chmod(0o644)
                named = {"number": number, "file": str(self.files.file(number))}
                probe = SearchProbe.model_validate(file.probe.model_dump() | named)
                probe.claimed_querytime = probe.querytime
                probe.host_querytime = job.record.stages[-1].wall_s
                job.record.probes.append(probe)
        job.note(*warnings.values())
        if is_refused(files, self.task.scoring, job.request.strict):
            job.note(*errors[1:_MOST_ERRORS_NOTED])
            raise Failure("invalid_output", errors[0])
        job.note(*(f"Not scored: {error}" for error in errors[:_MOST_ERRORS_NOTED]))


def _last_lines(log: Path) -> list[str]:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _QUOTED_BYTES))
        return plain_lines(file.read().decode(errors="replace"))[-_QUOTED_LINES:]
