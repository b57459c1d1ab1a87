"""What it takes for a rerun to count as the same result."""

from collections.abc import Iterator
from dataclasses import dataclass

from nearproof.judge.scores import score_point
from nearproof.run.stored import StoredRun
from nearproof.spec.scoring import ScoreFirstProbe
from nearproof.spec.search import SearchTask
from nearproof.spec.task import Task, builtin_tasks, load_task

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Comparison:
    before: StoredRun
    after: StoredRun
    tolerance: float

    @property
    def gaps(self) -> list[tuple[float, str]]:
        """How far each figure that both runs have has moved, with that in words."""
        old, new = self.before.record, self.after.record
        pairs = [("The quality", old.quality, new.quality), ("The reward", old.reward, new.reward)]
        again = {probe.number: probe for probe in new.probes}
        for probe in (probe for probe in old.probes if probe.number in again):
            other = again[probe.number]
            pairs.append((f"Probe {probe.number}'s recall", probe.recall, other.recall))
            pairs.append((f"Probe {probe.number}'s quality", probe.quality, other.quality))
        return [
            (abs(now - was), f"{what} was {was:.4f}, and is {now:.4f}.")
            if was is not None
            else (1, f"{what} is not on record.")
            for what, was, now in pairs
            if now is not None
        ]

    @property
    def differences(self) -> list[str]:
        """Empty if the run was reproduced."""
        old, new, found = self.before.record, self.after.record, []
        if old.status != new.status:
            found.append(f"The status was {old.status}, and is {new.status}. {new.reason}")
        elif self.before.is_judged:
            was, now = ([probe.number for probe in record.probes] for record in (old, new))
            if was != now:
                found.append(f"The probes were {was}, and are {now}.")
            found += _unearned_score(self.before)
        # Written so that a recorded NaN is a difference too.
        return found + [words for gap, words in self.gaps if not gap <= self.tolerance + _ROUNDING]

    @property
    def exit_status(self) -> int:
        return 1 if self.differences else 0

    @property
    def search_ratio(self) -> float | None:
        """The time now over the time then, for the probe that counted or else for all."""
        again = {probe.number: probe.querytime for probe in self.after.record.probes}
        probes = [self.before.winner] if self.before.winner else self.before.record.probes
        shared = [probe for probe in probes if probe.number in again]
        return _ratio(
            sum(again[p.number] or 0 for p in shared), sum(p.querytime or 0 for p in shared)
        )

    @property
    def build_ratio(self) -> float | None:
        return _ratio(self.after.record.buildtime, self.before.record.buildtime)

    def caveats(self) -> Iterator[str]:
        old, new = self.before.record, self.after.record
        if changed := _changed_rules(self.before.task):
            yield f"Its rules are not those of nearproof's {old.task}: see {', '.join(changed)}."
        if old.data and new.data and old.data.hashes != new.data.hashes:
            yield "The demo data was generated again here, and is not the same to the last bit."
        was, now = ((run.audit or {}).get("organiser") for run in (old, new))
        if (was, now) == ("passed", "not_run"):
            yield (
                "The record says that an organiser accepted it. The rerun's reward is provisional, "
                "unless you give that verdict with --audit."
            )
        if len({(run.machine.cpu, run.machine.cpus, run.runner) for run in (old, new)}) > 1:
            yield "The machine or the runner is another, so the time ratios say little."


def _unearned_score(run: StoredRun) -> Iterator[str]:
    """A score may follow the clock, so it is held to its own record and not to the rerun's."""
    scoring = run.task.scoring if isinstance(run.task, SearchTask) else None
    if not isinstance(scoring, ScoreFirstProbe) or not run.record.probes:
        return
    score, first = run.record.score, run.record.probes[0]
    if score is None or first.recall is None or first.latency_ms is None:
        yield "The score, or the recall or latency behind it, is not on record."
        return
    earned = score_point(scoring, first.recall, first.latency_ms).score or 0
    if not abs(score - earned) <= _ROUNDING:
        yield f"The score was {score:.4f}, but its recorded recall and latency earn {earned:.4f}."


def _ratio(now: float | None, then: float | None) -> float | None:
    return now / then if now and then else None


def _changed_rules(task: Task) -> list[str]:
    """A record brings its own rules, and may bear a challenge's name with a lower gate."""
    if task.name not in builtin_tasks():
        return []
    ignored: dict[str, bool | set[str]] = {"title": True, "demo": True, "scoring": {"tier"}}
    own, official = (t.model_dump(exclude=ignored) for t in (task, load_task(task.name)))
    return [key for key in official if own.get(key) != official[key]]
