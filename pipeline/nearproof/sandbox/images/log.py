"""Sends a build to the engine, and reads its log."""

import re
from collections import deque
from typing import IO, Any

from docker import DockerClient
from docker.errors import APIError

from nearproof.progress import Progress

_STEP = re.compile(r"Step (\d+)/(\d+) :")
_CONTROL_CODES = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LOG_LINES = 20


class BuildFailure(Exception):
    """`log` is the end of the failed step's output, and `status` that step's exit status."""

    def __init__(self, message: str, log: str = "", status: int | None = None) -> None:
        super().__init__(" ".join(message.split()))
        self.log, self.status = log, status
        self.disk_is_full = "no space left on device" in f"{message} {log}".lower()


def run_build(
    client: DockerClient, context: IO[bytes], what: str, progress: Progress, **options: Any
) -> str:
    """Returns the image's id. `context` is a tar archive, and `what` is shown meanwhile."""
    log: deque[str] = deque(maxlen=_LOG_LINES)
    image_id = ""
    context.seek(0)
    try:
        for event in client.api.build(
            fileobj=context, custom_context=True, forcerm=True, decode=True, **options
        ):
            if failure := event.get("errorDetail"):
                raise BuildFailure(failure["message"], "\n".join(log), failure.get("code"))
            image_id = event.get("aux", {}).get("ID", image_id)
            text = _CONTROL_CODES.sub("", event.get("stream", ""))
            if step := _STEP.match(text):
                progress(what, int(step[1]) - 1, int(step[2]))
                log.clear()
            else:
                lines = text.splitlines()
                log.extend(line[:300] for line in lines if line.strip() and "--->" not in line)
    except APIError as error:
        if error.is_client_error():  # such as a Dockerfile that cannot be parsed
            raise BuildFailure(str(error.explanation)) from None
        raise
    return image_id
