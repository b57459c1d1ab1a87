"""Builds a Dockerfile that needs BuildKit. The SDK cannot, so this runs the `docker` command."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from docker import DockerClient

from nearproof.progress import Progress
from nearproof.sandbox.images.log import BuildFailure, BuildLog

_FEATURES = re.compile(
    r"""^[ \t]*(
        RUN \s+ --
      | (COPY|ADD) \s+ (--\S+\s+)* --(?!from=|chown=)
      | (RUN|COPY|ADD) \s (.*\s)? <<-?["']?[a-z_]
      | ARG \s+ (TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT) \s* $
      | FROM \s .* \$\{?(TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT)
    ).*""",
    re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)
_STEP = re.compile(r"#\d+ \[(?:\S+ +)?(\d+)/(\d+)\] (.*)")


class NoBuildKit(Exception):
    """The message says what is missing."""


def line_for_buildkit(dockerfile: str) -> str | None:
    """The first instruction that Docker's classic builder would refuse or misread."""
    lines = (line for line in dockerfile.splitlines() if not line.lstrip().startswith("#"))
    found = _FEATURES.search(re.sub(r"\\[ \t]*\n", " ", "\n".join(lines)))
    return " ".join(found[0].split())[:100] if found else None


def run_buildkit(
    client: DockerClient,
    context: IO[bytes],
    what: str,
    progress: Progress,
    *,
    dockerfile: str,
    buildargs: Mapping[str, str],
    network_mode: str | None,
) -> str:
    """As `run_build`. Raises `NoBuildKit` where this machine has none to call."""
    log = BuildLog(what, progress)
    # The arguments' values go by the environment, because a proxy's may hold a password.
    environment = {**_environment_for(client), **buildargs}
    with (
        tempfile.TemporaryDirectory(prefix="nearproof-") as folder,
        _recognisable(context) as archive,
    ):
        id_file = Path(folder, "id")
        command = [
            *("docker", "build", "--progress=plain", f"--iidfile={id_file}"),
            *(f"--file={dockerfile}", f"--network={network_mode or 'default'}"),
            *(f"--build-arg={name}" for name in buildargs),
            "-",
        ]
        try:
            process = subprocess.Popen(
                command,
                stdin=archive,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                errors="replace",
            )
        except FileNotFoundError:
            raise NoBuildKit("there is no `docker` command") from None
        with process:
            try:
                for line in process.stdout or ():
                    if step := _STEP.match(line):
                        log.begin(int(step[1]), int(step[2]), step[3])
                    else:
                        log.add(line)
            except BaseException:
                process.terminate()
                raise
        if "buildx component is missing" in log.end:
            raise NoBuildKit("the `docker` command has no buildx plugin")
        if process.returncode:
            raise BuildFailure("BuildKit said:", log.end)
        return id_file.read_text().strip()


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


def _environment_for(client: DockerClient) -> dict[str, str]:
    """Leads the command to the client's engine, and to no builder that keeps images elsewhere."""
    environment = {**os.environ, "DOCKER_BUILDKIT": "1"}
    environment.pop("BUILDX_BUILDER", None)
    if path := getattr(client.api.get_adapter(client.api.base_url), "socket_path", None):
        environment.pop("DOCKER_CONTEXT", None)
        environment["DOCKER_HOST"] = f"unix://{path}"
    return environment
