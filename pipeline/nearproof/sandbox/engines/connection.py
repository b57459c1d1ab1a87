"""Finds the engine that speaks Docker's API, and tells one that is absent from one that is ill."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker
from docker.errors import DockerException
from docker.utils import kwargs_from_env
from requests import RequestException, Timeout

from nearproof.errors import MachineError
from nearproof.sandbox.engines import NoEngine, StoppedEngine
from nearproof.sandbox.engines.credentials import survive_helpers

ANSWER_TIMEOUT_S = 60
_OR_LOCAL = "or use --runner local, which has no sandbox"
_HOW_TO_START = {
    "dockerd": "Docker is installed but is not running: start it",
    "podman": "Podman is installed but its socket is off: run "
    "`systemctl --user start podman.socket` (as root, without --user)",
}


def connect() -> docker.DockerClient:
    """The engine of DOCKER_HOST, or of Docker's current context, or else at a usual socket."""
    try:
        settings = kwargs_from_env() or _context() or _first_usual_socket()
        if path := _socket_of(settings.get("base_url", "")):
            _require_socket(path)
        client = docker.DockerClient(**settings, timeout=ANSWER_TIMEOUT_S)
    except (DockerException, RequestException, PermissionError) as error:
        raise unreachable(error) from None
    survive_helpers(client)
    return client


def unreachable(error: Exception) -> MachineError:
    """For an engine that is there. It is never a reason to run with no sandbox."""
    if "Permission denied" in str(error):
        problem = "refuses this user: join the docker group"
    elif isinstance(error, Timeout) or "timed out" in str(error):
        problem = f"did not answer within {ANSWER_TIMEOUT_S:g} s: try again when it is less busy"
    elif "Connection refused" in str(error):
        return StoppedEngine(f"no Docker engine answers at its address: start it, {_OR_LOCAL}")
    else:
        problem = f"cannot be used ({error}): mend it"
    return MachineError(f"the Docker engine {problem}, {_OR_LOCAL}")


def _usual_sockets() -> Iterator[tuple[Path, str]]:
    """Each with the program that serves it."""
    own = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    yield Path("/var/run/docker.sock"), "dockerd"
    yield own / "docker.sock", "dockerd"
    yield (own if os.getuid() else Path("/run")) / "podman/podman.sock", "podman"


def _first_usual_socket() -> dict[str, Any]:
    usual = list(_usual_sockets())
    present = (path for path, _ in usual if os.path.lexists(path))
    installed = (path for path, program in usual if _is_installed(program))
    return {"base_url": f"unix://{next(present, None) or next(installed, usual[0][0])}"}


def _context() -> dict[str, Any]:
    """Docker Desktop and rootless Docker make one, so its engine is installed."""
    context = docker.ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
    if not context or context.Name == "default" or not context.Host:
        return {}
    if (path := _socket_of(context.Host)) and not path.exists():
        raise StoppedEngine(
            f"no Docker engine answers for the context {context.Name!r}: start it, {_OR_LOCAL}"
        )
    return {"base_url": context.Host, "tls": context.TLSConfig}


def _socket_of(address: str) -> Path | None:
    scheme, _, path = address.partition("://")
    return Path("/", path) if scheme in ("unix", "http+unix") and path else None


def _require_socket(path: Path) -> None:
    if path.exists():
        return
    for usual, program in _usual_sockets():
        if usual.resolve() == path.resolve() and _is_installed(program):
            raise StoppedEngine(f"{_HOW_TO_START[program]}, {_OR_LOCAL}")
    if named := os.environ.get("DOCKER_HOST"):
        raise StoppedEngine(
            f"no Docker engine answers at DOCKER_HOST ({named}): start it, {_OR_LOCAL}"
        )
    raise NoEngine("no Docker engine answers: start one, set DOCKER_HOST, or use --runner local")


def _is_installed(program: str) -> bool:
    return bool(shutil.which(program) or shutil.which(program, path="/usr/sbin"))
