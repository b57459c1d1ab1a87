"""Builds a Python submission's index in one stage, and opens it for searching in others."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nearproof.data import Dataset
from nearproof.data.sparse import packed
from nearproof.kinds.search.rules import SearchTask
from nearproof.neighbours.calls import PROGRAM, WARM_UP_QUERIES, BuiltProbes, Calls, chosen_probes
from nearproof.neighbours.driver import timing
from nearproof.neighbours.driver.inputs import evict_inputs, take_inputs
from nearproof.neighbours.laps import is_slower
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.spaces import space_of
from nearproof.runs.folder import INDEX, SUBMITTED
from nearproof.sandbox.files import cached_share, evict, remove
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.session import Stage
from nearproof.spec.submission import Params, Submission
from nearproof.spec.units import format_duration

_SAVING = "both save(folder) and a classmethod load(folder, xb)"
_MOST_REPEATS = 12
"""In one stage. On a machine that stays busy, more would only make the run longer."""
_WORTH_A_REPEAT_S = 0.05
_FREE_WARM_UP_S = 0.1
_TOLERATED_CACHED_SHARE = 0.01
_QUOTA_PERIOD_S = 0.1  # a fraction of a CPU is a quota, which can stall a hand-over this long


class Indexer:
    """`probes` are the ones to run, by number. They are known once the index is built."""

    probes: dict[int, Params]

    def __init__(
        self, task: SearchTask, job: SearchJob, submission: Submission, source: Path
    ) -> None:
        if submission.probes:
            chosen_probes(submission.probes, job.request.probes)
        self.job, self.submission = job, submission
        self.task, self.data = take_inputs(task, job, submission.name, source)
        self.warm_up = _warm_up_vectors(self.data, job.request.seed)
        job.prepare(submission.requirements, submission.own_code(job.out / SUBMITTED))
        built = self._built_probes = job.kept_build(BuiltProbes)
        self.is_saved = built is not None
        self._build_lost_s = sum(stage.lost_s or 0 for stage in job.record.stages)
        lender = job.record.built_by
        # `tune` builds without asking for probes, and so records only the empty one.
        is_in_doubt = lender and built and (lender.changes or built.probes in ([], [{}]))
        self._may_have_new_probes = bool(is_in_doubt and not submission.probes)
        if built and not self._may_have_new_probes:
            self._choose_probes(built)

    @contextmanager
    def built(self) -> Iterator["LiveIndex"]:
        """The index in a fresh stage or, if it cannot be saved, in the one that built it."""
        job = self.job
        if not self.is_saved:
            folder = job.new_folder(INDEX)
            with self._stage("build", job.limits.build_timeout_s) as index:
                built = self._build(index)
                if not index.saves:
                    job.note(f"It built and searched in one stage, for lack of {_SAVING}.")
                    index.stage.begin("search", job.time_left(job.limits.search_timeout_s))
                    yield index
                    return
                job.progress("Saving the index", 0, None)
                index.calls.save(index.stage.paths["index"])
            job.keep_build(built, folder)
            self.is_saved = True
        with self.loaded("search") as index:
            yield index

    @contextmanager
    def loaded(self, stage_name: str) -> Iterator["LiveIndex"]:
        with self._stage(stage_name, self.job.limits.search_timeout_s) as index:
            self.job.progress("Loading the index", 0, None)
            index.calls.load(index.stage.paths["index"])
            if self._may_have_new_probes:
                self._ask_for_probes(index)
            yield index

    @contextmanager
    def rebuilt(self, stage_name: str) -> Iterator["LiveIndex"]:
        """What stands in for `loaded` where the index cannot be saved."""
        remove(self.job.out / INDEX)  # the first stage could write there, and leave answers
        (self.job.out / INDEX).mkdir()
        with self._stage(stage_name, self.job.limits.build_timeout_s) as index:
            self.job.progress("Building the index again", 0, None)
            index.calls.build()
            yield index

    @contextmanager
    def _stage(self, name: str, timeout_s: float) -> Iterator["LiveIndex"]:
        out, base = self.job.out, self.data.base.path
        sources = {"submission": out / SUBMITTED, "dataset": base, "index": self.job.index_folder}
        mounts = self.job.mounts(name, **sources)
        reply_bytes = (64 << 20) + 16 * len(self.data.queries) * self.task.k
        evict_inputs(self.job, base)
        with self.job.stage(name, PROGRAM, timeout_s, mounts, reply_bytes) as stage:
            yield LiveIndex(self, stage)

    def _build(self, index: "LiveIndex") -> BuiltProbes:
        if not index.saves and not self.task.dataset_in_search:
            reason = f"{self.task.name} searches without the dataset, so it needs "
            raise Failure("violation", f"{reason}{_SAVING}.")
        self.job.progress("Building the index", 0, None)
        started = time.perf_counter()
        built = index.calls.build()
        self.job.record.buildtime = time.perf_counter() - started
        self._build_lost_s = index.stage.spent().lost_s
        self._choose_probes(built)
        return built

    def add_to_build(self, seconds: float) -> None:
        record, allowed_s = self.job.record, self.job.limits.build_timeout_s
        record.buildtime = (record.buildtime or 0) + seconds
        self.job.note("A warm-up took longer than a whole search. The excess counts as building.")
        if record.buildtime - self._build_lost_s > allowed_s:
            limit = format_duration(allowed_s)
            raise Failure("timeout", f"With its warm-ups, the build ran past its {limit}.")

    def _ask_for_probes(self, index: "LiveIndex") -> None:
        """Edited code may list other probes than the build did, if a loaded index can list any."""
        self._may_have_new_probes = False
        built = index.calls.probes_after_load()
        if built is None:
            self.job.note("probes() failed on the loaded index, so the build's probes were run.")
        self._choose_probes(built or self._built_probes or BuiltProbes(probes=[]))

    def _choose_probes(self, built: BuiltProbes) -> None:
        probes = self.submission.probes or built.probes or [{}]  # 0.1.0 kept only the index's own
        self.probes = chosen_probes(probes, self.job.request.probes)
        if len(self.probes) < len(probes):
            counts = f"{len(self.probes)} of {len(probes)}"
            self.job.note(f"--probe chose {counts} probes: only they count.")


class LiveIndex:
    """A stage that has loaded the submission."""

    def __init__(self, indexer: Indexer, stage: Stage) -> None:
        self.task, self.data, self.submission = indexer.task, indexer.data, indexer.submission
        self.stage, self._job, self._warm_up = stage, indexer.job, indexer.warm_up
        self._indexer, self.searches, self.repeats = indexer, 0, 0
        self.dataset_cached_share: float | None = None
        """What the page cache still held when the latest search began."""
        shape, count = packed(self.data.queries).shape, len(self.data.queries)
        self._handover_s = timing.measure_handover(stage, shape, self.task.k, count)
        if self._job.limits.cpus < self._job.limits.threads:
            self._handover_s += _QUOTA_PERIOD_S
        self.calls, paths = Calls(stage.request, self.task, self.submission), stage.paths
        base = replace(self.data.base, path=Path(paths["dataset"])) if "dataset" in paths else None
        limits, seed = self._job.limits, self._job.request.seed
        opened = self.calls.open(Path(paths["submission"]), paths["scratch"], base, limits, seed)
        if opened.warning:
            self._job.note(opened.warning[:400])
        self.saves = opened.saves

    def search(
        self, queries: NDArray[np.float32], params: Params, is_cold: bool = False
    ) -> timing.Answer:
        """One probe. It is repeated if the machine disturbed it, and the best attempt counts."""
        first = best = self.search_once(queries, params, is_cold)
        self._charge_warm_up(first)
        for _ in range(timing.ATTEMPTS - 1):
            if (
                not best.is_disturbed
                or best.lost_s < _WORTH_A_REPEAT_S
                or self.repeats == _MOST_REPEATS
            ):
                break
            self.repeats += 1
            started = time.perf_counter()
            self.stage.credit_clock(first.host_s)
            again = self.search_once(queries, params)
            self.stage.credit_clock(time.perf_counter() - started - first.host_s)
            if again.seconds < best.seconds and _did_the_same_work(first, again):
                best = again
        return best

    def search_once(
        self, queries: NDArray[np.float32], params: Params, is_cold: bool = False
    ) -> timing.Answer:
        """Timed after a warm-up, unless `is_cold`, and with the dataset out of the page cache."""
        before, started = self.stage.spent(), time.perf_counter()
        if not is_cold:
            self.calls.warm_up(self._warm_up, params)
        took_s, spent = time.perf_counter() - started, self.stage.spent() - before
        self._warm_up_s = took_s - spent.lost_s - spent.host_late_s
        self._evict_dataset()
        self.searches += 1
        return timing.search(
            self.stage, queries, params, self._handover_s, self._job.limits.threads
        )

    def _charge_warm_up(self, answer: timing.Answer) -> None:
        """A warm-up has fewer queries than a probe. If it takes longer, it has built something."""
        if self._warm_up_s > answer.seconds + _FREE_WARM_UP_S:
            self._indexer.add_to_build(self._warm_up_s - answer.seconds)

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


def _did_the_same_work(first: timing.Answer, again: timing.Answer) -> bool:
    """A repeat that is quicker than the machine explains has gained from the first attempt."""
    unexplained_s = first.seconds - first.lost_s
    return not is_slower(unexplained_s, again.seconds) and not is_slower(
        first.spent.cpu_s, again.spent.cpu_s
    )


def _warm_up_vectors(dataset: Dataset, seed: int) -> NDArray[np.float32]:
    count, random = min(WARM_UP_QUERIES, len(dataset.queries)), np.random.default_rng(seed)
    return space_of(dataset.base).warm_up(dataset.base, dataset.queries, count, random)
