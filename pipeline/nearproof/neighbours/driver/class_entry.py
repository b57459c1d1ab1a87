"""Takes an entry that is a Python class through a run: build, try each probe, time the winner."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Protocol

from nearproof.data.vectors import Array
from nearproof.errors import InvalidOutput
from nearproof.neighbours.calls import chosen_probes
from nearproof.neighbours.driver.inputs import take_inputs
from nearproof.neighbours.driver.singly import Untimed
from nearproof.neighbours.record import SearchJob, SearchProbe
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.timing import laps
from nearproof.neighbours.timing.stopwatch import is_much
from nearproof.sandbox.outcome import Failure
from nearproof.spec.submission import Params, Submission


class Tunable(Protocol):
    def trial(self, params: Params, queries: Array) -> tuple[Array, float]:
        """For tuning: the ids that it finds for the queries of these numbers, and ms a query."""


class LiveEntry(laps.Live, Tunable, Protocol):
    pass


class DrivenEntry(ABC):
    probes: dict[int, Params]
    """The ones to run, by number. They are known once the index is built."""

    def __init__(
        self, task: NeighbourTask, job: SearchJob, submission: Submission, source: Path
    ) -> None:
        task.check_probe_count(submission)
        if submission.probes:
            chosen_probes(submission.probes, job.request.probes)
        self.job, self.submission = job, submission
        self.task, self.data, self.files = take_inputs(task, job, submission.name, source)
        job.prepare_for(submission)
        job.take_turn()  # before it resets a page cache that another run may be using

    @abstractmethod
    def run(self) -> None: ...

    @abstractmethod
    def built(self) -> AbstractContextManager[Tunable]: ...

    @property
    def latency_gate_ms(self) -> float:
        """What a query may take. It is known once the index is built."""
        return self.task.scoring.latency_gate_ms

    def choose_probes(self, probes: list[Params]) -> None:
        self.probes = chosen_probes(probes, self.job.request.probes)
        if len(self.probes) < len(probes):
            counts = f"{len(self.probes)} of {len(probes)}"
            self.job.note(f"--probe chose {counts} probes: only they count.")


class ClassEntry(DrivenEntry):
    """One whose probes race each other."""

    sweeping: str
    """What the progress bar says while they race."""
    is_saved = False
    """Whether there is a saved index, which a new stage loads in place of building one."""

    @abstractmethod
    def built(self) -> AbstractContextManager[LiveEntry]:
        """The stage in which all probes run."""

    @abstractmethod
    def restarted(self, name: str) -> AbstractContextManager[LiveEntry]:
        """A stage for a lap, which has nothing from a stage that was asked for an answer."""

    @abstractmethod
    def explain(self) -> str:
        """Notes what else is wrong with the answers, and returns a hint for too low a recall."""

    def after_probes(self, live: LiveEntry, probe: SearchProbe) -> None:
        """The last use of their stage, with the probe that is likely to count."""
        return None

    def run(self) -> None:
        job, record = self.job, self.job.record
        if self.submission.tuned_on == self.data.queries_hash:
            asked = "queries" if self.task.has_queries else "rows"
            job.note(f"The probes were tuned on these {asked}, so their recall here is optimistic.")
        race = laps.Race(self.task, job, self.restarted)
        try:
            with suppress(Untimed), self.built() as live:
                record.probes = list(filter(self._stays, record.probes))
                for number in sorted(self.probes.keys() - {p.number for p in record.probes}):
                    job.progress(self.sweeping, len(record.probes), len(self.probes))
                    race.sweep(live, number, self.probes[number])
                job.progress(self.sweeping, len(self.probes), len(self.probes))
                leader = race.choose(live)
                self.after_probes(live, leader or max(record.probes, key=lambda p: p.recall or 0))
            race.finish()
        except InvalidOutput as error:
            raise Failure("invalid_output", str(error)) from None
        hint = self.explain()
        if record.status == "below_gate":
            record.reason = f"{record.reason} {hint}".rstrip()

    def _stays(self, earlier: SearchProbe) -> bool:
        """Whether a resumed run keeps a probe."""
        is_disturbed = is_much(earlier.lost_s or 0, earlier.seconds)
        return self.probes.get(earlier.number) == earlier.params and not is_disturbed
