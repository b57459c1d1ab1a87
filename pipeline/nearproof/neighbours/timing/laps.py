"""From a run's probes to the one that wins, and to the time that ranks it.

That time comes from laps. A lap is the first answer of a new container, which no earlier answer
can have helped. So nothing here looks for a cache, and nothing accuses an entry.
"""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import count
from typing import Protocol

from nearproof.neighbours.record import RecheckRecord, SearchJob, SearchProbe
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring.rule import Verdict
from nearproof.neighbours.timing.stopwatch import is_much
from nearproof.neighbours.timing.verdict import conclude, decide, too_busy
from nearproof.sandbox.session import Stage
from nearproof.spec.submission import Params
from nearproof.spec.units import format_duration

RECHECK = "recheck"
LAPS, SPARE_LAPS, LAPS_BUDGET_S = 5, 10, 600
HEATS, _HEATS_BUDGET_S = 9, 3
_TURNS = 3
"""How many probes may try to repeat their recall."""
_NOTABLY_SLOWER = 1.5
_SKIPPED = "--no-recheck: the winning probe was timed once, and a cache may have helped it."


@dataclass(frozen=True)
class Attempt:
    probe: SearchProbe
    is_disturbed: bool


class Live(Protocol):
    """A stage that has built or loaded the entry's index."""

    stage: Stage

    def attempt(self, number: int, params: Params, *, writes: bool) -> Attempt:
        """Times and judges a probe. With `writes`, the answer becomes its result file."""


class Race:
    """`restart` opens a stage of the given name, which sees nothing that saw the queries."""

    def __init__(
        self,
        task: NeighbourTask,
        job: SearchJob,
        restart: Callable[[str], AbstractContextManager[Live]],
    ) -> None:
        self._task, self._job, self._record, self._restart = task, job, job.record, restart
        self._swept: list[Attempt] = []
        self._names = (RECHECK if n == 1 else f"{RECHECK}-{n}" for n in count(1))
        self._leader: SearchProbe | None = None

    def sweep(self, live: Live, number: int, params: Params) -> None:
        """One of the probes that share a stage."""
        self._swept.append(self._keep(live.attempt(number, params, writes=True)))

    def choose(self, live: Live) -> None:
        """Of near-equal probes that are timed once, the luckiest would lead. So the likely ones
        run heats. These only choose, so an entry that cheats in them misleads nobody else."""
        contenders = self._contenders()
        best_s = {probe.number: probe.seconds for probe in contenders}
        if self._job.request.recheck:
            self._job.total_time.lift()  # the rest is ours, not part of the challenge
        started = time.monotonic()
        for _ in range(HEATS if len(contenders) > 1 and self._job.request.recheck else 0):
            self._job.progress("Choosing the fastest probe", 0, None)
            for probe in contenders:
                live.stage.restart_clock(self._job.limits.search_timeout_s)
                heat = live.attempt(probe.number, probe.params, writes=False).probe
                best_s[probe.number] = min(best_s[probe.number], heat.seconds)
            if time.monotonic() - started > _HEATS_BUDGET_S:
                break
        self._leader = min(contenders, key=lambda probe: best_s[probe.number], default=None)

    def finish(self) -> None:
        """Runs the laps, and gives the verdict."""
        job, leader = self._job, self._leader
        if not leader:
            return conclude(self._task, job, self._record.probes)
        if not job.request.recheck:
            self._record.recheck = RecheckRecord(outcome="skipped", reason=_SKIPPED)
            job.note(_SKIPPED)
        if self._task.scoring.scores_first_probe:
            return self._conclude(leader, self._laps(leader))
        if not job.request.recheck:
            swept = (each.is_disturbed for each in self._swept if each.probe is leader)
            if_resumed = is_much(leader.lost_s or 0, leader.seconds)
            self._record.disturbed = next(swept, if_resumed)
            leader.querytime_interval = leader.interval_around(leader.seconds)
            return conclude(self._task, job, [leader])
        self._take_turns(leader)

    def _contenders(self) -> list[SearchProbe]:
        """The two fastest at the gate, and the one nearest to it, which likely does least work."""
        if self._task.scoring.scores_first_probe:
            return self._record.probes[:1]
        passing = sorted(filter(self._reaches, self._record.probes), key=lambda p: p.seconds)
        leanest = sorted(passing, key=_recall)[:1]
        return list({probe.number: probe for probe in passing[:2] + leanest}.values())

    def _take_turns(self, leader: SearchProbe) -> None:
        """A new build may be less lucky. Then a probe with that much recall to spare has a turn,
        and last of all the most thorough."""
        gate = self._task.scoring.recall_gate
        untried = list(filter(self._reaches, self._record.probes))
        for turn in range(1, _TURNS + 1):
            untried.remove(leader)
            laps = self._laps(leader)
            if self._holds(laps):
                return self._conclude(leader, laps)
            lowest = min(_recall(lap.probe) for lap in laps)
            reason = (
                f"Probe {leader.number} had recall {leader.recall:.4f} at first, but {lowest:.4f} "
                f"in a new container, under the gate of {gate:g}."
            )
            if not untried or turn == _TURNS:
                return self._job.conclude(False, reason)
            self._job.note(reason)
            needed = gate + _recall(leader) - lowest if turn + 1 < _TURNS else math.inf
            spare = [probe for probe in untried if _recall(probe) >= needed]
            leader = min(spare, key=lambda p: p.seconds, default=max(untried, key=_recall))

    def _laps(self, probe: SearchProbe) -> list[Attempt]:
        """Until enough have a time that counts. The first of those gives the result file."""
        job, started = self._job, time.monotonic()
        wanted = LAPS if self._task.scoring.ranks_by_time and job.request.recheck else 1
        laps = [first for first in self._swept[:1] if first.probe is probe]  # a lap already
        while len(timed := self._timed(laps)) < wanted and self._holds(laps):
            is_late = time.monotonic() - started > LAPS_BUDGET_S
            if timed and is_late:
                break
            if len(laps) - len(timed) > (1 if is_late else SPARE_LAPS):
                worst = max((lap.probe for lap in laps), key=lambda lap: lap.lost_s or 0)
                times = worst.seconds, worst.lost_s or 0
                raise too_busy(
                    f"Probe {probe.number}", *times, not self._task.scoring.scores_first_probe
                )
            job.progress("Timing the winner in new containers", len(timed), wanted)
            with self._restart(next(self._names)) as live:
                lap = live.attempt(probe.number, probe.params, writes=not timed)
                laps.append(lap if timed else self._keep(lap))
        return laps

    def _conclude(self, leader: SearchProbe, laps: list[Attempt]) -> None:
        scoring, record = self._task.scoring, self._record
        timed = self._timed(laps) or [laps[-1].probe]
        winner, median_s = timed[0], statistics.median(lap.seconds for lap in timed)
        if scoring.ranks_by_time:
            winner.lap_querytimes = [lap.seconds for lap in timed]
            winner.querytime_interval = winner.interval_around(median_s)
        if not scoring.scores_first_probe:  # there the official first search gives the score
            winner.median_querytime = median_s
        is_same = leader is self._leader and median_s < _NOTABLY_SLOWER * leader.seconds
        record.recheck = record.recheck or RecheckRecord(
            outcome="confirmed" if is_same else "replaced",
            reason=f"Probe {winner.number} had recall {winner.recall:.4f} in "
            f"{format_duration(median_s)}, as the first answer of "
            + (f"each of {len(timed)} new containers." if timed[1:] else "a new container."),
            probe=winner.number,
            fresh_stage=True,
            rounds=len(laps),
            recall=winner.recall,
            querytime=median_s,
        )
        conclude(self._task, self._job, [winner])

    def _keep(self, attempt: Attempt) -> Attempt:
        self._job.watch.check()
        kept = {probe.number: probe for probe in [*self._record.probes, attempt.probe]}
        self._record.probes = [kept[number] for number in sorted(kept)]
        self._job.save()
        return attempt

    def _timed(self, laps: list[Attempt]) -> list[SearchProbe]:
        """The laps whose times count: no quick guess, and none that a busy machine made worse."""
        return [
            lap.probe
            for lap in laps
            if self._reaches(lap.probe) and not (lap.is_disturbed and self._time_matters(lap.probe))
        ]

    def _holds(self, laps: list[Attempt]) -> bool:
        """A busy machine does not change recall, so every lap has a say."""
        return 2 * sum(self._reaches(lap.probe) for lap in laps) >= len(laps)

    def _reaches(self, probe: SearchProbe) -> bool:
        """Whether its recall is enough to pass."""
        return self._verdict(probe, latency_ms=0).passed

    def _time_matters(self, probe: SearchProbe) -> bool:
        is_penalised = self._verdict(probe).score != self._verdict(probe, latency_ms=0).score
        return self._task.scoring.ranks_by_time or is_penalised

    def _verdict(self, probe: SearchProbe, **changes: float) -> Verdict:
        return decide(self._task, [probe.model_copy(update=changes)])


def _recall(probe: SearchProbe) -> float:
    return probe.recall or 0
