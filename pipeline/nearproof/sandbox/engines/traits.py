"""What an engine that speaks Docker's API is, and which options it needs."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from docker import DockerClient

from nearproof.sandbox.engines.gpus import count_gpus
from nearproof.sandbox.topology import best_cpus
from nearproof.spec.limits import Host


@dataclass(frozen=True)
class Traits:
    product: str
    version: str
    cgroup_version: str
    kernel: str
    security: Collection[str]
    """Such as `rootless`, `userns`, `selinux` and `apparmor`."""
    controllers: Collection[str]
    """Of `cpu` and `cpuset`, those that it can set limits with."""
    cpus: int
    memory_bytes: int
    gpus: int
    folder: str
    """Where it keeps its containers and volumes."""

    @property
    def is_rootless(self) -> bool:
        return "rootless" in self.security

    @property
    def shares_our_kernel(self) -> bool:
        return self.kernel == os.uname().release

    @property
    def description(self) -> str:
        rootless = ", rootless" * self.is_rootless
        return f"{self.product} {self.version}{rootless}, cgroup v{self.cgroup_version}"

    @property
    def user(self) -> str:
        """The caller's `UID:GID` in a container. A rootless engine maps its own user to root."""
        return "0:0" if self.is_rootless else f"{os.getuid()}:{os.getgid()}"

    @property
    def groups(self) -> list[int]:
        """The caller's other groups, as far as a container can have them."""
        return [] if self.is_rootless else os.getgroups()

    @property
    def host(self) -> Host:
        ours = len(os.sched_getaffinity(0)) if self.shares_our_kernel else self.cpus
        return Host(min(ours, self.cpus), self.memory_bytes, self.gpus, tuple(self.groups))

    def best_cpus(self, count: int) -> list[int]:
        """Our topology says nothing about the CPUs of another kernel."""
        return best_cpus(count) if self.shares_our_kernel else list(range(count))

    def security_options(self) -> dict[str, Any]:
        options = ["no-new-privileges"]
        if "selinux" in self.security:
            # Relabelling would change the user's files, and still not open the host's socket.
            options.append("label=disable")
        if "apparmor" in self.security and self.product == "Podman":
            # Under no-new-privileges its profile refuses signals within the container.
            options.append("apparmor=unconfined")
        # A remapped user could not enter the caller's folders.
        remapping = {"userns_mode": "host"} if "userns" in self.security else {}
        return {"security_opt": options, **remapping}


def read_traits(client: DockerClient) -> Traits:
    info = client.info()
    components = client.version().get("Components") or ()
    is_podman = any(component["Name"] == "Podman Engine" for component in components)
    options = (option.partition(",")[0] for option in info.get("SecurityOptions") or ())
    claims = {"cpu": info.get("CpuCfsQuota"), "cpuset": info.get("CPUSet")}
    controllers = {name for name, claimed in claims.items() if claimed}
    return Traits(
        product="Podman" if is_podman else "Docker",
        version=info["ServerVersion"],
        cgroup_version=info.get("CgroupVersion", "1"),
        kernel=info["KernelVersion"],
        security={option.removeprefix("name=") for option in options},
        controllers=_podman_controllers(client) if is_podman else controllers,
        cpus=info["NCPU"],
        memory_bytes=info["MemTotal"],
        gpus=count_gpus() if "nvidia" in info.get("Runtimes", ()) else 0,
        folder=info["DockerRootDir"],
    )


def _podman_controllers(client: DockerClient) -> set[str]:
    """On cgroup v2, its answer to Docker's question denies them all."""
    answer = client.api.get(f"{client.api.base_url}/v4.0.0/libpod/info", timeout=client.api.timeout)
    answer.raise_for_status()
    return set(answer.json()["host"]["cgroupControllers"] or ())
