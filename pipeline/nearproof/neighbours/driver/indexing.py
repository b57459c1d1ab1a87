"""Builds a Python submission's index in one stage, and opens it for searching in others."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nearproof.data.vectors import Array
from nearproof.neighbours.calls import PROGRAM, BuiltProbes, Calls, as_mounted
from nearproof.neighbours.driver import exchange
from nearproof.neighbours.driver.class_entry import ClassEntry, LiveEntry
from nearproof.neighbours.driver.singly import time_singly
from nearproof.neighbours.evaluators import evaluator_of
from nearproof.neighbours.judge.answers import numbering_hint
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.record import SearchJob, SearchProbe
from nearproof.neighbours.rules import NeighbourTask, SearchTask
from nearproof.neighbours.timing.laps import RECHECK, Attempt
from nearproof.neighbours.timing.verdict import too_busy
from nearproof.runs.folder import CHECKPOINT, INDEX, SUBMITTED
from nearproof.sandbox.files import cached_share, evict, remove, reset_page_cache
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.runner import Mount
from nearproof.sandbox.session import Stage
from nearproof.spec.submission import Params, Submission
from nearproof.spec.units import format_duration

_SAVING = "both save(folder) and a classmethod load(folder, xb)"
_FREE_WARM_UP_S = 0.1
_FREE_LOADING = 0.1
"""As a share of the build's time limit."""
_TOLERATED_CACHED_SHARE = 0.01


class Indexer(ClassEntry):
    task: SearchTask
    sweeping = "Searching"

    def __init__(
        self, task: NeighbourTask, job: SearchJob, submission: Submission, source: Path
    ) -> None:
        super().__init__(task, job, submission, source)
        self.evaluator = evaluator_of(self.task)
        self.files = replace(self.files, settings=submission.settings)
        self.beside = task.workload.files(self.data)
        self.warm_up = task.workload.warm_up(self.data, job.request.seed)
        built = self._built_probes = job.build.find(BuiltProbes)
        self.is_saved = built is not None
        self._charged_s = 0.0
        built_by = job.record.built_by
        # `tune` builds without asking for probes, and so records only the empty one.
        is_in_doubt = built_by and built and (built_by.changes or built.probes in ([], [{}]))
        self._may_have_new_probes = bool(is_in_doubt and not submission.probes)
        if built and not self._may_have_new_probes:
            self._choose_probes(built)

    @contextmanager
    def built(self) -> Iterator["LiveIndex"]:
        """The index in a fresh stage or, if it cannot be saved, in the one that built it."""
        job = self.job
        if not self.is_saved:
            folder = job.build.new_folder(INDEX)
            with self._stage("build", "build", job.limits.build_timeout_s) as index:
                built = self._build(index)
                if not index.calls.saves:
                    job.note(f"It built and searched in one stage, for lack of {_SAVING}.")
                    index.stage.restart_clock(
                        job.total_time.cut(job.limits.search_timeout_s), "search"
                    )
                    yield index
                    return
                job.progress("Saving the index", 0, None)
                index.calls.save(index.stage.paths["index"])
            job.build.keep(built, folder)
            self.is_saved = True
        with self._stage("search", "search", job.limits.search_timeout_s) as index:
            job.progress("Loading the index", 0, None)
            index.load()
            if self._may_have_new_probes:
                self._ask_for_probes(index)
            yield index

    @contextmanager
    def restarted(self, name: str) -> Iterator["LiveIndex"]:
        """The index in a new stage: as it was saved before any query came, or else built again."""
        limits = self.job.limits
        if not self.is_saved:
            remove(self.job.out / INDEX)  # the first stage could write there, and leave answers
            (self.job.out / INDEX).mkdir()
        self.job.total_time.rewind(self.job.record.stages[0].wall_s if self.is_saved else 0)
        timeout_s = limits.search_timeout_s if self.is_saved else limits.build_timeout_s
        with self._stage(name, RECHECK, timeout_s) as index:
            if self.is_saved:
                index.load()
            else:
                index.calls.build()
                index.stage.restart_clock(self.job.total_time.cut(limits.search_timeout_s))
            yield index

    @contextmanager
    def _stage(self, name: str, role: str, timeout_s: float) -> Iterator["LiveIndex"]:
        job, base = self.job, self.data.base.path
        sources = {
            "submission": job.out / SUBMITTED,
            "dataset": base,
            "index": job.build.index_folder,
        }
        unneeded = self.task.workload.build_only if self.is_saved else ()
        sources |= {key: file.path for key, file in self.beside.items() if key not in unneeded}
        slots = job.slots[role].items()
        mounts = {key: Mount(sources[key], writable) for key, writable in slots if key in sources}
        reply_bytes = (64 << 20) + 16 * len(self.data.queries) * self.task.k
        # Cached pages cost a stage nothing, so it gets them only where it may have all memory.
        room_bytes = 0 if job.limits.memory_is_rule else job.limits.memory_bytes
        reset_page_cache([mount.source for mount in mounts.values()], room_bytes)
        with job.stage(name, PROGRAM, timeout_s, mounts, reply_bytes) as stage:
            yield LiveIndex(self, stage)

    def _build(self, index: "LiveIndex") -> BuiltProbes:
        self._require_saving(index)
        self.job.progress("Building the index", 0, None)
        started = time.perf_counter()
        built = index.calls.build()
        self.job.record.buildtime = index.start_s = time.perf_counter() - started
        self._require_saving(index)
        self._choose_probes(built)
        return built

    def _require_saving(self, index: "LiveIndex") -> None:
        if not index.calls.saves and not self.task.dataset_in_search:
            reason = f"{self.task.name} searches without the dataset, so it needs "
            raise Failure("violation", f"{reason}{_SAVING}.")

    def add_to_build(self, excess_s: float, stage: Stage) -> None:
        """The build is charged for one stage: that which took longest to load and warm up."""
        if (seconds := excess_s - self._charged_s) <= 0:
            return
        self._charged_s = excess_s
        job, record, allowed_s = self.job, self.job.record, self.job.limits.build_timeout_s
        record.buildtime = (record.buildtime or 0) + seconds
        job.note("Loading or a warm-up took very long. The excess counts as building.")
        lost_s = stage.spent().lost_s + sum(each.lost_s or 0 for each in record.stages)
        if record.buildtime - lost_s > allowed_s:
            limit = format_duration(allowed_s)
            raise Failure(
                "timeout", f"With its warm-ups and loading, the build ran past its {limit}."
            )
        if record.buildtime > allowed_s:
            remove(job.out / CHECKPOINT)
            raise too_busy("The build", record.buildtime, lost_s)

    def _ask_for_probes(self, index: "LiveIndex") -> None:
        """Edited code may list other probes than the build did, if a loaded index can list any."""
        self._may_have_new_probes = False
        built = index.calls.probes_after_load()
        if built is None:
            self.job.note("probes() failed on the loaded index, so the build's probes were run.")
        self._choose_probes(built or self._built_probes or BuiltProbes(probes=[]))

    def _choose_probes(self, built: BuiltProbes) -> None:
        # The first release kept only the index's own.
        self.choose_probes(self.submission.probes or built.probes or [{}])

    def after_probes(self, live: LiveEntry, probe: SearchProbe) -> None:
        assert isinstance(live, LiveIndex)
        live.evict_dataset()
        time_singly(live.stage, self.job, self.data, probe, self.task.single_queries)

    def explain(self) -> str:
        """The verdict rests on ids alone, but the files may be handed in."""
        job, record = self.job, self.job.record
        self.evaluator.complete(self.files, self.data, record)
        probe = record.counted or max(record.probes, key=lambda probe: probe.recall or 0)
        path, reference = job.out / str(probe.file), Reference.from_dataset(self.data)
        if off := [f"{p.off_filter:,} in probe {p.number}" for p in record.probes if p.off_filter]:
            job.note(f"Ids that lack a tag of their query are misses: {', '.join(off)}.")
        for error in self.evaluator.check(path, reference, strict=True).errors:
            job.note(f"`nearproof validate --strict` refuses probe {probe.number}. {error}")
        if record.status != "below_gate":
            return ""
        return numbering_hint(self.evaluator.stored_ids(path), self.data)


class LiveIndex:
    """A stage that has loaded the submission."""

    def __init__(self, indexer: Indexer, stage: Stage) -> None:
        self.task, self.data, self.submission = indexer.task, indexer.data, indexer.submission
        self.stage, self._job, self._indexer = stage, indexer.job, indexer
        self._opened_at, self.start_s = time.perf_counter(), 0.0
        self._is_cold, self._excess_s = self.task.cold_first_probe, 0.0
        self.calls, paths = Calls(stage.request, self.task, self.submission), stage.paths
        base = replace(self.data.base, path=Path(paths["dataset"])) if "dataset" in paths else None
        limits, seed = self._job.limits, self._job.request.seed
        code, files = Path(paths["submission"]), as_mounted(indexer.beside, paths)
        opened = self.calls.open(code, paths["scratch"], base, limits, seed, files)
        if opened.warning:
            self._job.note(opened.warning[:400])

    def load(self) -> None:
        self.calls.load(self.stage.paths["index"])
        self.start_s = time.perf_counter() - self._opened_at
        self._charge(self.start_s - _FREE_LOADING * self._job.limits.build_timeout_s)

    def _charge(self, seconds: float) -> None:
        self._excess_s += max(0, seconds)
        self._indexer.add_to_build(self._excess_s, self.stage)

    def attempt(self, number: int, params: Params, *, writes: bool) -> Attempt:
        job, files, is_cold, self._is_cold = self._job, self._indexer.files, self._is_cold, False
        answer = self.search(self.data.batch(), params, is_cold)
        job.watch.check()
        seconds, evaluator = answer.timing.seconds, self._indexer.evaluator
        if writes:
            found, times_s = (answer.distances, answer.ids), (job.record.buildtime or 0, seconds)
            file, ids = evaluator.write(files, self.data, number, params, found, times_s)
        else:
            file, ids = None, evaluator.checked(answer.ids, self.data)
        reference = Reference.from_dataset(self.data)
        probe = evaluator.measure(str(file or ""), params, ids, seconds, reference)
        kept = SearchProbe(
            number=number,
            claimed_querytime=answer.claimed_s,
            host_querytime=seconds,
            dataset_cached_share=self._cached_share,
            lost_s=answer.timing.lost_s,
            **probe.model_dump(),
        )
        return Attempt(kept, answer.timing.is_disturbed)

    def search(
        self, batch: Sequence[Array], params: Params, is_cold: bool = False
    ) -> exchange.Answer:
        """Timed after a warm-up, unless `is_cold`, and with the dataset out of the page cache."""
        started = time.perf_counter()
        if not is_cold:
            self.calls.warm_up(self._indexer.warm_up, params)
        warm_up_s = time.perf_counter() - started
        self._cached_share = self.evict_dataset()
        answer = exchange.search(self.stage, batch, params)
        # A warm-up has fewer queries than a probe. If it takes longer, it has built something.
        if warm_up_s > answer.timing.seconds + _FREE_WARM_UP_S:
            self._charge(warm_up_s - answer.timing.seconds)
        return answer

    def trial(self, params: Params, queries: Array) -> tuple[Array, float]:
        asked = replace(self.data, queries=self.data.queries[queries])
        answer = self.search(self.data.batch(queries), params)
        ids = self._indexer.evaluator.checked(answer.ids, asked)
        return ids, 1000 * answer.timing.seconds / len(queries)

    def evict_dataset(self) -> float | None:
        """Returns the share of it that stays in the page cache."""
        if not self._job.limits.memory_is_rule or "dataset" not in self.stage.paths:
            return None
        self.stage.request(Message("unmap"))
        for file in (self.data.base, *self._indexer.beside.values()):
            evict(file.path.resolve())
        cached = cached_share(self.data.base.path)
        if cached and cached > _TOLERATED_CACHED_SHARE and self.task.vectors == "mapped":
            self._job.note(
                "Part of the dataset could not be evicted, so its reads were measured from RAM: "
                "a process has it mapped, or it is on a tmpfs."
            )
        return cached
