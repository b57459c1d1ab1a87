"""From a search run's recorded probes to its verdict, whatever form the submission has."""

from collections.abc import Sequence

from nearproof.data import Dataset
from nearproof.kinds.search.judge import Judge, Probe, decide
from nearproof.kinds.search.record import SearchJob, SearchProbe
from nearproof.kinds.search.rules import SearchTask


def make_judge(task: SearchTask, job: SearchJob, data: Dataset, name: str) -> Judge:
    flavour, started = job.request.flavour, job.record.started
    return Judge(
        data, task.scoring, job.out, algo=name, task=task.name, flavour=flavour, started=started
    )


def as_probes(records: Sequence[SearchProbe]) -> list[Probe]:
    return [Probe.model_validate(record.model_dump()) for record in records]


def conclude(task: SearchTask, job: SearchJob, counted: Sequence[SearchProbe]) -> None:
    record, numbers = job.record, [probe.number for probe in counted]
    verdict = decide(task.scoring, as_probes(counted), numbers)
    record.score, record.tier, record.region = verdict.score, verdict.tier, verdict.region
    record.winner = None if verdict.winner is None else numbers[verdict.winner]
    record.marginal = verdict.marginal
    job.conclude(verdict.passed, verdict.reason)
