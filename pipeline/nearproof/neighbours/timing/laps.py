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
from nearproof.neighbours.timing.verdict import conclude, decide, too_busy
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.session import Stage
from nearproof.spec.submission import Params
from nearproof.spec.units import format_duration

RECHECK = "recheck"
LAPS, _QUICK_BUDGET_S = 15, 20
"""Short laps are the noisiest, and cost little."""
_LONG_LAPS, SPARE_LAPS, LAPS_BUDGET_S = 5, 10, 600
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
    start_s: float
    """How long that took."""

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
        self._first: Attempt | None = None
        self._is_disturbed: dict[int, bool] = {}
        self._names = (RECHECK if n == 1 else f"{RECHECK}-{n}" for n in count(1))

    def sweep(self, live: Live, number: int, params: Params) -> None:
        """One of the probes that share a stage."""
        attempt = self._keep(live.attempt(number, params, writes=True))
        self._first = self._first or attempt

    def choose(self, live: Live) -> SearchProbe | None:
        """Of near-equal probes that are timed once, the luckiest would lead. So the likely ones
        run heats. These only choose, so an entry that cheats in them misleads nobody else."""
        job, self._start_s = self._job, live.start_s
        job.total_time.check()
        is_open = job.request.recheck and not self._task.scoring.scores_first_probe
        for probe in self._disturbed_probes() if is_open else ():
            live.stage.restart_clock(job.limits.search_timeout_s)
            self.sweep(live, probe.number, probe.params)
        contenders, started = self._contenders(), time.monotonic()
        best_s = {probe.number: probe.seconds for probe in contenders}
        for _ in range(HEATS if is_open and contenders[1:] else 0):
            job.progress("Choosing the fastest probe", 0, None)
            for probe in contenders:
                live.stage.restart_clock(job.limits.search_timeout_s)
                heat = live.attempt(probe.number, probe.params, writes=False).probe
                best_s[probe.number] = min(best_s[probe.number], heat.seconds)
            if time.monotonic() - started > _HEATS_BUDGET_S:
                break
        self._leader = min(contenders, key=lambda probe: best_s[probe.number], default=None)
        job.total_time.rewind()
        return self._leader

    def finish(self) -> None:
        """Runs the laps, and gives the verdict."""
        job, leader = self._job, self._leader
        if not job.request.recheck and leader:
            self._record.recheck = RecheckRecord(outcome="skipped", reason=_SKIPPED)
            self._record.disturbed = self._is_disturbed.get(leader.number, False)
            job.note(_SKIPPED)
            self._rank(leader, leader.seconds)
        elif leader:
            self._take_turns(leader)
        elif job.request.recheck and (disturbed := self._disturbed_probes()):
            raise _too_busy(disturbed)  # an entry may stop at a deadline
        else:
            conclude(self._task, job, self._record.probes)

    def _contenders(self) -> list[SearchProbe]:
        """The two fastest at the gate, and the one nearest to it, which likely does least work."""
        if self._task.scoring.scores_first_probe:
            return self._record.probes[:1]
        passing = sorted(filter(self._counts, self._record.probes), key=lambda p: p.seconds)
        leanest = sorted(passing, key=_recall)[:1]
        return list({probe.number: probe for probe in passing[:2] + leanest}.values())

    def _take_turns(self, leader: SearchProbe) -> None:
        """A new build may be less lucky. Then a probe with that much recall to spare has a turn,
        and last of all the most thorough."""
        gate = self._task.scoring.recall_gate
        untried = list(filter(self._counts, self._record.probes))
        for turn in range(1, _TURNS + 1):
            untried.remove(leader)
            laps = self._laps(leader)
            if 2 * sum(map(self._counts, laps)) > len(laps):
                return self._conclude(leader, laps)
            lowest = min(map(_recall, laps))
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

    def _laps(self, probe: SearchProbe) -> list[SearchProbe]:
        """The undisturbed ones. Their number is settled before any of them runs."""
        lap_s = self._job.runner.start_s + self._start_s + probe.seconds
        affordable = int(LAPS_BUDGET_S / lap_s)
        wanted = min(LAPS, max(int(_QUICK_BUDGET_S / lap_s), min(_LONG_LAPS, affordable), 1))
        wanted = 1 if self._task.scoring.scores_first_probe else wanted
        runs = [self._first] if self._first and self._first.probe is probe else []  # a lap already
        while True:
            laps = [run.probe for run in runs if self._has_a_say(run)]
            counted = list(filter(self._counts, laps))
            if len(laps) == wanted or 2 * (len(laps) - len(counted)) >= wanted:
                return laps
            if len(runs) - len(laps) > min(SPARE_LAPS, affordable + 1):
                raise _too_busy([run.probe for run in runs])
            self._job.progress("Timing the winner in new containers", len(laps), wanted)
            with self._restart(next(self._names)) as live:
                run = live.attempt(probe.number, probe.params, writes=not counted)
                runs.append(run if counted else self._keep(run))

    def _conclude(self, leader: SearchProbe, laps: list[SearchProbe]) -> None:
        """Noise only ever slows a lap, so the fastest varies least from run to run."""
        timed = list(filter(self._counts, laps))
        winner, best_s = timed[0], min(lap.seconds for lap in timed)
        if not self._task.scoring.scores_first_probe:
            winner.lap_querytimes = [lap.seconds for lap in timed]
            winner.median_querytime = statistics.median(winner.lap_querytimes)
            winner.best_querytime = best_s
        is_same = leader is self._leader and best_s < _NOTABLY_SLOWER * leader.seconds
        self._record.recheck = RecheckRecord(
            outcome="confirmed" if is_same else "replaced",
            reason=f"Probe {winner.number} had recall {winner.recall:.4f} in "
            f"{format_duration(best_s)}, as the first answer of "
            + (f"the fastest of {len(timed)} new containers." if timed[1:] else "a new container."),
            probe=winner.number,
            fresh_stage=True,
            rounds=len(laps),
            recall=winner.recall,
            querytime=best_s,
        )
        self._rank(winner, best_s)

    def _rank(self, winner: SearchProbe, seconds: float) -> None:
        if self._task.scoring.ranks_by_time:
            winner.querytime_interval = winner.interval_around(seconds)
        conclude(self._task, self._job, [winner])

    def _keep(self, attempt: Attempt) -> Attempt:
        self._job.watch.check()
        kept = {probe.number: probe for probe in [*self._record.probes, attempt.probe]}
        self._record.probes = [kept[number] for number in sorted(kept)]
        self._is_disturbed[attempt.probe.number] = attempt.is_disturbed
        self._job.save()
        return attempt

    def _disturbed_probes(self) -> list[SearchProbe]:
        return [probe for probe in self._record.probes if self._is_disturbed.get(probe.number)]

    def _counts(self, probe: SearchProbe) -> bool:
        """A first probe is scored whatever its recall."""
        return self._task.scoring.scores_first_probe or decide(self._task, [probe]).passed

    def _has_a_say(self, run: Attempt) -> bool:
        """A disturbed one has none, unless it earns all that a quiet machine could give it."""
        best, got = self._task.scoring.score(1, 0), decide(self._task, [run.probe])
        return not run.is_disturbed or bool(best and best.score == got.score)


def _too_busy(probes: list[SearchProbe]) -> Failure:
    worst = max(probes, key=lambda probe: probe.lost_s or 0)
    return too_busy(f"Probe {worst.number}", worst.seconds, worst.lost_s or 0)


def _recall(probe: SearchProbe) -> float:
    return probe.recall or 0
