"""Drives a task of kind `search`: build, search with each probe, judge."""

import shutil
import time
from contextlib import suppress
from dataclasses import asdict

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from nearproof.data import Dataset, load_dataset
from nearproof.errors import InputError, MachineError
from nearproof.judge import InvalidOutput, Judge, Probe, decide
from nearproof.run import timing
from nearproof.run.job import INDEX, SUBMITTED, Job
from nearproof.run.record import DataRecord, ProbeRecord, SubmissionRecord
from nearproof.run.snapshot import data_files, snapshot
from nearproof.runner.base import Mount
from nearproof.runner.files import cached_share, evict, regular_files, work_folder
from nearproof.runner.monitor import DISK_RESERVE_BYTES
from nearproof.runner.outcome import Failure
from nearproof.runner.session import Stage, parse_fields
from nearproof.spec.scoring import MAX_PROBES, choose_tier
from nearproof.spec.search import SearchTask
from nearproof.spec.submission import Params, Probes, Submission, load_submission
from nearproof.spec.units import format_size
from nearproof.stage.channel import Message

PROGRAM = "nearproof.stage.search"
WARM_UP_QUERIES = 256
_TOLERATED_CACHED_SHARE = 0.01
_QUOTA_PERIOD_S = 0.1  # a fraction of a CPU is a quota, which can stall a hand-over this long


class _Opened(BaseModel):
    saves: bool
    warning: str | None


class _Built(BaseModel):
    probes: Probes


def drive(task: SearchTask, job: Job) -> None:
    request = job.request
    if request.audit:
        raise InputError(f"--audit does not apply to {task.name}")
    task = task.model_copy(update={"scoring": choose_tier(task.scoring, request.tier)})
    job.record.rules = task.model_dump(mode="json", by_alias=True)
    submission, source = load_submission(job.submission_path)
    if submission.probes:
        _chosen(submission.probes, request.probes)
    dataset = load_dataset(
        request.dataset or task.demo,
        request.queries,
        request.truth,
        metric=task.metric,
        k=task.k,
        progress=job.progress,
    )
    job.record.data = DataRecord(
        label=dataset.label,
        is_demo=dataset.is_demo,
        rows=dataset.base.rows,
        dim=dataset.base.dim,
        queries=len(dataset.queries),
        source=asdict(dataset.source),
        hashes=dict(dataset.hashes),
    )
    job.note(*dataset.notes)
    share = dataset.base.rows / task.official_rows if task.official_rows else None
    job.set_limits(share)
    _check_disk(job, dataset, share or 1)

    secrets = [job.out, *data_files(asdict(dataset.source).values())]
    digest = snapshot(source, job.out / SUBMITTED, secrets)
    job.record.submission = SubmissionRecord(
        name=submission.name, source=str(source.resolve()), sha256=digest
    )
    job.prepare(submission.requirements)
    _SearchRun(task, job, submission, dataset).run()


def _check_disk(job: Job, dataset: Dataset, share: float) -> None:
    """Better to refuse now than when a day's build comes to be saved."""
    base = dataset.base
    results = MAX_PROBES * len(dataset.queries) * dataset.k * 12
    allowed = job.limits.storage_bytes * (1 if job.record.rehearsal else min(1, share))
    index = min(allowed, base.rows * base.stride_bytes) if job.limits.memory_is_rule else 0
    free = shutil.disk_usage(job.out).free
    if results + index + DISK_RESERVE_BYTES > free:
        raise MachineError(
            f"{job.out} has {format_size(free)} free, and this run may need {format_size(index)} "
            f"for its index and {format_size(results + DISK_RESERVE_BYTES)} for results and logs: "
            "make room, or give an --out on another disk"
        )


def _chosen(probes: list[Params], numbers: tuple[int, ...]) -> dict[int, Params]:
    chosen = {n: probe for n, probe in enumerate(probes, 1) if n in numbers or not numbers}
    if not chosen:
        raise InputError(f"--probe {min(numbers)}: the submission's last probe is {len(probes)}")
    return chosen


def _warm_up_vectors(dataset: Dataset, seed: int) -> NDArray[np.float32]:
    """Each takes its coordinates from two base vectors: like the data, yet none of it."""
    random = np.random.default_rng(seed)
    count = min(WARM_UP_QUERIES, len(dataset.queries))
    rows = dataset.base.take(random.integers(dataset.base.rows, size=2 * count))
    from_first = random.random((count, dataset.base.dim)) < 0.5
    return np.where(from_first, rows[:count], rows[count:]).astype(np.float32)


class _SearchRun:
    def __init__(self, task: SearchTask, job: Job, submission: Submission, data: Dataset) -> None:
        self.task, self.job, self.submission, self.data = task, job, submission, data
        self.index = job.out / INDEX
        self.warm_up = _warm_up_vectors(data, job.request.seed)
        self.handover_s = self.buildtime_s = 0.0
        self.judged: list[Probe] = []
        self.judge = Judge(
            data,
            task.scoring,
            job.out,
            algo=submission.name,
            task=task.name,
            flavour=job.request.flavour,
            started=job.record.started,
        )

    def run(self) -> None:
        job, limits = self.job, self.job.limits
        reply_bytes = (64 << 20) + 16 * len(self.data.queries) * self.task.k
        code = {"submission": Mount(job.out / SUBMITTED)}
        dataset = {"dataset": Mount(self.data.base.path)}
        with work_folder(self.index):
            mounts = code | dataset | {"index": Mount(self.index, writable=True)}
            self._evict_files()
            with job.stage("build", PROGRAM, limits.build_timeout_s, mounts, reply_bytes) as stage:
                saves = self._open(stage)
                if not saves and not self.task.dataset_in_search:
                    reason = f"{self.task.name} searches without the dataset, so it needs "
                    raise Failure("violation", reason + "a class with both save and load.")
                probes = self._build(stage)
                if saves:
                    job.progress("Saving the index", 0, None)
                    stage.request(Message("save", {"folder": stage.paths["index"]}))
                else:
                    job.note("The submission has no save and load, so it searched where it built.")
                    stage.restart_clock(job.time_left(limits.search_timeout_s))
                    self._search(stage, probes)
            if saves:
                mounts = code | {"index": Mount(self.index)}
                mounts |= dataset if self.task.dataset_in_search else {}
                self._evict_files()
                timeout_s = limits.search_timeout_s
                with job.stage("search", PROGRAM, timeout_s, mounts, reply_bytes) as stage:
                    self._open(stage)
                    job.progress("Loading the index", 0, None)
                    stage.request(Message("load", {"folder": stage.paths["index"]}))
                    self._search(stage, probes)
        self._conclude()

    def _evict_files(self) -> None:
        """Pages that the host or an earlier stage has cached would cost the next stage nothing."""
        if self.job.limits.memory_is_rule:
            evict(self.data.base.path.resolve())
            for path, _ in regular_files(self.index):
                with suppress(PermissionError):  # then the stage cannot read it either
                    evict(path)

    def _open(self, stage: Stage) -> bool:
        """Load the submission, and say whether it can save its index."""
        task, limits, base = self.task, self.job.limits, self.data.base
        self.handover_s = timing.measure_handover(stage, self.data.queries.shape, task.k)
        if limits.cpus < limits.threads:
            self.handover_s += _QUOTA_PERIOD_S
        context = {
            "metric": task.metric,
            "k": task.k,
            "recall_gate": task.scoring.recall_gate,
            "memory_bytes": limits.memory_bytes,
            "storage_bytes": limits.storage_bytes,
            "threads": limits.threads,
            "seed": self.job.request.seed,
            "scratch_dir": stage.paths["scratch"],
            "dataset_path": stage.paths.get("dataset"),
            "dataset_offset_bytes": base.offset_bytes,
        }
        vectors = {
            "rows": base.rows,
            "dim": base.dim,
            "dtype": base.dtype,
            "stride_bytes": base.stride_bytes,
            "mapped": task.vectors == "mapped",
        }
        fields = {
            "file": f"{stage.paths['submission']}/{self.submission.file}",
            "class_name": self.submission.class_name,
            "context": context,
            "vectors": vectors,
        }
        opened = parse_fields(_Opened, stage.request(Message("open", fields)))
        if opened.warning:
            self.job.note(opened.warning[:400])
        return opened.saves

    def _build(self, stage: Stage) -> dict[int, Params]:
        self.job.progress("Building the index", 0, None)
        declared = self.submission.probes
        fields = {"settings": self.submission.settings, "ask_probes": not declared}
        started = time.perf_counter()
        built = parse_fields(_Built, stage.request(Message("build", fields)))
        self.job.record.buildtime = self.buildtime_s = time.perf_counter() - started
        probes = declared or built.probes or [{}]
        chosen = _chosen(probes, self.job.request.probes)
        if len(chosen) < len(probes):
            self.job.note(f"--probe chose {len(chosen)} of {len(probes)} probes: only they count.")
        return chosen

    def _search(self, stage: Stage, probes: dict[int, Params]) -> None:
        for done, (number, params) in enumerate(probes.items()):
            self.job.progress("Searching", done, len(probes))
            stage.request(Message("warm_up", {"params": params}, {"queries": self.warm_up}))
            self._probe(stage, number, params)
            if done == 0 and self.task.single_queries:
                queries = self.data.queries[: self.task.single_queries]
                self.job.record.single_query_ms = timing.single_query_ms(stage, queries, params)
            self.job.save()
        self.job.progress("Searching", len(probes), len(probes))

    def _probe(self, stage: Stage, number: int, params: Params) -> None:
        for _ in range(timing.ATTEMPTS):
            cached = self._evict_dataset(stage)
            answer = timing.search(stage, self.data.queries, params)
            if not answer.contradicted(self.handover_s):
                break
            self.job.note(f"Probe {number} was repeated: the host's clock disagreed with its own.")
        else:
            raise answer.violation(number, self.handover_s)
        try:
            probe = self.judge.probe(
                number,
                params,
                answer.distances,
                answer.ids,
                buildtime_s=self.buildtime_s,
                querytime_s=answer.claimed_s,
            )
        except InvalidOutput as error:
            raise Failure("invalid_output", str(error)) from None
        self.judged.append(probe)
        seen = {"number": number, "host_querytime": answer.host_s, "dataset_cached_share": cached}
        self.job.record.probes.append(ProbeRecord.model_validate(probe.model_dump() | seen))

    def _evict_dataset(self, stage: Stage) -> float | None:
        """Returns the share of the file that is cached all the same."""
        if not self.job.limits.memory_is_rule or "dataset" not in stage.paths:
            return None
        stage.request(Message("unmap"))
        evict(self.data.base.path.resolve())
        cached = cached_share(self.data.base.path)
        if cached and cached > _TOLERATED_CACHED_SHARE and self.task.vectors == "mapped":
            self.job.note(
                "Part of the dataset could not be evicted, so its reads were measured from RAM: "
                "a process has it mapped, or it is on a tmpfs."
            )
        return cached

    def _conclude(self) -> None:
        record = self.job.record
        verdict = decide(self.task.scoring, self.judged)
        record.score, record.tier, record.region = verdict.score, verdict.tier, verdict.region
        record.winner = None if verdict.winner is None else record.probes[verdict.winner].number
        record.marginal = verdict.marginal
        self.job.conclude(verdict.passed, verdict.reason)
