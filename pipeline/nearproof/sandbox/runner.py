"""What a runner has to do: start `python -m nearproof.sandbox.guest SOCKET` somewhere, and end it.

Everything else, from deadlines to measurements, goes through that socket and is in `session`.
"""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from nearproof.errors import InputError
from nearproof.progress import Progress
from nearproof.sandbox.topology import best_cpus
from nearproof.spec.limits import Host, Limits
from nearproof.spec.own_code import OwnCode


@dataclass(frozen=True)
class Mount:
    """A file or folder of the host. A writable one is held to the storage limit."""

    source: Path
    writable: bool = False
    target: str | None = None
    """Where a stage in its own image finds it. Otherwise the runner chooses."""


@dataclass(frozen=True)
class StageSpec:
    name: str
    program: str | Sequence[str]
    """A module with `serve(channel)`, which can count on numpy and the submission's requirements.
    Or, after `prepare_own`, a command."""
    limits: Limits
    timeout_s: float
    mounts: Mapping[str, Mount] = field(default_factory=dict)
    max_reply_bytes: int = 64 << 20
    terminal: bool = False
    """Whether the program gets a terminal in place of the log. See `Stage.attach`."""
    claimed_cpus: tuple[int, ...] = ()
    """From `claim_cpus`. A stage that is not timed needs none."""

    @property
    def cpus(self) -> Sequence[int]:
        return self.claimed_cpus or best_cpus(self.limits.threads)


@dataclass(frozen=True)
class BuildTerms:
    """How an image's build is overseen."""

    log: Path | None = None
    """The file that its output is added to."""
    timeout_s: float | None = None
    """It binds only a build that runs something of the entry's."""


UNWATCHED = BuildTerms()


class UnbuildableEntry(InputError):
    """The entry is to blame that it has no image. `log` is the end of the failed step's output."""

    def __init__(self, reason: str, log: str = "") -> None:
        super().__init__(f"{reason}\n{log}".rstrip())
        self.reason, self.log = reason, log

    @property
    def in_one_line(self) -> str:
        lines = self.log.splitlines()
        telling = [line for line in lines if re.search(r"(?i)\berror\b", line)][:3] or lines[-3:]
        return " ".join(f"{self.reason:.400} {' | '.join(telling):.600}".split())


@dataclass(frozen=True)
class Environment:
    """What the stages run in."""

    image_id: str | None = None
    engine: str | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Death:
    """What a runner knows of a supervisor that has ended."""

    output: str
    out_of_memory: bool = False


@dataclass(frozen=True)
class ImageDefaults:
    """What an entry's own image says of how its commands start."""

    entrypoint: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    user: str = ""
    tools_image: str = ""
    """The image of ours that its supervisor came from."""
    notes: tuple[str, ...] = ()

    @property
    def python(self) -> tuple[str, ...]:
        """What runs a script: the entry point, if that ends with one, as after `conda run`."""
        is_script = self.entrypoint[1:] and self.entrypoint[-1].endswith(".py")
        return self.entrypoint[:-1] if is_script else ("python3",)


@dataclass(frozen=True)
class OwnStage:
    """What differs for a stage that runs as its image's user, with a writable root."""

    owner: str
    """The caller's `UID:GID` in the container, who gets the files that the stage wrote."""
    measure: Callable[[], Mapping[str, int]]
    """The bytes in each writable place that the host cannot look into. Raises `MachineError`."""
    disk: str
    """A folder on the disk that holds those places."""


@dataclass(frozen=True)
class Sandbox:
    """A stage that has been started."""

    socket_path: Path
    """Where the host has to listen. The supervisor keeps trying until it does."""
    paths: Mapping[str, str]
    """Each mount, as the stage sees it."""
    contained: bool
    """Whether it has a cgroup and a file system of its own, from which limits can be read back."""
    death: Callable[[], Death | None]
    """None while the supervisor is alive."""
    defaults: ImageDefaults = field(default_factory=ImageDefaults)
    own: OwnStage | None = None
    written_at: Mapping[str, Path] = field(default_factory=dict)
    """The writable mounts that are not at their source until the stage ends, and where they are."""


class Runner(Protocol):
    name: str
    start_s: float = 1
    """About how long it takes to start one more stage."""

    def host(self) -> Host: ...

    def prepare(
        self,
        task: str,
        requirements: Sequence[str],
        progress: Progress,
        terms: BuildTerms = UNWATCHED,
    ) -> Environment:
        """Make ready what later stages run in."""

    def prepare_compiled(
        self, task: str, code: OwnCode, progress: Progress, terms: BuildTerms = UNWATCHED
    ) -> Environment:
        """The same for a submission with code to compile. A runner with no image leaves it be."""
        environment = self.prepare(task, code.requirements, progress, terms)
        if not code.command:
            return environment
        note = f"The {self.name} runner compiles nothing: run `{shlex.join(code.command)}` first."
        return replace(environment, notes=(*environment.notes, note))

    def prepare_own(
        self, context: Path, dockerfile: str, progress: Progress, terms: BuildTerms = UNWATCHED
    ) -> Environment:
        """The same from a submission's Dockerfile."""
        raise InputError("an entry with its own Dockerfile needs `nearproof run --runner docker`")

    def prepare_for_class(
        self, context: Path, dockerfile: str, progress: Progress, terms: BuildTerms = UNWATCHED
    ) -> Environment:
        """The same for a class, which a runner with no image can still call."""
        environment = self.prepare("", (), progress, terms)
        note = f"The {self.name} runner builds no {dockerfile}: install what that does yourself."
        return replace(environment, notes=(*environment.notes, note))

    def launch(self, spec: StageSpec) -> AbstractContextManager[Sandbox]:
        """Start a supervisor. Nothing of it is left when the context ends."""
