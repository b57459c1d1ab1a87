"""Writes .env: what docker-compose.yml cannot know about this machine and this user's data."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from nearproof.data.cache import atomic_write
from nearproof.data.formats import Location
from nearproof.errors import InputError
from nearproof.paths import cache_folder
from nearproof.progress import Progress
from nearproof.runs.job import Request
from nearproof.runs.kind import find_kind, load_task, map_paths, submission_path
from nearproof.sandbox.engines.compose import CANNOT_COMPILE
from nearproof.sandbox.engines.connection import connect
from nearproof.sandbox.engines.traits import read_traits
from nearproof.sandbox.images.base import BASE_VARIABLE, LOCAL_BASE
from nearproof.sandbox.images.build import ensure_image
from nearproof.spec.limits import Overrides, resolve_limits
from nearproof.spec.task import Task
from nearproof.tools.compose.file import INPUTS
from nearproof.tools.compose.plan import all_tasks, variable

Settings = dict[str, str | None]
"""None takes a variable out of the file."""

_SYSTEM_FOLDERS = {"/", "/nearproof", "/opt", "/run", "/tmp", "/usr", "/var", "/var/run"}
"""Mounted into a driver, one of these would hide its image or show it the engine's socket."""


def machine_settings(progress: Progress) -> Settings:
    """The image, the user, and each task's official limits as far as this host has them."""
    client = connect()
    engine, image = read_traits(client), ensure_image(client, "compose", (), progress)
    settings: Settings = {
        "NEARPROOF_IMAGE": image.tag,
        BASE_VARIABLE: LOCAL_BASE if image.base_is_local else os.environ.get(BASE_VARIABLE),
        # Our ids mean nothing to another kernel.
        "NEARPROOF_USER": engine.user if engine.shares_our_kernel else None,
    }
    for task in all_tasks():
        limits = resolve_limits(task.limits, engine.host, Overrides())
        cpuset = ",".join(map(str, engine.best_cpus(limits.threads)))
        settings |= {
            variable(task, "CPUS"): f"{limits.cpus:g}",
            variable(task, "CPUSET"): cpuset if "cpuset" in engine.controllers else None,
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
        found |= _prepare(task, request, progress)
    return {variable(task, name): value for name, value in found.items()}


def _prepare(task: Task, request: Request, progress: Progress) -> Settings:
    kind, found = find_kind(task.kind), Settings()
    submitted = kind.read_submission(submission_path(request))
    if submitted.compiles:
        raise InputError(CANNOT_COMPILE)
    data = kind.load_data(task, request, progress)
    if submitted.requirements:
        image = ensure_image(connect(), task.name, submitted.requirements, progress)
        found["IMAGE"] = image.tag
    if request.submission or kind.plain_submission(task):
        found["SUBMISSION"] = str(submitted.source.resolve())
    folders = []

    def mounted(source: str) -> str:
        if not Path(source).is_absolute():
            return source
        location = Location.parse(source)
        path = location.path.resolve()
        folders.append(path if path.is_dir() else path.parent)
        return str(Location(path, location.key))

    for name, source in data.record.source.items():
        found[name.upper()] = source and map_paths(task, source, mounted)
    common = os.path.commonpath(folders) if folders else None
    if common in _SYSTEM_FOLDERS:
        raise InputError(
            f"the only folder that holds all of the data is {common}, which cannot be mounted into "
            "a service: put the dataset, the queries and the truth in a folder of their own"
        )
    found["DATA"] = None if common == found.get("SUBMISSION") else common
    vectors = str(data.vectors.resolve()) if data.vectors else None
    return found | {"CACHE": str(cache_folder().resolve()), "VECTORS": vectors}


def update_env(path: Path, settings: Mapping[str, str | None]) -> None:
    """Set these variables, and keep the file's other lines."""
    text = path.read_text("utf-8-sig", "surrogateescape") if path.exists() else ""
    lines = text.removesuffix("\n").split("\n") if text else []
    kept = [line for line in lines if line.partition("=")[0].strip() not in settings]
    new = [f"{name}={_quoted(value)}" for name, value in settings.items() if value]
    with atomic_write(path.resolve()) as file:
        if path.exists():
            shutil.copymode(path, file.name)
        file.write("\n".join([*kept, *new, ""]).encode(errors="surrogateescape"))


def _quoted(value: str) -> str:
    """Compose reads JSON's escapes between double quotes, and expands a bare dollar sign."""
    return json.dumps(value, ensure_ascii=False).replace("$", r"\$")
