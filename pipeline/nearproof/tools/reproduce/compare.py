"""What it takes for a rerun to count as the same result."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from nearproof.errors import InputError
from nearproof.runs.folder import StoredRun
from nearproof.runs.kind import find_kind, load_task
from nearproof.runs.ranking import Standing
from nearproof.spec.task import Task, builtin_tasks
from nearproof.tools.reproduce.speed import Finding, check_speed, unlike_conditions

UNDECIDED = 4
_ROUNDING, _LAST_DIGIT = 1e-9, 1e-4
_BETWEEN_BOOTS = 1.01


@dataclass(frozen=True)
class Comparison:
    before: StoredRun
    after: StoredRun
    tolerance: float
    ignores_time: bool = False

    @property
    def gaps(self) -> list[tuple[float, str]]:
        """How far each figure that both runs have has moved, with that in words."""
        old, new = (run.record.repeatable() for run in (self.before, self.after))
        return [
            (abs(now - was), f"{what} was {was:.4f}, and is {now:.4f}.")
            if was is not None
            else (1, f"{what} is not on record.")
            for what, was in old.items()
            if (now := new.get(what)) is not None
        ]

    @property
    def differences(self) -> list[str]:
        """What neither noise nor another machine explains."""
        old, new, found = self.before.record, self.after.record, []
        if old.status != new.status and not self._turns_on_time:
            found.append(self._statuses)
        elif old.is_judged and new.is_judged:
            was, now = ([probe.number for probe in record.probes] for record in (old, new))
            if was != now:
                found.append(f"The probes were {was}, and are {now}.")
            found += (*old.contradictions(self.before.task), *self._understated_limits())
            if old.self_timed != new.self_timed:
                found.append(f"It is {'not ' * old.self_timed}self-timed, unlike its record.")
            elif not found and self.speed and self.speed.outcome == "DIFFERS":
                found.append(self.speed.words)
        return found + ([] if self._recall_follows_the_machine else self._moved)

    def _understated_limits(self) -> Iterator[str]:
        """The rerun has the record's options, and a board shows the limits of its first stage.
        Where a time ranks, other limits already keep that from being checked."""
        old, new = self.before.record, self.after.record
        if new.timings(self.after.task) or not (old.stages and new.stages):
            return
        was, now = (record.stages[0].limits for record in (old, new))
        for name, what in (("cpus", "CPUs"), ("memory_bytes", "memory")):
            given = min(now[name].asked, getattr(old.machine, name))
            if name not in was or given > was[name].asked * _BETWEEN_BOOTS:
                yield f"Its rules and options give it more {what} than it has on record."

    @property
    def _moved(self) -> list[str]:
        # Written so that a recorded NaN is a difference too.
        far = [words for gap, words in self.gaps if not gap <= self.tolerance + _ROUNDING]
        return [*self._outside_the_interval(self.tolerance, self.tolerance), *far]

    @property
    def _recall_follows_the_machine(self) -> bool:
        is_paced = any(run.record.spends_its_time() for run in (self.before, self.after))
        return is_paced and bool(self._moved and unlike_conditions(self.before, self.after))

    @property
    def _overstated(self) -> str | None:
        """Whole boards fit within the tolerance, so that bears out no rank."""
        return next(self._outside_the_interval(math.inf, _LAST_DIGIT), None)

    def _outside_the_interval(self, below: float, above: float) -> Iterator[str]:
        """For a figure that ranks, is no time, and comes from a new sample in each run."""
        task, runs = self.before.task, (self.before, self.after)
        old, new = (Standing(run, "", 1) for run in runs)
        if self.after.record.timings(task) or not (new.interval and old.run.record.is_judged):
            return
        rule, (low, high) = find_kind(task.kind).ranking(task), new.interval
        slack = high - low
        for claim in (old.figures[rule.by] or 0, *(old.interval or ())):
            if not low - slack - below <= claim <= high + slack + above:
                heading, show = rule.column(rule.by)
                yield f"Its {heading} reached {show(claim)}, and is {rule.interval_cell(new)}."
                return

    @cached_property
    def speed(self) -> Finding | None:
        """What keeps the time, or a status that follows from it, from being reproduced."""
        old, new, task = self.before.record, self.after.record, self.before.task
        if not self.ignores_time and (finding := check_speed(self.before, self.after)):
            return finding
        if self._recall_follows_the_machine:
            cause = "It spends its time limit, so its recall depends on the machine"
            return Finding("time not checked", f"{self._moved[0]} {cause}, which is another.")
        if self._overstated:
            return Finding("recall not confirmed", self._overstated)
        if self._turns_on_time:
            return Finding("time not confirmed", "Its status follows from its time.")
        if self.ignores_time and old.timings(task):
            return Finding("time not checked", "The time was not checked, as you asked.")
        if old.timings(task) and not old.why_unranked() and (why := new.why_unranked()):
            return Finding("time not confirmed", f"The rerun earns no rank. {why}")
        return None

    @property
    def _turns_on_time(self) -> bool:
        old, new = self.before.record, self.after.record
        if old.status == new.status:
            return False
        if "timeout" in (old.status, new.status):
            return bool(unlike_conditions(self.before, self.after))
        return old.is_judged and old.turns_on_time(self.before.task, new)

    @property
    def _statuses(self) -> str:
        old, new = self.before.record, self.after.record
        return f"The status was {old.status}, and is {new.status}. {new.reason}"

    @property
    def result(self) -> str:
        return "DIFFERS" if self.differences else self.speed.outcome if self.speed else "reproduced"

    @property
    def exit_status(self) -> int:
        if self.differences:
            return 1
        is_open = self._turns_on_time or self._recall_follows_the_machine or self._overstated
        return UNDECIDED if is_open or (self.speed and not self.ignores_time) else 0

    @property
    def search_ratio(self) -> float | None:
        """The time now over the time then, for the probes that counted or else for all."""
        if self.before.winner and self.after.winner:
            return _ratio(self.after.winner.seconds, self.before.winner.seconds)
        again = {probe.number: probe.seconds for probe in self.after.record.probes}
        shared = [probe for probe in self.before.record.probes if probe.number in again]
        now = sum(again[probe.number] or 0 for probe in shared)
        return _ratio(now, sum(probe.seconds for probe in shared))

    @property
    def build_ratio(self) -> float | None:
        return _ratio(self.after.record.buildtime, self.before.record.buildtime)

    def caveats(self) -> Iterator[str]:
        old, new = self.before.record, self.after.record
        if self._turns_on_time:
            yield self._statuses
        if self.speed and not self.differences:
            yield f"{self.speed.words} Its rank is not reproduced."
        if new.self_timed:
            yield "Its times are its own claims, in the rerun too."
        if changed := _changed_rules(self.before.task):
            yield f"Its rules are not those of nearproof's {old.task}: see {', '.join(changed)}."
        if old.data and new.data and old.data.hashes != new.data.hashes:
            yield "The demo data was generated again here, and is not the same to the last bit."
        was, now = (run.submission and run.submission.nearproof_sha256 for run in (old, new))
        if now and was != now:
            state = "has changed since" if was else "was not hashed by the release that made"
            yield f"The submission imports nearproof, whose own code {state} the original run."
        if old.git:
            yield f"The code in submitted/ ran. It was not compared with {old.git.address}."
        yield from old.caveats(new)


def require_builtin_rules(task: Task) -> None:
    if task.name not in builtin_tasks():
        raise InputError(f"its task, {task.name}, is not one of nearproof's own.")
    if changed := _changed_rules(task):
        raise InputError(
            f"its rules are not those of nearproof's {task.name}: see {', '.join(changed)}. "
            "Run it again under today's rules."
        )


def _ratio(now: float | None, then: float | None) -> float | None:
    return now / then if now and then else None


def _changed_rules(task: Task) -> list[str]:
    """A record brings its own rules, and may bear a challenge's name with a lower gate."""
    if task.name not in builtin_tasks():
        return []
    ignored: dict[str, bool | set[str]] = {"title": True, "demo": True, "scoring": {"tier"}}
    own, official = (t.model_dump(exclude=ignored) for t in (task, load_task(task.name)))
    return [key for key in official if own.get(key) != official[key]]
