"""Writes .env: what docker-compose.yml cannot know about this machine and this user's data."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

import docker

from nearproof.compose.file import INPUTS
from nearproof.compose.plan import SHARED, all_tasks, variable
from nearproof.data.formats import Location
from nearproof.errors import InputError
from nearproof.paths import cache_folder
from nearproof.progress import Progress
from nearproof.run.job import Request, execute
from nearproof.runner.base import Environment, StageSpec
from nearproof.runner.docker import DockerRunner
from nearproof.runner.image import ensure_image
from nearproof.runner.image.base import BASE_VARIABLE, LOCAL_BASE
from nearproof.runner.local import usable_cpus
from nearproof.runner.outcome import Failure
from nearproof.spec.limits import Overrides, resolve_limits
from nearproof.spec.task import Task, load_task

Settings = dict[str, str | None]
"""None takes a variable out of the file."""

_SYSTEM_FOLDERS = {"/", "/nearproof", "/opt", "/run", "/tmp", "/usr", "/var", "/var/run"}
"""Mounted into a driver, one of these would hide its image or show it the engine's socket."""


class _DryRunner(DockerRunner):
    """Lets a run check its inputs, prepare its data and build its image, and stops it there."""

    image_tag: str | None = None
    first_stage: StageSpec | None = None

    def prepare(self, task: str, requirements: Sequence[str], progress: Progress) -> Environment:
        if requirements:
            self.image_tag = ensure_image(docker.from_env(), task, requirements, progress).tag
        return Environment()

    def launch(self, spec: StageSpec) -> NoReturn:
        self.first_stage = spec
        raise Failure("interrupted", "This was a dry run.")


def machine_settings(progress: Progress) -> Settings:
    """The image, the user, and each task's official limits as far as this host has them."""
    runner, client = DockerRunner(), docker.from_env()
    info, image = client.info(), ensure_image(client, "compose", (), progress)
    settings: Settings = {
        "NEARPROOF_IMAGE": image.tag,
        BASE_VARIABLE: LOCAL_BASE if image.base_is_local else os.environ.get(BASE_VARIABLE),
        "NEARPROOF_USER": runner.user,
    }
    for task in all_tasks():
        limits = resolve_limits(task.limits, runner.host(), Overrides())
        cpuset = ",".join(map(str, usable_cpus()[: limits.threads]))
        settings |= {
            variable(task, "CPUS"): f"{limits.cpus:g}",
            variable(task, "CPUSET"): cpuset if info.get("CPUSet") else None,
            variable(task, "MEMORY"): f"{limits.memory_bytes >> 20}m",
        }
    return settings


def input_settings(request: Request, progress: Progress) -> Settings:
    """One task's data and submission. The data is fetched and its truth computed now."""
    task = load_task(request.task)
    if task not in all_tasks():
        raise InputError(f"{request.task} has no services: only the tasks in tasks/ have")
    found: Settings = dict.fromkeys([*INPUTS, "DATA", "CACHE", "IMAGE"])
    if request.dataset or request.queries or request.truth or request.submission:
        found |= _dry_run(request, progress)
    return _of_task(task, found)


def _dry_run(request: Request, progress: Progress) -> Settings:
    runner = _DryRunner()
    SHARED.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=SHARED) as out:
        record = execute(replace(request, out=Path(out, "run")), runner, progress).record
        if not (runner.first_stage and record.data and record.submission):
            raise InputError(record.reason)
        dataset = runner.first_stage.mounts.get("dataset")
        vectors = str(dataset.source.resolve()) if dataset and dataset.source.is_file() else None

    found: Settings = {"IMAGE": runner.image_tag}
    if request.submission:
        found["SUBMISSION"] = record.submission.source
    folders = []
    for name, source in record.data.source.items():
        if source and Path(source).is_absolute():
            location = Location.parse(source)
            path = location.path.resolve()
            folders.append(path if path.is_dir() else path.parent)
            source = str(Location(path, location.key))
        found[name.upper()] = source
    data = os.path.commonpath(folders) if folders else None
    if data in _SYSTEM_FOLDERS:
        raise InputError(
            f"the only folder that holds all of the data is {data}, which cannot be mounted into "
            "a service: put the dataset, the queries and the truth in a folder of their own"
        )
    found["DATA"] = None if data == found.get("SUBMISSION") else data
    return found | {"CACHE": str(cache_folder().resolve()), "VECTORS": vectors}


def _of_task(task: Task, settings: Settings) -> Settings:
    return {variable(task, name): value for name, value in settings.items()}


def update_env(path: Path, settings: Mapping[str, str | None]) -> None:
    """Set these variables, and keep the file's other lines."""
    lines = path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else []
    kept = [line for line in lines if line.partition("=")[0].strip() not in settings]
    new = [f"{name}={_quoted(value)}" for name, value in settings.items() if value]
    path.write_text("\n".join([*kept, *new, ""]), encoding="utf-8")


def _quoted(value: str) -> str:
    """Compose reads JSON's escapes between double quotes, and expands a bare dollar sign."""
    return json.dumps(value, ensure_ascii=False).replace("$", r"\$")
