"""Sends a build to the engine, reads its log, and ends it when its time is up."""

import re
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from docker import DockerClient
from docker.errors import APIError
from docker.types import CancellableStream
from requests import Response

from nearproof.progress import Progress
from nearproof.sandbox.images.registries import no_registry_logins
from nearproof.sandbox.logins import without_logins_in
from nearproof.sandbox.monitor import CappedLog
from nearproof.sandbox.runner import UNWATCHED, BuildTerms, UnbuildableEntry
from nearproof.spec.units import format_duration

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

    def __init__(self, what: str, progress: Progress, terms: BuildTerms) -> None:
        self._what, self._progress, self._terms = what, progress, terms
        self._file: CappedLog | None = None
        self._lines: deque[str] = deque(maxlen=_LOG_LINES)
        self._step: tuple[str, int, int | None] = (what, 0, None)
        progress(*self._step)

    @property
    def end(self) -> str:
        return "\n".join(self._lines)

    @contextmanager
    def following(self, cancel: Callable[[], None]) -> Iterator[None]:
        """While the build's output is read. `cancel` has to end both it and the build."""
        path, timeout_s, is_late = self._terms.log, self._terms.timeout_s, threading.Event()

        def end() -> None:
            is_late.set()
            cancel()

        with ExitStack() as stack:
            if path:
                path.parent.mkdir(exist_ok=True)
                self._file = CappedLog(stack.enter_context(path.open("ab", buffering=0)))
                stack.callback(self._file.finish)
            if timeout_s:
                timer = threading.Timer(min(timeout_s, threading.TIMEOUT_MAX), end)
                stack.callback(timer.cancel)
                timer.start()
            yield
        if is_late.is_set() and timeout_s:
            limit, step = format_duration(timeout_s), self._step[0].removeprefix(self._what)
            raise UnbuildableEntry(f"The image's build ran past its {limit}{step}.", self.end)

    def begin(self, number: int, steps: int, instruction: str) -> None:
        self._keep(plain_lines(without_logins_in(f"Step {number}/{steps}: {instruction}")))
        named = f", step {number} of {steps}: {' '.join(instruction.split()):.50}"
        self._step = (self._what + named, number - 1, steps)
        self._lines.clear()
        self._progress(*self._step)

    def add(self, text: str) -> None:
        lines = plain_lines(without_logins_in(text))
        self._keep(lines)
        self._lines.extend(line for line in lines if "--->" not in line)
        self._progress(*self._step)

    def _keep(self, lines: list[str]) -> None:
        if self._file:
            self._file.write("".join(f"{line}\n" for line in lines).encode(errors="replace"))


def plain_lines(text: str) -> list[str]:
    """A program's output without its colours and empty lines, cut to a width that can be quoted."""
    lines = _CONTROL_CODES.sub("", text.replace("\r", "\n").expandtabs()).splitlines()
    return [line[:300] for line in lines if line.strip()]


def run_build(
    client: DockerClient,
    context: IO[bytes],
    what: str,
    progress: Progress,
    terms: BuildTerms = UNWATCHED,
    **options: Any,
) -> str:
    """Returns the image's id. `context` is a tar archive, and `what` is shown meanwhile."""
    log = BuildLog(what, progress, terms)
    image_id = ""
    context.seek(0)
    try:
        with no_registry_logins(client), _responses(client) as responses:
            events = client.api.build(
                fileobj=context,
                custom_context=True,
                forcerm=True,
                decode=True,
                use_config_proxy=False,
                **options,
            )
        stream = CancellableStream(events, responses[-1])  # the engine stops when we hang up
        with log.following(stream.close):
            for event in stream:
                if failure := event.get("errorDetail"):
                    said = _STATUS.search(failure["message"])  # Podman gives no code
                    status = failure.get("code") or (int(said[1]) if said else None)
                    end = log.end
                    log.add(failure["message"])
                    raise BuildFailure(failure["message"], end, status)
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


@contextmanager
def _responses(client: DockerClient) -> Iterator[list[Response]]:
    """The SDK hands out a build's events, but not the connection that they come by."""
    seen: list[Response] = []
    hooks = client.api.hooks["response"]
    hooks.append(hook := lambda response, **_: seen.append(response))
    try:
        yield seen
    finally:
        hooks.remove(hook)
