"""From a search run's recorded probes to its verdict, whatever form the submission has."""

from collections.abc import Sequence

from nearproof.data import Dataset
from nearproof.neighbours.driver.timing import is_disturbed, least_seconds
from nearproof.neighbours.judge import Judge, Probe, decide
from nearproof.neighbours.laps import Lap, Pace
from nearproof.neighbours.record import RecheckRecord, SearchJob, SearchProbe, SearchRecord
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring import FastestAtGate
from nearproof.sandbox.outcome import Failure
from nearproof.spec.units import format_duration

_SHARED_CACHES = 1.25
"""A neighbour also slows a search while that runs, which no counter shows."""


def make_judge(task: NeighbourTask, job: SearchJob, data: Dataset, name: str) -> Judge:
    flavour, started = job.request.flavour, job.record.started
    return Judge(
        data, task.scoring, job.out, algo=name, task=task.name, flavour=flavour, started=started
    )


def as_probes(records: Sequence[SearchProbe]) -> list[Probe]:
    """With the time that ranks each."""
    return [Probe.model_validate(p.model_dump() | {"querytime": p.seconds}) for p in records]


def skip_recheck(job: SearchJob) -> None:
    reason = "--no-recheck: the winning probe was not checked for cached answers."
    job.record.recheck = RecheckRecord(outcome="skipped", reason=reason)
    job.note(reason)


def conclude(task: NeighbourTask, job: SearchJob, counted: Sequence[SearchProbe]) -> None:
    record, numbers = job.record, [probe.number for probe in counted]
    verdict = decide(task.scoring, as_probes(counted), numbers)
    record.score, record.tier, record.region = verdict.score, verdict.tier, verdict.region
    record.winner = None if verdict.winner is None else numbers[verdict.winner]
    record.marginal = verdict.marginal
    job.conclude(verdict.passed, verdict.reason)


def note_single_timing(record: SearchRecord) -> None:
    """For a winner that had no laps. Its one timing is no more exact than one lap."""
    if not (probe := record.counted) or probe.median_querytime:
        return
    lost_s = probe.lost_s or 0
    record.disturbed = is_disturbed(probe.seconds, lost_s)
    if not record.options.recheck:
        pace = Pace.of([Lap(probe.seconds, probe.seconds - lost_s * record.disturbed)])
        probe.querytime_interval = pace.low_s, pace.high_s


def conclude_on(task: NeighbourTask, job: SearchJob, probe: SearchProbe) -> None:
    """The verdict on the one probe that counts. Raises `Failure` if the machine made it miss."""
    conclude(task, job, [probe])
    record = job.record
    record.winner = probe.number
    if record.status == "ok" and probe.median_querytime and probe.lap_querytimes:
        laps = len(probe.lap_querytimes)
        record.reason = f"{record.reason.removesuffix('.')}, the median over {laps} laps."
    elif record.status != "ok" and isinstance(task.scoring, FastestAtGate):
        record.reason = (
            f"Probe {probe.number} won, but in the recheck its recall was {probe.recall:.4f}, "
            f"under the gate of {task.scoring.recall_gate:g}."
        )
    elif record.status != "ok" and _would_pass_undisturbed(task, probe):
        record.withdraw_verdict()
        record.probes.remove(probe)  # so that a resumed run times it again
        reason = (
            f"Probe {probe.number} was too slow at {format_duration(probe.seconds)}, but a busy "
            f"machine took up to {format_duration(probe.lost_s or 0)} of that. "
            "Resume the run when the machine is quieter."
        )
        raise Failure("interrupted", reason, machine_fault=True)


def _would_pass_undisturbed(task: NeighbourTask, probe: SearchProbe) -> bool:
    if not probe.lost_s or not probe.latency_ms:
        return False
    share = 1 - probe.lost_s / probe.seconds
    share /= _SHARED_CACHES if is_disturbed(probe.seconds, probe.lost_s) else 1
    undisturbed = probe.model_copy(update={"latency_ms": share * probe.latency_ms})
    return decide(task.scoring, as_probes([undisturbed])).passed


def conclude_on_container(task: NeighbourTask, job: SearchJob, data: Dataset) -> None:
    """Every probe is charged all that the entry's commands took."""
    record = job.record
    seconds = sum(stage.wall_s for stage in record.stages)
    lost_s = min(seconds, sum(stage.lost_s or 0 for stage in record.stages))
    cpu_s, threads = sum(stage.cpu_s for stage in record.stages), job.limits.threads
    pace = Pace.of([Lap(seconds, least_seconds(seconds, lost_s, cpu_s, threads))])
    record.disturbed = pace.is_disturbed
    for probe in record.probes:
        probe.querytime, probe.latency_ms = seconds, 1000 * seconds / data.query_count
        probe.lost_s, probe.querytime_interval = lost_s, (pace.low_s, pace.high_s)
    conclude(task, job, record.probes)
