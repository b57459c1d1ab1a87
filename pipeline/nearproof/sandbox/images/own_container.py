"""A stage in an entry's own image, which runs as under `docker run`: as its user, and writable.

Its files then belong to another user than the caller. What the caller cannot do to them, a
short-lived container of our own image does.
"""

import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from docker import DockerClient
from docker.errors import DockerException
from docker.types import Mount
from requests import RequestException

from nearproof.errors import MachineError
from nearproof.sandbox.files import folder_bytes, owners
from nearproof.sandbox.runner import ImageDefaults, OwnStage, StageSpec

CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID")
"""Those of Docker's defaults that let root be root over the container's own files and users."""
_AS_ROOT = {"user": "0:0", "cap_add": list(CAPABILITIES)}
_LAYER = "container's writable layer"
_ENGINE_FAULTS = (DockerException, RequestException)
_Source = tuple[str, Literal["bind", "volume"]]


class OwnContainer:
    def __init__(
        self,
        client: DockerClient,
        image: ImageDefaults,
        name: str,
        spec: StageSpec,
        confinement: Mapping[str, Any],
        disk: str,
    ) -> None:
        """`confinement` holds the options, labels included, that a stage in our image would get."""
        self._client, self._tools, self._name = client, image.tools_image, name
        self._confinement = confinement
        self._folders = {key: m.source.resolve() for key, m in spec.mounts.items() if m.writable}
        # /tmp is part of the layer, so that what the image has put there is not hidden.
        self.options = {**confinement, **_AS_ROOT, "read_only": False, "tmpfs": {}}
        self.stage = OwnStage(confinement["user"], self._measure, disk)

    def _measure(self) -> dict[str, int]:
        """What the host cannot: the layer, any `VOLUME`, and folders that are closed to it."""
        try:
            [found] = self._client.api.containers(all=True, size=True, filters={"name": self._name})
            if (layer_bytes := found.get("SizeRw") or 0) < 0:
                raise ValueError("it gave no size")
            places: dict[str, _Source] = {
                f"volume {mount['Destination']!r}": (mount["Name"], "volume")
                for mount in found.get("Mounts") or ()
                if isinstance(mount, dict) and mount["Type"] == "volume"
            }
            for key, folder in self._folders.items():
                if _is_closed(folder):
                    places[f"{key} folder"] = (str(folder), "bind")
            sizes = {_LAYER: layer_bytes}
            if places:
                said = self._run_tool(["du", "--summarize", "--block-size=1"], [*places.values()])
                sizes |= zip(places, map(int, said.split()[::2]), strict=True)
        except (*_ENGINE_FAULTS, ValueError) as error:
            raise MachineError(f"the engine did not measure {self._name}: {error}") from None
        return sizes

    def reclaim(self) -> None:
        """Give the caller its files, where the supervisor did not live to."""
        if foreign := list(map(str, filter(_is_foreign, self._folders.values()))):
            try:
                self._run_tool(["chown", "-hR", self.stage.owner], [(f, "bind") for f in foreign])
            except _ENGINE_FAULTS as error:
                problem = f"the entry's files in {foreign[0]} stay its user's: {error}"
                raise MachineError(problem) from None

    def _run_tool(self, command: list[str], sources: Sequence[_Source]) -> bytes:
        """Run a command on folders and volumes, and return what it printed."""
        mounts = [Mount(f"/mnt/{n}", source, kind) for n, (source, kind) in enumerate(sources)]
        container = self._client.containers.create(
            self._tools,
            name=f"nearproof-files-{secrets.token_hex(6)}",
            entrypoint=command,
            command=[mount["Target"] for mount in mounts],
            mounts=mounts,
            **{**self._confinement, **_AS_ROOT},
        )
        try:
            container.start()
            container.wait()
            return container.logs(stderr=False)
        finally:
            with suppress(*_ENGINE_FAULTS):  # its labels let the next run clear it away
                container.remove(force=True)


def _is_closed(folder: Path) -> bool:
    try:
        folder_bytes(folder)
    except OSError:
        return True
    return False


def _is_foreign(folder: Path) -> bool:
    try:
        return owners(folder) != {os.geteuid()}
    except OSError:
        return True
