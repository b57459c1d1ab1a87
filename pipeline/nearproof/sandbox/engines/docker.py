"""Runs each stage in a fresh container, through the API that Docker and Podman share."""

import contextlib
import os
import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from docker.errors import APIError, DockerException
from docker.types import DeviceRequest, LogConfig, Mount
from requests import RequestException, Timeout

from nearproof.errors import MachineError
from nearproof.locks import try_folder
from nearproof.paths import MOUNT_ROOT
from nearproof.progress import Progress
from nearproof.sandbox.engines import CONNECT_PATIENCE_S
from nearproof.sandbox.engines.connection import connect, unreachable
from nearproof.sandbox.engines.traits import read_traits
from nearproof.sandbox.guest import portable
from nearproof.sandbox.guest.packages import OWN_PREFIX
from nearproof.sandbox.images.build import ensure_image
from nearproof.sandbox.images.own import build_own_image
from nearproof.sandbox.images.own_code import COMPILED_FOLDER
from nearproof.sandbox.images.own_container import OwnContainer
from nearproof.sandbox.runner import (
    UNWATCHED,
    BuildTerms,
    Death,
    Environment,
    ImageDefaults,
    Runner,
    Sandbox,
    StageSpec,
)
from nearproof.spec.limits import Host, Limits
from nearproof.spec.own_code import OwnCode

OWNER_LABEL = "nearproof.owner"
"""On every container of ours: the `hostname:pid` of the process that has to remove it."""
_NAMESPACE_LABEL = "nearproof.pid-namespace"
_CONTROL = f"{MOUNT_ROOT}/control"
_SUPERVISOR = (f"{OWN_PREFIX}/bin/python", "-m", "nearproof.sandbox.guest")
_PROXIES = [f"{scheme}_proxy" for scheme in ("http", "https", "ftp", "all")]
_EMPTIED = dict.fromkeys(["LD_PRELOAD", *_PROXIES, *map(str.upper, _PROXIES)], "")
"""An entry's LD_PRELOAD is for its command alone. The SDK and Podman would each pass on the
user's proxies, passwords included."""
T = TypeVar("T")


def _to_its_end(call: Callable[[], T]) -> T:
    """An interrupt waits for the call, which the engine would carry out even if we hung up."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(int).result()  # the pool waits only for a thread that is fully started
        return thread.submit(call).result()


class DockerRunner(Runner):
    name = "docker"

    def __init__(self) -> None:
        self._client = connect()
        try:
            self._traits = read_traits(self._client)
        except (DockerException, RequestException) as error:
            raise unreachable(error) from None
        if not self._traits.shares_our_kernel:
            raise MachineError(
                f"the engine runs on another kernel ({self._traits.kernel}), as Docker Desktop's "
                "does, so its stages cannot reach this process. In a checkout, run "
                "`docker compose up`. For your own data or entry, first run "
                "`make compose-env TASK=... DATASET=... SUBMISSION=...`"
            )
        self._image_id = ""
        self._own: ImageDefaults | None = None
        self._compiled: Path | None = None
        """A folder of the host, in whose place the stages get the image's compiled copy."""

    @property
    def user(self) -> str:
        return self._traits.user

    def host(self) -> Host:
        return self._traits.host

    def prepare(
        self,
        task: str,
        requirements: Sequence[str] | OwnCode,
        progress: Progress,
        terms: BuildTerms = UNWATCHED,
    ) -> Environment:
        with self._faults("prepare the image"):
            self._remove_orphans()
            image = ensure_image(self._client, task, requirements, progress, terms)
        self._image_id, self._own, self._compiled = image.id, None, None
        return Environment(image.id, self._traits.description, (image.note,) if image.note else ())

    def prepare_compiled(
        self, task: str, code: OwnCode, progress: Progress, terms: BuildTerms = UNWATCHED
    ) -> Environment:
        environment = self.prepare(task, code, progress, terms)
        self._compiled = code.folder if code.command else None
        return environment

    def prepare_own(
        self, context: Path, dockerfile: str, progress: Progress, terms: BuildTerms = UNWATCHED
    ) -> Environment:
        with self._faults("prepare the image"):
            self._remove_orphans()
            self._image_id, self._own = build_own_image(
                self._client, context, dockerfile, progress, self._traits.product == "Podman", terms
            )
        self._compiled = None
        return Environment(self._image_id, self._traits.description, self._own.notes)

    prepare_for_class = prepare_own

    @contextmanager
    def launch(self, spec: StageSpec) -> Iterator[Sandbox]:
        name = f"nearproof-{spec.name}-{secrets.token_hex(6)}"
        owner = f"{socket.gethostname()}:{os.getpid()}"
        paths = {key: mount.target or f"{MOUNT_ROOT}/{key}" for key, mount in spec.mounts.items()}
        mounts = [
            Mount(paths[key], str(mount.source.resolve()), "bind", read_only=not mount.writable)
            for key, mount in spec.mounts.items()
        ]
        paths |= {
            key: COMPILED_FOLDER for key, m in spec.mounts.items() if m.source == self._compiled
        }
        with (
            TemporaryDirectory(prefix="nearproof-") as control,
            try_folder(Path(control), shared=True),
        ):
            mounts.append(Mount(_CONTROL, control, "bind", read_only=True))
            labels = {OWNER_LABEL: owner, _NAMESPACE_LABEL: _pid_namespace()}
            options = self._confinement(spec.limits, spec.cpus) | {"labels": labels}
            own = self._own and OwnContainer(
                self._client, self._own, name, spec, options, self._traits.folder
            )
            create = partial(
                self._client.containers.create,
                self._image_id,
                name=name,
                entrypoint=list(portable.ENTRYPOINT if self._own else _SUPERVISOR),
                command=[f"{_CONTROL}/socket", str(CONNECT_PATIENCE_S)],
                environment=_EMPTIED,
                healthcheck={"test": ["NONE"]},
                mounts=mounts,
                **(own.options if own else options),
            )
            try:
                with self._faults(f"start the {spec.name} stage"):
                    _to_its_end(create).start()
                death, defaults = partial(self._death, name), self._own or ImageDefaults()
                yield Sandbox(
                    Path(control, "socket"),
                    paths,
                    True,
                    death,
                    defaults,
                    own.stage if own else None,
                )
            finally:
                self._remove(name)
                if own:
                    own.reclaim()

    @contextmanager
    def _faults(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (DockerException, RequestException) as error:
            raise MachineError(f"{self._traits.product} failed to {doing}: {error}") from None

    def _remove(self, name: str) -> None:
        """The stage's processes end with its supervisor, so a container that stays does no harm.

        The next run clears it away. Only an engine that has gone is a reason to stop.
        """
        try:
            self._client.api.remove_container(name, v=True, force=True)
        except (DockerException, RequestException):
            with self._faults(f"remove {name}"), contextlib.suppress(Timeout, APIError):
                self._client.ping()

    def _confinement(self, limits: Limits, cpus: Sequence[int]) -> dict[str, Any]:
        """The one place where limits become Docker options."""
        options: dict[str, Any] = {
            "user": self.user,
            "group_add": [str(group) for group in self._traits.groups],
            "network_mode": "none",
            "read_only": True,
            "tmpfs": {"/tmp": "exec,mode=1777"},
            "shm_size": limits.memory_bytes,
            "cap_drop": ["ALL"],
            **self._traits.security_options(),
            "init": False,  # the supervisor has to be process 1, which the worker cannot kill
            "mem_limit": limits.memory_bytes,
            "memswap_limit": limits.memory_bytes,
            "pids_limit": limits.pids,
            "log_config": LogConfig(type="json-file", config={"max-size": "1m"}),
        }
        # A quota alone lets a short search burst over every core, and then stalls it.
        pinned = "cpuset" in self._traits.controllers
        if pinned:
            options["cpuset_cpus"] = ",".join(map(str, cpus))
        if "cpu" in self._traits.controllers and (not pinned or limits.cpus < limits.threads):
            options["nano_cpus"] = int(limits.cpus * 1e9)
        if limits.gpus:
            options["device_requests"] = [DeviceRequest(count=limits.gpus, capabilities=[["gpu"]])]
        return options

    def _death(self, name: str) -> Death | None:
        with self._faults(f"inspect {name}"):
            container = self._client.containers.get(name)
            if container.status == "running":
                return None
            output = container.logs(tail=20).decode(errors="replace")
            return Death(output, container.attrs["State"]["OOMKilled"])

    def _remove_orphans(self) -> None:
        """Remove the containers of runs that were killed before they could."""
        for container in self._client.api.containers(all=True, filters={"label": OWNER_LABEL}):
            mounts = container["Mounts"]
            controls = [Path(m["Source"]) for m in mounts if m["Destination"] == _CONTROL]
            with contextlib.suppress(DockerException, OSError):  # another run may get there first
                if _is_orphan(container, controls):
                    self._client.api.remove_container(container["Id"], v=True, force=True)
                    for control in controls:
                        (control / "socket").unlink(missing_ok=True)
                        control.rmdir()


def _is_orphan(container: dict[str, Any], controls: Sequence[Path]) -> bool:
    labels = container["Labels"]
    hostname, _, pid = labels[OWNER_LABEL].rpartition(":")
    if (hostname, labels.get(_NAMESPACE_LABEL)) == (socket.gethostname(), _pid_namespace()):
        return not _is_alive(int(pid))
    if container["State"] != "exited" or not controls:
        return False
    # Its owner is in another container, such as a cluster's worker, and locks this while it lives.
    with try_folder(controls[0], shared=False) as is_free:
        return is_free


def _pid_namespace() -> str:
    """A process id means nothing outside it."""
    return str(Path("/proc/self/ns/pid").readlink())


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
