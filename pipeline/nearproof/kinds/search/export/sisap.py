"""SISAP takes a repository with a Dockerfile. Ours builds the image that `run` judged in."""

import shlex
from pathlib import Path
from string import Template

import yaml

from nearproof.errors import InputError
from nearproof.kinds.search.export.program import CODE, ENTRY_FILE, ExportedEntry
from nearproof.kinds.search.rules import SearchTask
from nearproof.neighbours.export.describe import copy_code, describe
from nearproof.progress import Progress
from nearproof.runs.job import Request
from nearproof.sandbox.images.context import read_sources
from nearproof.sandbox.images.own_code import COMPILED_FOLDER, sources_with
from nearproof.sandbox.runner import Runner
from nearproof.spec.submission import MANIFEST, fill, load_submission

_ENTRY = "entry"
_PROGRAM = ["python", "-m", "nearproof.kinds.search.export.program", f"/opt/{_ENTRY}", "--k", "{k}"]
_DOCKERFILE_END = f"""
COPY {_ENTRY} /opt/{_ENTRY}
RUN chmod -R a+rX /opt/{_ENTRY}
"""
_COMPILED = f"COPY --from=submission {COMPILED_FOLDER} /opt/{_ENTRY}/{CODE}\n"
_PIP_SETTINGS = b"# pip reads this while the image is built. Set an index or a certificate here.\n"
_EXAMPLE = {
    "dataset": "/data/dataset.h5",
    "queries": "/data/queries.h5",
    "index": "/out/index",
    "results": "/out",
}


def write_repository(
    task: SearchTask, request: Request, runner: Runner, progress: Progress, folder: Path
) -> None:
    saves = describe(request, runner, progress).saves
    submission, source = load_submission(request.submission_path)
    if not saves and not task.dataset_in_search:
        raise InputError(f"{task.name} searches without the dataset, so it needs save and load")
    copy_code(request, source, folder / _ENTRY / CODE)
    flavour, seed = request.flavour, request.seed
    entry = ExportedEntry(task=task, submission=submission, flavour=flavour, seed=seed)
    commands = _commands(task, saves)

    code = submission.own_code(folder / _ENTRY / CODE)
    files = (
        sources_with(code, f"{_ENTRY}/{CODE}") if code else read_sources(submission.requirements)
    )
    files["Dockerfile"] += (_DOCKERFILE_END + _COMPILED * bool(submission.build)).encode()
    files["requirements/pip/pip.conf"] = _PIP_SETTINGS
    files[f"{_ENTRY}/{ENTRY_FILE}"] = entry.model_dump_json(by_alias=True, indent=2).encode()
    manifest = {"name": submission.name, "dockerfile": "Dockerfile", **commands}
    files[MANIFEST] = yaml.safe_dump(manifest, sort_keys=False, default_flow_style=None).encode()
    files["README.md"] = _readme(task, commands).encode()
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _commands(task: SearchTask, saves: bool) -> dict[str, list[str]]:
    def command(*names: str) -> list[str]:
        return [*_PROGRAM, *(word for name in names for word in (f"--{name}", f"{{{name}}}"))]

    if not saves:
        return {"command": command("dataset", "queries", "results")}
    dataset = ["dataset"] if task.dataset_in_search else []
    return {
        "build_command": command("dataset", "index"),
        "search_command": command(*dataset, "index", "queries", "results"),
    }


def _readme(task: SearchTask, commands: dict[str, list[str]]) -> str:
    limits, flags = task.limits, ["--rm", "--network", "none"]
    flags += ["--cpus", f"{limits.cpus:g}"] if limits.cpus else []
    if limits.memory_bytes:
        flags += [f"--{name}={limits.memory_bytes >> 20}m" for name in ("memory", "memory-swap")]
    run = f'docker run {" ".join(flags)} -v "$PWD/data:/data:ro" -v "$PWD/out:/out" entry \\\n  '
    values = _EXAMPLE | {"k": str(task.k)}
    runs = [run + shlex.join(fill(word, values) for word in words) for words in commands.values()]
    template = Template(Path(__file__).with_name("README.md.in").read_text(encoding="utf-8"))
    return template.substitute(task=task.name, runs="\n".join(runs))
