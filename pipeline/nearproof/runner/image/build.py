"""Builds the Dockerfile through the engine, under a tag that is the hash of what went in."""

import re
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from docker import DockerClient
from docker.errors import DockerException

from nearproof.errors import InputError, MachineError, NearproofError
from nearproof.locks import wait_for_lock
from nearproof.paths import cache_folder
from nearproof.progress import Progress, silent
from nearproof.runner.image.base import LOCAL_BASE, PULLED_BASE, ensure_base, find_image
from nearproof.runner.image.context import fingerprint, read_sources, write_archive
from nearproof.runner.image.network import build_network

_STEP = re.compile(r"Step (\d+)/(\d+) :")
_CONTROL_CODES = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BAD_REQUIREMENTS_STATUS = 65  # As the Dockerfile's `submission` stage exits.
_LOG_LINES = 20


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
            f"{PULLED_BASE} could not be pulled, so the image stands on {LOCAL_BASE}, "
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
        with _one_at_a_time("base", progress):
            base = ensure_base(client, progress)
        tag = f"{_repository(task_name)}:{fingerprint(str(base.id), sources)}"
        if not find_image(client, tag):
            # Whoever waits here finds the other build's layers in the engine's cache.
            with _one_at_a_time("build", progress):
                _build(client, tag, str(base.id), sources, progress)
        return Image(str(client.images.get(tag).id), tag, LOCAL_BASE in base.tags)
    except (DockerException, OSError) as error:
        raise MachineError(f"The image could not be built: {error}") from error


def _repository(task_name: str) -> str:
    """The task's name, in the few characters that an image's name may have."""
    return "-".join(["nearproof", *re.findall("[a-z0-9]+", task_name.lower()[:100])])


@contextmanager
def _one_at_a_time(job: str, progress: Progress) -> Iterator[None]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / f"image-{job}.lock").open("w") as lock:
        wait_for_lock(lock, "Waiting for another run's image", progress)
        yield


def _build(
    client: DockerClient, tag: str, base_id: str, sources: Mapping[str, bytes], progress: Progress
) -> None:
    network = build_network()
    step_log: deque[str] = deque(maxlen=_LOG_LINES)
    with tempfile.TemporaryFile() as context:
        write_archive(context, {**sources, **network.files})
        context.seek(0)
        for event in client.api.build(
            fileobj=context,
            custom_context=True,
            tag=tag,
            buildargs={"BASE_IMAGE": base_id, **network.proxies},
            network_mode="host" if network.needs_host else None,
            forcerm=True,
            decode=True,
        ):
            if failure := event.get("errorDetail"):
                raise _blame(failure.get("code"), failure["message"], "\n".join(step_log))
            text = _CONTROL_CODES.sub("", event.get("stream", ""))
            if step := _STEP.match(text):
                progress("Building the image", int(step[1]) - 1, int(step[2]))
                step_log.clear()
            else:
                step_log.extend(
                    line for line in text.splitlines() if line.strip() and "--->" not in line
                )


def _blame(status: int | None, message: str, log: str) -> NearproofError:
    if status == _BAD_REQUIREMENTS_STATUS and "No space left on device" not in log:
        return InputError(f"The submission's requirements cannot be installed. pip said:\n{log}")
    return MachineError(f"The image could not be built. {' '.join(message.split())}\n{log}")
