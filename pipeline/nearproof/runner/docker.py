"""Runs each stage in a fresh container, through the Docker SDK."""

import contextlib
import os
import secrets
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import docker
from docker.errors import DockerException, NotFound
from docker.types import DeviceRequest, LogConfig, Mount
from requests import RequestException

from nearproof.errors import MachineError
from nearproof.progress import Progress
from nearproof.runner.base import Death, Environment, Sandbox, StageSpec
from nearproof.runner.image import ensure_image
from nearproof.runner.local import usable_cpus
from nearproof.spec.limits import Host, Limits

OWNER_LABEL = "nearproof.owner"
"""On every container of ours: the `hostname:pid` of the process that has to remove it."""
MOUNT_ROOT = "/mnt"


@contextmanager
def _engine_faults(doing: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, RequestException) as error:
        raise MachineError(f"Docker failed to {doing}: {error}") from None


class DockerRunner:
    name = "docker"

    def __init__(self) -> None:
        try:
            self._client = docker.from_env()
            self._info: dict[str, Any] = self._client.info()
        except (DockerException, RequestException) as error:
            if "Permission denied" in str(error):
                raise MachineError(
                    "the Docker engine refuses this user: join the docker group, "
                    "or use --runner local"
                ) from None
            raise NoEngine(
                "no Docker engine answers: start one, set DOCKER_HOST, or use --runner local"
            ) from None
        self._image_id = ""

    def host(self) -> Host:
        cpus = min(len(usable_cpus()), self._info["NCPU"])
        return Host(cpus, self._info["MemTotal"], gpus="nvidia" in self._info.get("Runtimes", ()))

    def prepare(self, task: str, requirements: Sequence[str], progress: Progress) -> Environment:
        with _engine_faults("prepare the image"):
            self._remove_orphans()
            image = ensure_image(self._client, task, requirements, progress)
        self._image_id = image.id
        version, cgroup = self._info["ServerVersion"], self._info.get("CgroupVersion", "1")
        notes = (image.note,) if image.note else ()
        return Environment(image.id, f"Docker {version}, cgroup v{cgroup}", notes)

    @contextmanager
    def launch(self, spec: StageSpec) -> Iterator[Sandbox]:
        name = f"nearproof-{spec.name}-{secrets.token_hex(6)}"
        paths = {key: f"{MOUNT_ROOT}/{key}" for key in spec.mounts}
        mounts = [
            Mount(paths[key], str(mount.source.resolve()), "bind", read_only=not mount.writable)
            for key, mount in spec.mounts.items()
        ]
        with TemporaryDirectory(prefix="nearproof-") as control:
            mounts.append(Mount(f"{MOUNT_ROOT}/control", control, "bind", read_only=True))
            try:
                with _engine_faults(f"start the {spec.name} stage"):
                    self._client.containers.create(
                        self._image_id,
                        name=name,
                        entrypoint=["python", "-m", "nearproof.stage"],
                        command=[f"{MOUNT_ROOT}/control/socket"],
                        labels={OWNER_LABEL: f"{socket.gethostname()}:{os.getpid()}"},
                        mounts=mounts,
                        **self._confinement(spec.limits),
                    ).start()
                yield Sandbox(Path(control, "socket"), paths, True, lambda: self._death(name))
            finally:
                # By name, because an interrupt may come before `create` has answered.
                with _engine_faults(f"remove {name}"), contextlib.suppress(NotFound):
                    self._client.api.remove_container(name, force=True)

    def _confinement(self, limits: Limits) -> dict[str, Any]:
        """The one place where limits become Docker options."""
        # A rootless engine maps its own user to root.
        rootless = "name=rootless" in (self._info.get("SecurityOptions") or ())
        options: dict[str, Any] = {
            "user": "0:0" if rootless else f"{os.getuid()}:{os.getgid()}",
            "group_add": [] if rootless else [str(group) for group in os.getgroups()],
            "network_mode": "none",
            "read_only": True,
            "tmpfs": {"/tmp": "exec,mode=1777"},
            "shm_size": limits.memory_bytes,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            "init": False,  # the supervisor has to be process 1, which the worker cannot kill
            "mem_limit": limits.memory_bytes,
            "memswap_limit": limits.memory_bytes,
            "pids_limit": limits.pids,
            "log_config": LogConfig(type="json-file", config={"max-size": "1m"}),
        }
        # A quota alone lets a short search burst over every core, and then stalls it.
        pinned = self._info.get("CPUSet", False)
        if pinned:
            options["cpuset_cpus"] = ",".join(map(str, usable_cpus()[: limits.threads]))
        if self._info.get("CpuCfsQuota") and (not pinned or limits.cpus < limits.threads):
            options["nano_cpus"] = int(limits.cpus * 1e9)
        if limits.gpus:
            options["device_requests"] = [DeviceRequest(count=limits.gpus, capabilities=[["gpu"]])]
        return options

    def _death(self, name: str) -> Death | None:
        with _engine_faults(f"inspect {name}"):
            container = self._client.containers.get(name)
            if container.status == "running":
                return None
            output = container.logs(tail=20).decode(errors="replace")
            return Death(output, container.attrs["State"]["OOMKilled"])

    def _remove_orphans(self) -> None:
        """Remove the stopped containers of runs that were killed before they could."""
        filters = {"label": OWNER_LABEL, "status": ["created", "exited", "dead"]}
        for container in self._client.api.containers(all=True, filters=filters):
            hostname, _, pid = container["Labels"][OWNER_LABEL].rpartition(":")
            if hostname == socket.gethostname() and not Path("/proc", pid).exists():
                with contextlib.suppress(DockerException):  # another run may get there first
                    self._client.api.remove_container(container["Id"], force=True)


class NoEngine(MachineError):
    """Nothing answers where the Docker engine should be."""
