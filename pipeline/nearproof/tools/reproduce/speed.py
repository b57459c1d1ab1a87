"""Whether a rerun bears out the time on which a run's rank rests."""

import math
from dataclasses import dataclass
from typing import Literal

from nearproof.report.standings import conditions_of
from nearproof.runs.folder import StoredRun
from nearproof.spec.units import format_duration

_BEYOND_NOISE, _JITTER_S = 3, 0.001
"""Another tenant of a core or of the memory bus goes unseen, and can double a time."""


@dataclass(frozen=True)
class Finding:
    outcome: Literal["DIFFERS", "time not checked", "time not confirmed", "recall not confirmed"]
    words: str


def check_speed(before: StoredRun, after: StoredRun) -> Finding | None:
    """None if the time is borne out, or does not rank."""
    old, new, task = before.record, after.record, before.task
    claimed, found = old.timings(task), new.timings(task)
    if not (claimed and found):  # if only one has a time, their statuses differ
        return None
    if unlike := unlike_conditions(before, after):
        return Finding("time not checked", f"The time was not checked: {unlike}.")
    # The plainest name stands for all that are off by the same factor.
    what = max(claimed, key=lambda name: round(_apart(claimed[name], found[name]), 6))
    was, now = claimed[what], found[what]
    words = f"{what} was {_shown(was)}, and is {_shown(now)}."
    if _apart(was, now) > _BEYOND_NOISE and not abs(now - was) < _JITTER_S:
        slower, faster = (new, old) if now > was else (old, new)
        excuse = slower.why_slower(task, faster) if math.isfinite(_apart(was, now)) else None
        if not excuse and _library(before) != _library(after):
            excuse = "The entry imports nearproof, which has changed."
        if not excuse:
            return Finding("DIFFERS", words)
        return Finding("time not confirmed", f"{words} {excuse}")
    if old.status == new.status and old.ranks_alike(task, new, _apart(was, now)):
        return None
    return Finding("time not confirmed", f"{words} A noisy machine can do that: try again.")


def unlike_conditions(before: StoredRun, after: StoredRun) -> str:
    """What would keep the two from sharing a leaderboard. The data has a check of its own."""
    was, now = conditions_of(before), conditions_of(after)
    names = [name for name in was | now if was.get(name) != now.get(name) and name != "data"]
    return "; ".join(
        f"{name} was '{was.get(name, 'unknown')}', and is '{now.get(name, 'unknown')}'"
        for name in names
    )


def _apart(one: float, other: float) -> float:
    """As a factor. What is no time at all is infinitely far from any."""
    if not (0 < one < math.inf and 0 < other < math.inf):
        return math.inf
    return max(one / other, other / one)


def _shown(seconds: float) -> str:
    return format_duration(seconds) if 0 < seconds < math.inf else f"{seconds:g} s"


def _library(run: StoredRun) -> str | None:
    return run.record.submission.nearproof_sha256 if run.record.submission else None
