"""Sends a build to the engine, and reads its log."""

import re
from collections import deque
from typing import IO, Any

from docker import DockerClient
from docker.errors import APIError

from nearproof.progress import Progress
from nearproof.sandbox.images.registries import no_registry_logins
from nearproof.sandbox.logins import without_logins_in

_STEP = re.compile(r"Step (\d+)/(\d+) ?: ?(.*)", re.IGNORECASE)
_CONTROL_CODES = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STATUS = re.compile(r"exit status (\d+)\s*$")
_LOG_LINES = 40


class BuildFailure(Exception):
    """`log` is the end of the failed step's output, and `status` that step's exit status."""

    def __init__(self, message: str, log: str = "", status: int | None = None) -> None:
        super().__init__(without_logins_in(" ".join(message.split())))
        self.log, self.status = log, status
        self.disk_is_full = "no space left on device" in f"{message} {log}".lower()


class BuildLog:
    """Shows the step that a build is at, and keeps the end of that step's output."""

    def __init__(self, what: str, progress: Progress) -> None:
        self._what, self._progress = what, progress
        self._lines: deque[str] = deque(maxlen=_LOG_LINES)
        self._step: tuple[str, int, int | None] = (what, 0, None)
        progress(*self._step)

    @property
    def end(self) -> str:
        return "\n".join(self._lines)

    def begin(self, number: int, steps: int, instruction: str) -> None:
        named = f", step {number} of {steps}: {' '.join(instruction.split()):.50}"
        self._step = (self._what + named, number - 1, steps)
        self._lines.clear()
        self._progress(*self._step)

    def add(self, text: str) -> None:
        lines = plain_lines(without_logins_in(text))
        self._lines.extend(line for line in lines if "--->" not in line)
        self._progress(*self._step)


def plain_lines(text: str) -> list[str]:
    """A program's output without its colours and empty lines, cut to a width that can be quoted."""
    lines = _CONTROL_CODES.sub("", text.replace("\r", "\n").expandtabs()).splitlines()
    return [line[:300] for line in lines if line.strip()]


def run_build(
    client: DockerClient,
    context: IO[bytes],
    what: str,
    progress: Progress,
    **options: Any,
) -> str:
    """Returns the image's id. `context` is a tar archive, and `what` is shown meanwhile."""
    log = BuildLog(what, progress)
    image_id = ""
    context.seek(0)
    try:
        with no_registry_logins(client):
            events = client.api.build(
                fileobj=context,
                custom_context=True,
                forcerm=True,
                decode=True,
                use_config_proxy=False,
                **options,
            )
        for event in events:
            if failure := event.get("errorDetail"):
                said = _STATUS.search(failure["message"])  # Podman gives no code
                status = failure.get("code") or (int(said[1]) if said else None)
                raise BuildFailure(failure["message"], log.end, status)
            image_id = event.get("aux", {}).get("ID", image_id)
            text = event.get("stream", "")
            if step := _STEP.match(text):
                log.begin(int(step[1]), int(step[2]), step[3])
            else:
                log.add(text)
    except APIError as error:
        if error.is_client_error():  # such as a Dockerfile that cannot be parsed
            raise BuildFailure(str(error.explanation)) from None
        raise
    return image_id
