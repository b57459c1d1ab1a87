"""The run to explain, and what is left in its folder."""

import os
from pathlib import Path

from nearproof.data.cache import atomic_write
from nearproof.errors import InputError
from nearproof.neighbours.explanation import EXPLANATION_FILE, Explanation
from nearproof.neighbours.record import SearchProbe, SearchRecord
from nearproof.neighbours.rules import NeighbourTask
from nearproof.report.files import write_report
from nearproof.report.standings import leaderboards
from nearproof.runs.folder import StoredRun
from nearproof.runs.stored import load_runs


def load_one(path: Path) -> tuple[StoredRun, NeighbourTask, SearchRecord]:
    runs = sorted(load_runs([path]), key=lambda run: run.record.started.timestamp())
    if len(runs) != 1:
        newest = f", such as the newest, {runs[-1].folder}" if runs else ""
        raise InputError(f"{path} holds {len(runs)} runs: give the folder of one{newest}")
    [run] = runs
    if not (isinstance(run.task, NeighbourTask) and isinstance(run.record, SearchRecord)):
        raise InputError(
            f"{run.task.name} is not judged by recall of nearest neighbours, so there is none to "
            f"explain. `nearproof report {path}` charts its results."
        )
    return run, run.task, run.record


def chosen_probe(record: SearchRecord, number: int | None) -> SearchProbe | None:
    probes = {probe.number: probe for probe in record.probes}
    if number and number not in probes:
        listed = ", ".join(map(str, probes)) or "none"
        raise InputError(f"--probe {number}: of its probes, the run has finished {listed}")
    best = max(record.probes, key=lambda probe: probe.file_recall, default=None)
    return probes[number] if number else record.counted or best


def keep(run: StoredRun, explanation: Explanation) -> Path:
    """Returns the page."""
    path = run.folder / EXPLANATION_FILE
    if os.path.lexists(path) and b'"queries_by_hits"' not in run.read(EXPLANATION_FILE):
        raise InputError(f"{path} is not nearproof's, and stays as it is.")
    with atomic_write(path) as file:
        file.write(explanation.model_dump_json(indent=2).encode() + b"\n")
    page, *_ = write_report(leaderboards([run]), run.folder)
    return page
