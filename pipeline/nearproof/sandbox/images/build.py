"""Builds the Dockerfile through the engine, under a tag that is the hash of what went in."""

import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from docker import DockerClient
from docker.errors import DockerException
from docker.models.images import Image as DockerImage

from nearproof.errors import MachineError
from nearproof.locks import exclusive
from nearproof.paths import cache_folder
from nearproof.progress import Progress, silent
from nearproof.sandbox.images.base import LOCAL_BASE, PULLED_BASE, ensure_base, find_image
from nearproof.sandbox.images.context import fingerprint, read_sources, write_archive
from nearproof.sandbox.images.log import BuildFailure, run_build
from nearproof.sandbox.images.network import build_network
from nearproof.sandbox.images.own_code import FAILED_COMMAND_STATUS, sources_with
from nearproof.sandbox.images.prebuilt import read_prebuilt
from nearproof.sandbox.logins import ADVICE
from nearproof.sandbox.runner import UNWATCHED, BuildTerms, UnbuildableEntry
from nearproof.spec.own_code import OwnCode

_WAITING = "Waiting for another run's image"
_IMAGE_PYTHON = (3, 11)  # On the usual base.
_SUBMISSIONS_FAULTS = {  # By the status that the Dockerfile's `submission` stage exits with.
    65: "The submission's requirements cannot be installed. pip said:",
    FAILED_COMMAND_STATUS: "The submission's `build` command failed. It said:",
}
_FOREIGN_ENGINE_STATUS = 66  # As its `package` stage exits.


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


@dataclass(frozen=True)
class _Recipe:
    """One way to build an image."""

    sources: Mapping[str, bytes]
    target: str | None
    """The Dockerfile's stage to stop at."""


class _ForeignEngine(Exception):
    """The engine that the host has compiled does not load in the image."""


def ensure_image(
    client: DockerClient,
    task_name: str,
    requirements: Sequence[str] | OwnCode = (),
    progress: Progress = silent,
    terms: BuildTerms = UNWATCHED,
) -> Image:
    """The task's image, with `requirements` (the lines of a requirements.txt) installed,
    or with a submission's own code compiled.

    Raises `UnbuildableEntry` when the requirements are at fault, and `MachineError` otherwise.
    """
    target = "with-requirements" if requirements else "plain"
    terms = terms if requirements else replace(terms, timeout_s=None)
    if isinstance(requirements, OwnCode):
        recipes = _recipes(sources_with(requirements), target)
    else:
        recipes = _recipes(read_sources(requirements), target)

    try:
        base = _base(client, progress)
        name, base_id = _repository(task_name), str(base.id)
        by_tag = {f"{name}:{fingerprint(base_id, recipe.sources)}": recipe for recipe in recipes}
        tag = next((tag for tag in by_tag if find_image(client, tag)), None)
        if not tag:
            # Whoever waits here finds the other build's layers in the engine's cache.
            with exclusive(cache_folder() / "image-build.lock", _WAITING, progress):
                for tag, recipe in by_tag.items():
                    with suppress(_ForeignEngine):
                        _build(client, tag, base_id, recipe, progress, terms)
                        break
        assert tag
        return Image(str(client.images.get(tag).id), tag, LOCAL_BASE in base.tags)
    except (DockerException, OSError) as error:
        raise MachineError(f"The image could not be built: {error}") from error


def build_first_layers(client: DockerClient, progress: Progress) -> None:
    """Puts into the engine's cache the slow layers, which need nothing that the host compiles."""
    # No engine that another Python compiles will load in the image, so that compiles its own.
    target = "libraries" if sys.version_info[:2] == _IMAGE_PYTHON else None
    base_id = str(_base(client, progress).id)
    with exclusive(cache_folder() / "image-build.lock", _WAITING, progress):
        _build(client, None, base_id, _Recipe(read_sources(()), target), progress, UNWATCHED)


def _base(client: DockerClient, progress: Progress) -> DockerImage:
    with exclusive(cache_folder() / "image-base.lock", _WAITING, progress):
        return ensure_base(client, progress)


def _recipes(sources: dict[str, bytes], target: str) -> list[_Recipe]:
    """The quickest first. The last compiles the engine in the image, so it suits every host."""
    if prebuilt := read_prebuilt(sources):
        return [_Recipe(sources | prebuilt, target), _Recipe(sources, None)]
    return [_Recipe(sources, None)]


def _repository(task_name: str) -> str:
    """The task's name, in the few characters that an image's name may have."""
    return "-".join(["nearproof", *re.findall("[a-z0-9]+", task_name.lower()[:100])])


def _build(
    client: DockerClient,
    tag: str | None,
    base_id: str,
    recipe: _Recipe,
    progress: Progress,
    terms: BuildTerms,
) -> None:
    network = build_network()
    advice = ""
    with tempfile.TemporaryFile() as context:
        write_archive(context, {**recipe.sources, **network.files})
        build = partial(run_build, client, context, "Building the image", progress, terms)
        try:
            if network.logins:
                # Our own downloads go first, with the logins. The rest finds them in the cache.
                ours = "dependencies" if recipe.target in ("libraries", "plain") else "toolchain"
                build(target=ours, **network.build_options(BASE_IMAGE=base_id, **network.logins))
                advice = f"\n{ADVICE}"
            build(tag=tag, target=recipe.target, **network.build_options(BASE_IMAGE=base_id))
        except BuildFailure as failure:
            if failure.status == _FOREIGN_ENGINE_STATUS and recipe.target:
                raise _ForeignEngine from None
            log = failure.log + advice
            if failure.status in _SUBMISSIONS_FAULTS and not failure.disk_is_full:
                raise UnbuildableEntry(_SUBMISSIONS_FAULTS[failure.status], log) from None
            raise MachineError(f"The image could not be built. {failure}\n{log}") from None
