"""From a search run's recorded probes to its verdict, whatever form the submission has."""

from collections.abc import Sequence

from nearproof.data import Dataset
from nearproof.neighbours.record import SearchJob, SearchProbe
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring.rule import Probe, Verdict
from nearproof.neighbours.timing.stopwatch import is_much
from nearproof.runs.folder import CHECKPOINT
from nearproof.sandbox.outcome import Failure
from nearproof.spec.units import format_duration


def decide(task: NeighbourTask, probes: Sequence[SearchProbe]) -> Verdict:
    """By the time that ranks each."""
    timed = {p.number: p.model_dump() | {"querytime": p.seconds} for p in probes}
    return task.scoring.decide({n: Probe.model_validate(fields) for n, fields in timed.items()})


def conclude(task: NeighbourTask, job: SearchJob, counted: Sequence[SearchProbe]) -> None:
    record, verdict = job.record, decide(task, counted)
    record.score, record.tier, record.region = verdict.score, verdict.tier, verdict.region
    record.winner = None if verdict.winner is None else counted[verdict.winner].number
    record.marginal = verdict.marginal
    job.conclude(verdict.passed, verdict.reason)


def too_busy(what: str, seconds: float, lost_s: float) -> Failure:
    reason = (
        f"{what} could not be timed: a busy machine took up to {format_duration(lost_s)} of its "
        f"{format_duration(seconds)}. Try again when the machine is quieter."
    )
    return Failure("interrupted", reason, machine_fault=True)


def conclude_on_commands(task: NeighbourTask, job: SearchJob, data: Dataset) -> None:
    """For an entry with its own image. It has no laps, so its one timing has to be undisturbed."""
    record = job.record
    has_timed_build = task.times_the_container or not task.has_queries
    stages = record.stages if has_timed_build else record.stages[-1:]
    seconds = sum(stage.wall_s for stage in stages)
    lost_s = min(seconds, sum(stage.lost_s or 0 for stage in stages))
    for probe in record.probes if task.times_the_container else ():
        probe.querytime, probe.latency_ms = seconds, 1000 * seconds / data.query_count
        probe.lost_s, probe.querytime_interval = lost_s, probe.interval_around(seconds)
    conclude(task, job, record.probes)
    if record.status != "ok" or not task.scoring.ranks_by_time or not is_much(lost_s, seconds):
        return
    if not job.request.recheck:
        record.disturbed = True
        return
    record.withdraw_verdict()
    if has_timed_build:
        (job.out / CHECKPOINT).unlink(missing_ok=True)
    raise too_busy("The entry's command", seconds, lost_s)
