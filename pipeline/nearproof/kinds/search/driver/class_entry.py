"""Drives a task of kind `search`: build, search with each probe, and time the winner."""

import h5py

from nearproof.kinds.search.driver.indexing import Indexer, LiveIndex
from nearproof.kinds.search.rules import SearchTask
from nearproof.neighbours.driver.program_entry import run_program
from nearproof.neighbours.judge import InvalidOutput
from nearproof.neighbours.judge.answers import numbering_hint
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.judge.validation import validate_files
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.timing.laps import Race
from nearproof.runs.results import ids_from_0
from nearproof.sandbox.outcome import Failure
from nearproof.spec.submission import Program


def drive(task: SearchTask, job: SearchJob) -> None:
    submission, source = job.load_entry(task.metric, task.scoring.max_probes)
    if isinstance(submission, Program):
        return run_program(task, job, submission, source)
    task.check_probe_count(submission)
    try:
        _run(Indexer(task, job, submission, source))
    except InvalidOutput as error:
        raise Failure("invalid_output", str(error)) from None


def _run(indexer: Indexer) -> None:
    job = indexer.job
    if indexer.submission.tuned_on == indexer.data.hashes["queries"]:
        job.note("The probes were tuned on these queries, so their recall here is optimistic.")
    race = Race(indexer.task, job, indexer.restarted)
    with indexer.built() as index:
        _sweep(indexer, index, race)
        race.choose(index)
    race.finish()
    _explain(indexer)


def _sweep(indexer: Indexer, index: LiveIndex, race: Race) -> None:
    """Runs the probes that a resumed run does not have yet."""
    task, job, record, probes = indexer.task, indexer.job, indexer.job.record, indexer.probes
    record.probes = [p for p in record.probes if probes.get(p.number) == p.params]
    for number in sorted(probes.keys() - {probe.number for probe in record.probes}):
        job.progress("Searching", len(record.probes), len(probes))
        race.sweep(index, number, probes[number])
        if task.single_queries and record.single_query_ms is None:
            record.single_query_ms = index.single_query_ms(probes[min(probes)])
    job.progress("Searching", len(probes), len(probes))


def _explain(indexer: Indexer) -> None:
    """The verdict rests on ids alone, but the files may be handed in."""
    job, record, data = indexer.job, indexer.job.record, indexer.data
    probe = record.counted or max(record.probes, key=lambda probe: probe.recall or 0)
    path = job.out / str(probe.file)
    reference = Reference.from_dataset(data)
    [file] = validate_files([path], reference, indexer.task.scoring, strict=True).files
    for error in file.errors:
        job.note(f"`nearproof validate --strict` refuses probe {probe.number}. {error}")
    if record.status == "below_gate":
        with h5py.File(path, locking=False) as file:
            hint = numbering_hint(ids_from_0(file["knns"][()]), data)
        record.reason = f"{record.reason} {hint}".rstrip()
