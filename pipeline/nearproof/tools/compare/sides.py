"""One of the two submissions, and how it gets through a round."""

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from nearproof.errors import InvalidOutput
from nearproof.neighbours.driver.class_entry import ClassEntry, LiveEntry
from nearproof.neighbours.record import SearchJob, SearchRecord
from nearproof.neighbours.timing.laps import RECHECK
from nearproof.runs.helper_job import SubmissionError, with_log
from nearproof.runs.kept_build import LONG_BUILD_S
from nearproof.sandbox.files import regular_files
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.outcome import Failure
from nearproof.spec.submission import Params
from nearproof.tools.compare.estimate import Timed, around, ladder

_HEATS, _HEATS_BUDGET_S, _CONTENDING = 4, 1.0, 2
_LEAST_REPEATING_S = 0.5
_ONE_BUILD = "was built once. If its builds vary, --rebuild takes that into the interval."


@dataclass(frozen=True)
class Swept:
    """What a side's first try at all its probes showed."""

    record: SearchRecord
    params: Mapping[int, Params]
    probes: list[Timed]


@contextmanager
def blaming(label: str, job: SearchJob) -> Iterator[None]:
    """One side's job runs inside the other's, and must not take that one's failure for its own."""
    try:
        yield
    except (Failure, InvalidOutput) as failure:
        if isinstance(failure, Failure) and failure.machine_fault:
            raise
        raise SubmissionError(with_log(f"{label} failed: {failure}", job)) from None


class Side:
    """A class entry. Its stage is stopped whenever it is not being timed."""

    _live: LiveEntry

    def __init__(self, label: str, entry: ClassEntry, rebuild: bool) -> None:
        self.label, self.entry, self.job = label, entry, entry.job
        self._rebuilds = rebuild
        self.job.total_time.allowed_s = None

    def sweep(self) -> Swept:
        """Builds the index, and tries all probes as a run does."""
        entry, job = self.entry, self.job
        with blaming(self.label, job), entry.built() as self._live:
            self._params, probes = entry.probes, list[Timed]()
            for number in self._params:
                job.progress(f"Trying the probes of {self.label}", len(probes), len(self._params))
                probes.append(self._first(number))
            leader_s = around(ladder(probes), entry.task.scoring.recall_gate)[-1].typical_s
            near = [probe for probe in probes if probe.typical_s < _CONTENDING * leader_s]
            until = time.monotonic() + _HEATS_BUDGET_S
            for _ in range(_HEATS * entry.task.has_queries):
                for probe in near if time.monotonic() < until else ():
                    self._again(probe)
        self.ladder, self._digest = ladder(probes), None
        # An index that is not saved is built for each stage anyway.
        if entry.is_saved and not self._rebuilds:
            if (job.record.buildtime or 0) < LONG_BUILD_S:
                self._rebuilds, self._digest = True, self._index_digest()
            else:
                job.note(f"{self.label} {_ONE_BUILD}")
        return Swept(job.record, self._params, probes)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """A new stage. It has a new build too, until two builds have given the same bytes."""
        entry = self.entry
        with blaming(self.label, self.job):
            entry.is_saved &= not self._rebuilds
            with entry.built() if self._rebuilds else entry.restarted(RECHECK) as self._live:
                if self._digest:
                    self._rebuilds, self._digest = self._digest != self._index_digest(), None
                if entry.task.has_queries:
                    self._pause()
                yield

    def first_answers(self, recall: float) -> list[Timed]:
        """Of the probes around a recall, which a new build may have moved up or down the ladder."""
        numbers = [probe.number for probe in self.ladder]
        low = high = numbers.index(around(self.ladder, recall)[-1].number)
        with self._turn():
            probes = [self._first(numbers[high])]
            while probes[-1].recall < recall and (high := high + 1) < len(numbers):
                probes.append(self._first(numbers[high]))
            while probes[0].recall > recall and (low := low - 1) >= 0:
                probes.insert(0, self._first(numbers[low]))
        return around(probes, recall)

    def repeat(self, probe: Timed) -> None:
        with self._turn():
            self._again(probe)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with blaming(self.label, self.job):
            self._live.stage.resume(self.job.limits.search_timeout_s)
            yield
            self._pause()

    def _pause(self) -> None:
        stage = self._live.stage
        if self.job.limits.memory_is_rule and "dataset" in stage.paths:
            stage.request(Message("unmap"))  # or the other side would find those pages cached
        stage.pause()

    def _first(self, number: int) -> Timed:
        probe = self._live.attempt(number, self._params[number], writes=False).probe
        return Timed(number=number, recall=probe.recall or 0, seconds=[probe.seconds])

    def _again(self, probe: Timed) -> None:
        count = self.entry.data.query_count
        _, latency_ms = self._live.trial(self._params[probe.number], np.arange(count))
        probe.seconds.append(latency_ms * count / 1000)

    def _index_digest(self) -> list[bytes]:
        digests = []
        for path, _ in sorted(regular_files(self.job.build.index_folder)):
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        return digests


def play_round(sides: Sequence[Side], recall: float) -> list[list[Timed]]:
    """The sides take strict turns, so that each timing follows one of the other's."""
    started, has_queries = time.monotonic(), sides[0].entry.task.has_queries
    answers = []
    if not has_queries:  # a graph's time runs from the start of its stage
        for side in sides:
            with side.opened():
                answers.append(side.first_answers(recall))
        return answers
    with ExitStack() as stages:
        for side in sides:
            stages.enter_context(side.opened())
        # New containers and more timings narrow the interval about as much, so they share the time.
        repeating_s = max(_LEAST_REPEATING_S, time.monotonic() - started)
        answers = [side.first_answers(recall) for side in sides]
        turns = [  # a side with only one probe fills its second turn, and that time is dropped
            (side, probes[place] if probes[place:] else probes[0].model_copy(deep=True))
            for place in range(max(map(len, answers)))
            for side, probes in zip(sides, answers, strict=True)
        ]
        until = time.monotonic() + repeating_s
        while True:
            for side, probe in turns:
                side.repeat(probe)
            if time.monotonic() > until:
                return answers
