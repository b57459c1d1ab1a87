"""A repository with a Dockerfile that builds the image which `run` judged in, and the entry."""

from collections.abc import Mapping
from pathlib import Path

import yaml

from nearproof.neighbours.export.describe import copy_code
from nearproof.neighbours.export.left_out import left_out
from nearproof.neighbours.export.standalone import CODE, ENTRY_FILE, ExportedEntry
from nearproof.neighbours.rules import NeighbourTask
from nearproof.progress import silent
from nearproof.runs.job import Request
from nearproof.sandbox.images.context import read_sources
from nearproof.sandbox.images.own_code import COMPILED_FOLDER, sources_with
from nearproof.spec.submission import MANIFEST, Submission

ENTRY = "entry"
ENTRY_FOLDER = f"/opt/{ENTRY}"
_DOCKERFILE_END = f"""
COPY {ENTRY} /opt/{ENTRY}
RUN chmod -R a+rX /opt/{ENTRY}
"""
_COMPILED = f"COPY --from=submission {COMPILED_FOLDER} /opt/{ENTRY}/{CODE}\n"
_PIP_SETTINGS = b"# pip reads this while the image is built. Set an index or a certificate here.\n"


def write_files(
    task: NeighbourTask, request: Request, folder: Path, commands: Mapping[str, object], readme: str
) -> list[str]:
    """`commands` are the keys of its submission.yaml that say how it runs. Returns notes."""
    submission, notes = write_entry(task, request, folder / ENTRY)
    code = submission.own_code(folder / ENTRY / CODE)
    files = sources_with(code, f"{ENTRY}/{CODE}") if code else read_sources(submission.requirements)
    files["Dockerfile"] += (_DOCKERFILE_END + _COMPILED * bool(submission.build)).encode()
    files["requirements/pip/pip.conf"] = _PIP_SETTINGS
    manifest = {"name": submission.name, "dockerfile": "Dockerfile", **commands}
    flow = None if any(isinstance(value, list) for value in commands.values()) else False
    files[MANIFEST] = yaml.safe_dump(
        manifest, sort_keys=False, default_flow_style=flow, width=400
    ).encode()
    files["README.md"] = readme.encode()
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return notes


def write_entry(
    task: NeighbourTask, request: Request, folder: Path
) -> tuple[Submission, list[str]]:
    """What a `Standalone` reads. Returns notes too."""
    copy = folder / CODE
    submission, withheld = copy_code(task, request, copy, silent)
    task.check_probe_count(submission)
    entry = ExportedEntry(
        task=task,
        submission=submission,
        flavour=request.flavour,
        seed=request.seed,
        probes=request.probes,
    )
    (folder / ENTRY_FILE).write_bytes(entry.model_dump_json(by_alias=True, indent=2).encode())
    kept = [path.relative_to(copy) for path in copy.rglob("*")]
    missing = left_out(withheld.source, kept, withheld.found)
    return submission, withheld.notes("The export leaves out") + missing


def docker_run(task: NeighbourTask) -> str:
    """The start of a command that has the task's limits."""
    limits, flags = task.limits, ["--rm", "--network", "none"]
    flags += ["--cpus", f"{limits.cpus:g}"] if limits.cpus else []
    if limits.memory_bytes:
        flags += [f"--{name}={limits.memory_bytes >> 20}m" for name in ("memory", "memory-swap")]
    return f"docker run {' '.join(flags)}"
