"""TIRA takes a repository with a Dockerfile, and one shell line."""

import shlex
from pathlib import Path
from string import Template

from nearproof.neighbours.driver.tira import INPUT, OUTPUT
from nearproof.neighbours.export.describe import describe
from nearproof.neighbours.export.repository import ENTRY_FOLDER, docker_run, write_files
from nearproof.neighbours.rules import NeighbourTask
from nearproof.runs.kind import ExportOrder

LINE = (
    f"python -m nearproof.tools.tira_entry {ENTRY_FOLDER} --input $inputDataset/*.h5 "
    "--task-description $inputDataset/config.json --output $outputDir"
)
_ONE_PROBE = (
    "{task} is ranked by the whole container's time, which all of the probes add to. "
    "Run it to see which passes, and export that one alone with --probe N."
)


def write_for_tira(task: NeighbourTask, order: ExportOrder, folder: Path) -> list[str]:
    """Returns notes for the user."""
    request = order.request
    describe(request, order.runner, order.progress)  # a class that cannot be imported stops here
    template = Template(Path(__file__).with_name("tira-README.md.in").read_text(encoding="utf-8"))
    places = {"input": INPUT, "output": OUTPUT, "line": shlex.quote(LINE)}
    readme = template.substitute(places, task=task.name, run=docker_run(task))
    notes = write_files(task, request, folder, {"tira": LINE}, readme)
    is_slowed = task.times_the_container and len(request.probes) != 1
    return notes + [_ONE_PROBE.format(task=task.name)] * is_slowed
