"""Drives a task of kind `graph`: one build for all probes, and then the winner alone."""

from nearproof.errors import InvalidOutput
from nearproof.kinds.graph.building import GraphBuilder
from nearproof.kinds.graph.files import validate_graphs
from nearproof.kinds.graph.rules import GraphTask
from nearproof.neighbours.calls import chosen_probes
from nearproof.neighbours.driver.program_entry import run_program
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.timing.laps import Race
from nearproof.sandbox.outcome import Failure
from nearproof.spec.submission import Program


def drive(task: GraphTask, job: SearchJob) -> None:
    submission, source = job.load_entry(task.metric, task.scoring.max_probes)
    if isinstance(submission, Program):
        return run_program(task, job, submission, source, validate_graphs)
    task.check_probe_count(submission)
    if submission.probes:
        chosen_probes(submission.probes, job.request.probes)
    try:
        _run(GraphBuilder(task, job, submission, source))
    except InvalidOutput as error:
        raise Failure("invalid_output", str(error)) from None


def _run(builder: GraphBuilder) -> None:
    job, record = builder.job, builder.job.record
    if builder.submission.tuned_on == builder.data.hashes["base"]:
        job.note("The probes were tuned on these rows, so their recall here is optimistic.")
    record.probes = []  # a resumed run has no build to go with them
    race = Race(builder.task, job, builder.built)
    with builder.built("build") as live:
        probes = chosen_probes(live.probes, job.request.probes)
        for number, params in probes.items():
            race.sweep(live, number, params)
            job.progress("Making the graphs", len(record.probes), len(probes))
        race.choose(live)
    if len(probes) < len(live.probes):
        job.note(f"--probe chose {len(probes)} of {len(live.probes)} probes: only they count.")
    race.finish()
    if record.status == "below_gate":
        record.reason = f"{record.reason} {live.hint}".rstrip()
