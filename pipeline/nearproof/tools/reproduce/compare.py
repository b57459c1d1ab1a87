"""What it takes for a rerun to count as the same result."""

from collections.abc import Iterator
from dataclasses import dataclass

from nearproof.errors import InputError
from nearproof.runs.folder import StoredRun
from nearproof.runs.kind import load_task
from nearproof.spec.task import Task, builtin_tasks

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Comparison:
    before: StoredRun
    after: StoredRun
    tolerance: float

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
        """Empty if the run was reproduced."""
        old, new, found = self.before.record, self.after.record, []
        if old.status != new.status:
            found.append(f"The status was {old.status}, and is {new.status}. {new.reason}")
        elif old.is_judged:
            was, now = ([probe.number for probe in record.probes] for record in (old, new))
            if was != now:
                found.append(f"The probes were {was}, and are {now}.")
            found += old.contradictions(self.before.task)
        # Written so that a recorded NaN is a difference too.
        return found + [words for gap, words in self.gaps if not gap <= self.tolerance + _ROUNDING]

    @property
    def exit_status(self) -> int:
        return 1 if self.differences else 0

    @property
    def search_ratio(self) -> float | None:
        """The time now over the time then, for the probe that counted or else for all."""
        again = {probe.number: probe.seconds for probe in self.after.record.probes}
        probes = [self.before.winner] if self.before.winner else self.before.record.probes
        shared = [probe for probe in probes if probe.number in again]
        now = sum(again[probe.number] or 0 for probe in shared)
        return _ratio(now, sum(probe.seconds for probe in shared))

    @property
    def build_ratio(self) -> float | None:
        return _ratio(self.after.record.buildtime, self.before.record.buildtime)

    def caveats(self) -> Iterator[str]:
        old, new = self.before.record, self.after.record
        if changed := _changed_rules(self.before.task):
            yield f"Its rules are not those of nearproof's {old.task}: see {', '.join(changed)}."
        if old.data and new.data and old.data.hashes != new.data.hashes:
            yield "The demo data was generated again here, and is not the same to the last bit."
        was, now = (run.submission and run.submission.nearproof_sha256 for run in (old, new))
        if now and was != now:
            state = "has changed since" if was else "was not hashed by the release that made"
            yield f"The submission imports nearproof, whose own code {state} the original run."
        yield from old.caveats(new)
        if len({(r.machine.cpu, r.machine.cpus, r.cpu_shape, r.runner) for r in (old, new)}) > 1:
            yield "The machine or the runner is another, so the time ratios say little."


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
