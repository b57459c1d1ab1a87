"""Builds a Dockerfile with BuildKit. The SDK cannot, so this runs the `docker` command."""

import os
import re
import shutil
import signal
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from docker import DockerClient

from nearproof.progress import Progress
from nearproof.sandbox.images.log import BuildFailure, BuildLog
from nearproof.sandbox.images.registries import command_environment
from nearproof.sandbox.logins import are_shared
from nearproof.sandbox.runner import BuildTerms

_STEP = re.compile(r"#\d+ \[(?:\S+ +)?(\d+)/(\d+)\] (.*)")
_FRONTEND_FAILED = re.compile(r"^ > resolve image config for ", re.MULTILINE)


class NoBuildKit(Exception):
    """The message says what is missing."""


class NoFrontend(BuildFailure):
    """The image that the Dockerfile's `# syntax=` line names could not be pulled."""


def run_buildkit(
    client: DockerClient,
    context: IO[bytes],
    what: str,
    progress: Progress,
    terms: BuildTerms,
    *,
    dockerfile: str,
    buildargs: Mapping[str, str],
    network_mode: str | None,
) -> str:
    """As `run_build`. Raises `NoBuildKit` where this machine has none to call."""
    log = BuildLog(what, progress, terms)
    # Values that may hold a password go by the environment, which `ps` does not show.
    by_name = buildargs if are_shared() else {}
    arguments = (
        name if name in by_name else f"{name}={value}" for name, value in buildargs.items()
    )
    with (
        tempfile.TemporaryDirectory(prefix="nearproof-") as folder,
        _recognisable(context) as archive,
    ):
        id_file = Path(folder, "id")
        command = [
            *("docker", "build", "--progress=plain", f"--iidfile={id_file}"),
            *(f"--file={dockerfile}", f"--network={network_mode or 'default'}"),
            *(f"--build-arg={argument}" for argument in arguments),
            "-",
        ]
        try:
            process = subprocess.Popen(
                command,
                stdin=archive,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**_environment_for(client, Path(folder)), **by_name},
                errors="replace",
                process_group=0,
            )
        except FileNotFoundError:
            raise NoBuildKit("there is no `docker` command") from None
        has_begun = False
        with process, log.following(partial(_end, process)):
            try:
                for line in process.stdout or ():
                    has_begun |= line.startswith("#1 ")
                    if step := _STEP.match(line):
                        log.begin(int(step[1]), int(step[2]), step[3])
                    else:
                        log.add(line)
            except BaseException:
                _end(process)
                raise
        if process.returncode and not has_begun:
            raise NoBuildKit(f"`docker build` said: {' '.join(log.end.split()):.300}")
        if process.returncode:
            failure = NoFrontend if _FRONTEND_FAILED.search(log.end) else BuildFailure
            raise failure("BuildKit said:", log.end)
        return id_file.read_text().strip()


def _end(process: "subprocess.Popen[str]") -> None:
    """The command leaves the build to a plugin, which is a process of its own."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def _recognisable(context: IO[bytes]) -> Iterator[IO[bytes]]:
    """The command takes an archive that starts with an extended header for a Dockerfile."""
    root = tarfile.TarInfo(".")
    root.type, root.mode = tarfile.DIRTYPE, 0o755
    with tempfile.TemporaryFile() as archive:
        archive.write(root.tobuf())
        context.seek(0)
        shutil.copyfileobj(context, archive)
        archive.flush()
        os.lseek(archive.fileno(), 0, os.SEEK_SET)
        yield archive


def _environment_for(client: DockerClient, folder: Path) -> dict[str, str]:
    """Leads the command to the client's engine, and to no builder that keeps images elsewhere."""
    environment = command_environment(folder) | {"DOCKER_BUILDKIT": "1"}
    environment.pop("BUILDX_BUILDER", None)
    if path := getattr(client.api.get_adapter(client.api.base_url), "socket_path", None):
        environment.pop("DOCKER_CONTEXT", None)
        environment["DOCKER_HOST"] = f"unix://{path}"
    return environment
