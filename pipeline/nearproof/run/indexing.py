"""Builds a Python submission's index in one stage, and opens it for searching in others."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from nearproof.data import Dataset
from nearproof.errors import InputError
from nearproof.run import timing
from nearproof.run.folder import INDEX, SUBMITTED
from nearproof.run.inputs import evict_inputs, take_inputs
from nearproof.run.job import Job
from nearproof.runner.base import Mount
from nearproof.runner.files import cached_share, evict
from nearproof.runner.outcome import Failure
from nearproof.runner.session import Stage, parse_fields
from nearproof.spec.search import SearchTask
from nearproof.spec.submission import Params, Probes, Submission, load_submission
from nearproof.stage.channel import Message

PROGRAM = "nearproof.stage.search"
WARM_UP_QUERIES = 256
_SAVING = "both save(folder) and a classmethod load(folder, xb)"
_TOLERATED_CACHED_SHARE = 0.01
_QUOTA_PERIOD_S = 0.1  # a fraction of a CPU is a quota, which can stall a hand-over this long


class _Opened(BaseModel):
    saves: bool
    warning: str | None


class _Built(BaseModel):
    probes: Probes


class Indexer:
    """`probes` are the ones to run, by number. They are known once the index is built."""

    probes: dict[int, Params]

    def __init__(self, task: SearchTask, job: Job, submission: Submission, source: Path) -> None:
        if submission.probes:
            _chosen(submission.probes, job.request.probes)
        self.job, self.submission = job, submission
        self.task, self.data = take_inputs(task, job, submission.name, source)
        self.warm_up = _warm_up_vectors(self.data, job.request.seed)
        self.is_saved = False
        job.prepare(submission.requirements)
        if built := job.kept_build(_Built):
            self.is_saved = True
            self._choose_probes(built)

    @contextmanager
    def built(self) -> Iterator["LiveIndex"]:
        """The index in a fresh stage or, if it cannot be saved, in the one that built it."""
        job = self.job
        if not self.is_saved:
            folder = Mount(job.new_folder(INDEX), writable=True)
            with self._stage("build", job.limits.build_timeout_s, folder) as index:
                built = self._build(index)
                if not index.saves:
                    job.note(f"Without {_SAVING}, it searched where it built.")
                    index.stage.restart_clock(job.time_left(job.limits.search_timeout_s))
                    yield index
                    return
                job.progress("Saving the index", 0, None)
                index.stage.request(Message("save", {"folder": index.stage.paths["index"]}))
            job.keep_build(built, folder.source)
            self.is_saved = True
        with self.loaded("search") as index:
            yield index

    @contextmanager
    def loaded(self, stage_name: str) -> Iterator["LiveIndex"]:
        job = self.job
        with self._stage(stage_name, job.limits.search_timeout_s, Mount(job.out / INDEX)) as index:
            job.progress("Loading the index", 0, None)
            index.stage.request(Message("load", {"folder": index.stage.paths["index"]}))
            yield index

    @contextmanager
    def rebuilt(self, stage_name: str) -> Iterator["LiveIndex"]:
        """What stands in for `loaded` where the index cannot be saved."""
        job = self.job
        with self._stage(stage_name, job.limits.build_timeout_s, Mount(job.out / INDEX)) as index:
            job.progress("Building the index again", 0, None)
            index.stage.request(self._build_request())
            yield index

    @contextmanager
    def _stage(self, name: str, timeout_s: float, index: Mount) -> Iterator["LiveIndex"]:
        mounts = {"submission": Mount(self.job.out / SUBMITTED), "index": index}
        if index.writable or self.task.dataset_in_search:
            mounts["dataset"] = Mount(self.data.base.path)
        reply_bytes = (64 << 20) + 16 * len(self.data.queries) * self.task.k
        evict_inputs(self.job, self.data.base.path)
        with self.job.stage(name, PROGRAM, timeout_s, mounts, reply_bytes) as stage:
            yield LiveIndex(self, stage)

    def _build(self, index: "LiveIndex") -> _Built:
        if not index.saves and not self.task.dataset_in_search:
            reason = f"{self.task.name} searches without the dataset, so it needs "
            raise Failure("violation", f"{reason}{_SAVING}.")
        self.job.progress("Building the index", 0, None)
        started = time.perf_counter()
        built = parse_fields(_Built, index.stage.request(self._build_request()))
        self.job.record.buildtime = time.perf_counter() - started
        self._choose_probes(built)
        return built

    def _build_request(self) -> Message:
        fields = {"settings": self.submission.settings, "ask_probes": not self.submission.probes}
        return Message("build", fields)

    def _choose_probes(self, built: _Built) -> None:
        probes = self.submission.probes or built.probes or [{}]
        self.probes = _chosen(probes, self.job.request.probes)
        if len(self.probes) < len(probes):
            counts = f"{len(self.probes)} of {len(probes)}"
            self.job.note(f"--probe chose {counts} probes: only they count.")


class LiveIndex:
    """A stage that has loaded the submission."""

    def __init__(self, indexer: Indexer, stage: Stage) -> None:
        self.task, self.data, self.submission = indexer.task, indexer.data, indexer.submission
        self.stage, self._job, self._warm_up = stage, indexer.job, indexer.warm_up
        self.searches = 0
        self.dataset_cached_share: float | None = None
        """What the page cache still held when the latest search began."""
        self._handover_s = timing.measure_handover(stage, self.data.queries.shape, self.task.k)
        if self._job.limits.cpus < self._job.limits.threads:
            self._handover_s += _QUOTA_PERIOD_S
        opened = parse_fields(_Opened, stage.request(self._opening()))
        if opened.warning:
            self._job.note(opened.warning[:400])
        self.saves = opened.saves

    def search(self, queries: NDArray[np.float32], params: Params) -> timing.Answer:
        """One timed search, after a warm-up and with the dataset out of the page cache."""
        for _ in range(timing.ATTEMPTS):
            answer = self.search_once(queries, params)
            if not answer.contradicted:
                return answer
            self._job.note("A search was repeated: the host's clock disagreed with its own.")
        raise answer.violation()

    def search_once(self, queries: NDArray[np.float32], params: Params) -> timing.Answer:
        """Not repeated whatever its clock says, so a wrong one earns no second look at them."""
        self.stage.request(Message("warm_up", {"params": params}, {"queries": self._warm_up}))
        self._evict_dataset()
        self.searches += 1
        return timing.search(self.stage, queries, params, self._handover_s)

    def _opening(self) -> Message:
        task, limits, base, paths = self.task, self._job.limits, self.data.base, self.stage.paths
        context = {
            "metric": task.metric,
            "k": task.k,
            "recall_gate": task.scoring.recall_gate,
            "memory_bytes": limits.memory_bytes,
            "storage_bytes": limits.storage_bytes,
            "threads": limits.threads,
            "seed": self._job.request.seed,
            "scratch_dir": paths["scratch"],
            "dataset_path": paths.get("dataset"),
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
            "file": f"{paths['submission']}/{self.submission.file}",
            "class_name": self.submission.class_name,
            "context": context,
            "vectors": vectors,
        }
        return Message("open", fields)

    def _evict_dataset(self) -> None:
        if not self._job.limits.memory_is_rule or "dataset" not in self.stage.paths:
            return
        self.stage.request(Message("unmap"))
        evict(self.data.base.path.resolve())
        cached = self.dataset_cached_share = cached_share(self.data.base.path)
        if cached and cached > _TOLERATED_CACHED_SHARE and self.task.vectors == "mapped":
            self._job.note(
                "Part of the dataset could not be evicted, so its reads were measured from RAM: "
                "a process has it mapped, or it is on a tmpfs."
            )


@contextmanager
def built_index(task: SearchTask, job: Job) -> Iterator[LiveIndex]:
    """Everything that a run does before its first probe."""
    with Indexer(task, job, *load_submission(job.submission_path)).built() as index:
        yield index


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
