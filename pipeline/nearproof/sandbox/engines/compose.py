"""Runs each stage in a Compose service that is already waiting, with no access to the engine.

A service's mounts are fixed, so each is a folder, its slot, that the driver can reach as well.
What a stage may see is linked into its slots when its turn comes, and taken out afterwards. On a
shared folder that has no hard links, it is copied.
"""

import math
import re
import select
import shutil
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from pydantic import BaseModel

from nearproof.errors import InputError, MachineError
from nearproof.paths import MOUNT_ROOT
from nearproof.progress import Progress
from nearproof.sandbox.engines.local import LocalRunner
from nearproof.sandbox.files import evict, evict_folder, run_tool, unlock
from nearproof.sandbox.guest.lobby import LOBBY_SOCKET, STAGE_SOCKET
from nearproof.sandbox.runner import (
    UNWATCHED,
    BuildTerms,
    Death,
    Environment,
    Mount,
    Runner,
    Sandbox,
    StageSpec,
)
from nearproof.sandbox.session import START_TIMEOUT_S
from nearproof.spec.limits import Host
from nearproof.spec.own_code import OwnCode

CONTROL = "control"
RESTARTED = "recheck"
"""The stage that is opened again and again, each time in a container that has started anew."""
CANNOT_COMPILE = "Compose cannot run an entry that compiles its own code: use `nearproof run`"
_EXIT_TIMEOUT_S = 30
_WEAKER_GUARANTEES = (
    "Under Compose the CPUs and memory come from docker-compose.yml and .env.",
    "Under Compose nobody watches a stage from outside: only its own first process can end it or "
    "report an out-of-memory kill, the image's id is unknown, and no GPU is passed through.",
)
_NO_LINKS = "runs/ has no hard links here, so each stage is given a copy of its files."


class _Offer(BaseModel):
    """What a waiting service says of itself."""

    cpus: float
    memory_bytes: int | None
    requirements: str


@dataclass(frozen=True)
class _Service:
    folder: Path
    connection: socket.socket
    offer: _Offer

    def has_ended(self, within_s: float = 0) -> bool:
        return bool(select.select([self.connection], [], [], within_s)[0])


class ComposeRunner(Runner):
    """`vectors` is a file that the services mount themselves, because it cannot be linked."""

    name = "compose"
    start_s = 5  # the engine waits twice as long before each restart

    def __init__(
        self, services: Mapping[str, _Service], vectors: Path | None, stack: ExitStack
    ) -> None:
        self._waiting, self._vectors, self._stack = dict(services), vectors, stack
        self._restarting: _Service | None = None
        first = next(iter(services.values()))
        self._offer, self._can_link = first.offer, _can_link(first.folder)

    def host(self) -> Host:
        machine_bytes = LocalRunner().host().memory_bytes
        memory_bytes = min(self._offer.memory_bytes or machine_bytes, machine_bytes)
        return Host(math.ceil(self._offer.cpus), memory_bytes)

    def prepare(
        self,
        task: str,
        requirements: Sequence[str],
        progress: Progress,
        terms: BuildTerms = UNWATCHED,
    ) -> Environment:
        if requirements and "\n".join(requirements) != self._offer.requirements:
            raise InputError(
                "the services' image lacks the submission's requirements: "
                f"run `make compose-env TASK={task} SUBMISSION=...` again"
            )
        notes = (*_WEAKER_GUARANTEES, *[_NO_LINKS] * (not self._can_link))
        return Environment(engine="Docker Compose", notes=notes)

    def prepare_compiled(
        self, task: str, code: OwnCode, progress: Progress, terms: BuildTerms = UNWATCHED
    ) -> Environment:
        raise InputError(CANNOT_COMPILE)

    @contextmanager
    def launch(self, spec: StageSpec) -> Iterator[Sandbox]:
        service = self._call(spec.name)
        if not service or not all((service.folder / key).is_dir() for key in spec.mounts):
            raise MachineError(f"docker-compose.yml has no service that fits the {spec.name} stage")
        with ExitStack() as stack:
            paths = {
                key: stack.enter_context(self._lend(mount, service.folder / key))
                for key, mount in spec.mounts.items()
            }
            service.connection.sendall(b"\n")
            # Nothing of the submission may be running when its folders are taken back.
            stack.callback(service.has_ended, _EXIT_TIMEOUT_S)
            yield Sandbox(
                service.folder / CONTROL / STAGE_SOCKET,
                paths,
                contained=True,
                death=lambda: Death("its service has ended") if service.has_ended() else None,
                written_at={k: service.folder / k for k, m in spec.mounts.items() if m.writable},
            )

    def _call(self, stage: str) -> _Service | None:
        if not re.fullmatch(rf"{RESTARTED}(-\d+)?", stage):
            return self._waiting.pop(stage, None)
        self.meet_restarted()
        self._restarting = self._waiting.pop(RESTARTED, None)
        return self._restarting

    def meet_restarted(self) -> None:
        if self._restarting:
            folder, self._restarting = self._restarting.folder, None
            self._waiting[RESTARTED] = _meet(folder, self._stack)

    @contextmanager
    def _lend(self, mount: Mount, slot: Path) -> Iterator[str]:
        """Make a slot hold the mount. Yields its path as the stage sees it."""
        source, inside = mount.source.resolve(), f"{MOUNT_ROOT}/{slot.name}"
        with ExitStack() as stack:
            _empty(slot)
            stack.callback(_empty, slot)
            if source == self._vectors:
                yield inside
            elif source.is_file():
                self._share_file(source, slot / "file")
                yield f"{inside}/file"
            else:
                self._share_folder(source, slot)
                if mount.writable:
                    stack.callback(self._take_back, slot, source)
                yield inside

    def _take_back(self, slot: Path, folder: Path) -> None:
        """Until now `folder` was stale: a shared folder may refuse a symlink to the slot."""
        _empty(folder)
        self._share_folder(slot, folder)

    def _share_file(self, source: Path, target: Path) -> None:
        if self._can_link:  # the driver's evictions from the page cache then reach the stage's file
            try:
                return _link_file(source, target)
            except InputError:
                if target.parent.name == "dataset":
                    raise
        return evict(shutil.copyfile(source, target))

    def _share_folder(self, source: Path, target: Path) -> None:
        """A submission may have written it. Unlike shutil, these tools cope with locked folders,
        special files and any depth, and they follow no link."""
        run_tool("chmod", "-R", "u+rX", source.absolute())
        how = ["--archive", "--link"] if self._can_link else ["--recursive", "--no-dereference"]
        if problem := run_tool("cp", *how, "--no-target-directory", "--", source, target):
            raise MachineError(f"{source} cannot be handed between the services: {problem}")
        if not self._can_link:
            evict_folder(target)


@contextmanager
def meet_services(
    folders: Mapping[str, Path], vectors: Path | None = None
) -> Iterator[ComposeRunner]:
    """Wait for the service of each stage. Those that are not called end with this block."""
    with ExitStack() as stack:
        services = {name: _meet(path, stack) for name, path in folders.items()}
        runner = ComposeRunner(services, vectors, stack)
        yield runner
        with suppress(MachineError):  # it is met only to be sent away
            runner.meet_restarted()


def _meet(folder: Path, stack: ExitStack) -> _Service:
    _empty(folder / CONTROL)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / CONTROL / LOBBY_SOCKET))
        listener.listen()
        listener.settimeout(START_TIMEOUT_S)
        try:
            connection = stack.enter_context(listener.accept()[0])
        except TimeoutError:
            raise MachineError(f"the service of the {folder.name} stage did not start") from None
        finally:
            _empty(folder / CONTROL)
    with connection.makefile("rb") as lines:
        return _Service(folder, connection, _Offer.model_validate_json(lines.readline()))


def _can_link(folder: Path) -> bool:
    with NamedTemporaryFile(dir=folder) as original:
        link = Path(f"{original.name}-link")
        try:
            link.hardlink_to(original.name)
        except OSError:
            return False
    link.unlink()
    return True


def _link_file(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError as error:
        problem = f"{source} cannot be mounted ({error.strerror})"
        raise InputError(f"{problem}: name it with `make compose-env`") from None


def _empty(slot: Path) -> None:
    unlock(slot)
    run_tool("find", slot.absolute(), "-mindepth", "1", "-delete")
