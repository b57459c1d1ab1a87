"""Builds the Dockerfile through the engine, under a tag that is the hash of what went in."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from docker import DockerClient
from docker.errors import DockerException

from nearproof.errors import InputError, MachineError
from nearproof.locks import exclusive
from nearproof.paths import cache_folder
from nearproof.progress import Progress, silent
from nearproof.sandbox.images.base import LOCAL_BASE, PULLED_BASE, ensure_base, find_image
from nearproof.sandbox.images.context import fingerprint, read_sources, write_archive
from nearproof.sandbox.images.log import BuildFailure, run_build
from nearproof.sandbox.images.network import build_network

_WAITING = "Waiting for another run's image"
_BAD_REQUIREMENTS_STATUS = 65  # As the Dockerfile's `submission` stage exits.


@dataclass(frozen=True)
class Image:
    """An image that the engine holds, ready to run a stage."""

    id: str
    tag: str
    base_is_local: bool

    @property
    def note(self) -> str | None:
        """What a run should tell the user about this image, if anything."""
        if not self.base_is_local:
            return None
        return (
            f"{PULLED_BASE} could not be pulled, so the base image is {LOCAL_BASE}, "
            "made on this machine from Debian's packages."
        )


def ensure_image(
    client: DockerClient,
    task_name: str,
    requirements: Sequence[str] = (),
    progress: Progress = silent,
) -> Image:
    """The task's image, with `requirements` (the lines of a requirements.txt) installed.

    Raises `InputError` when the requirements are at fault, and `MachineError` otherwise.
    """
    try:
        sources = read_sources(requirements)
        with exclusive(cache_folder() / "image-base.lock", _WAITING, progress):
            base = ensure_base(client, progress)
        tag = f"{_repository(task_name)}:{fingerprint(str(base.id), sources)}"
        if not find_image(client, tag):
            # Whoever waits here finds the other build's layers in the engine's cache.
            with exclusive(cache_folder() / "image-build.lock", _WAITING, progress):
                _build(client, tag, str(base.id), sources, progress)
        return Image(str(client.images.get(tag).id), tag, LOCAL_BASE in base.tags)
    except (DockerException, OSError) as error:
        raise MachineError(f"The image could not be built: {error}") from error


def _repository(task_name: str) -> str:
    """The task's name, in the few characters that an image's name may have."""
    return "-".join(["nearproof", *re.findall("[a-z0-9]+", task_name.lower()[:100])])


def _build(
    client: DockerClient, tag: str, base_id: str, sources: Mapping[str, bytes], progress: Progress
) -> None:
    network = build_network()
    with tempfile.TemporaryFile() as context:
        write_archive(context, {**sources, **network.files})
        options = network.build_options(BASE_IMAGE=base_id)
        try:
            run_build(client, context, "Building the image", progress, tag=tag, **options)
        except BuildFailure as failure:
            if failure.status == _BAD_REQUIREMENTS_STATUS and not failure.disk_is_full:
                raise InputError(
                    f"The submission's requirements cannot be installed. pip said:\n{failure.log}"
                ) from None
            raise MachineError(f"The image could not be built. {failure}\n{failure.log}") from None
