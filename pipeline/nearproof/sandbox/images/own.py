"""Builds an entry's own Dockerfile, and adds the supervisor to the image that it gives."""

import io
import re
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from docker import DockerClient

from nearproof.errors import InputError, MachineError
from nearproof.progress import Progress
from nearproof.sandbox.guest.portable import HOME
from nearproof.sandbox.images.base import PULLED_BASE, ensure_base
from nearproof.sandbox.images.build import ensure_image
from nearproof.sandbox.images.buildkit import NoBuildKit, line_for_buildkit, run_buildkit
from nearproof.sandbox.images.context import write_archive
from nearproof.sandbox.images.log import BuildFailure, run_build
from nearproof.sandbox.images.network import build_network
from nearproof.sandbox.runner import ImageDefaults

_BUILDING = "Building the entry's image"
_ASKS_FOR_BASE = re.compile(rf"^ARG BASE_IMAGE={re.escape(PULLED_BASE)}\s*$", re.MULTILINE)
_ASKS_FOR_PIP = re.compile(r"^COPY requirements/pip ", re.MULTILINE)


def build_own_image(
    client: DockerClient,
    folder: Path,
    dockerfile: str,
    progress: Progress,
    knows_buildkit: bool = False,
) -> tuple[str, ImageDefaults]:
    """Returns the image's id. Raises `InputError` when the Dockerfile does not build.

    `knows_buildkit` is for an engine whose own builder reads BuildKit's syntax, as Podman's does.
    """
    ours = ensure_image(client, "supervisor", (), progress)
    text = (folder / dockerfile).read_text("utf-8-sig", errors="replace")
    network = build_network()
    arguments = {}
    if _ASKS_FOR_BASE.search(text):
        base = ensure_base(client, progress)
        # BuildKit takes an id for the name of an image in a registry.
        arguments["BASE_IMAGE"] = base.tags[0] if base.tags else str(base.id)

    with tempfile.TemporaryFile() as context, _blaming(InputError):
        write_archive(context, network.files if _ASKS_FOR_PIP.search(text) else {})
        _add_folder(context, folder)
        options = network.build_options(**arguments)
        line = None if knows_buildkit else line_for_buildkit(text)
        theirs = _build(client, context, progress, line, dockerfile=dockerfile, **options)

    layers = (
        f"FROM {ours.id} AS ours\nRUN python -m nearproof.sandbox.guest.portable\n"
        f"FROM {theirs}\nCOPY --from=ours {HOME} {HOME}\n"
    )
    context_in_memory = io.BytesIO()
    write_archive(context_in_memory, {"Dockerfile": layers.encode()})
    with _blaming(MachineError):
        image_id = run_build(client, context_in_memory, "Adding the supervisor", progress)
    config = client.images.get(image_id).attrs["Config"]
    environment = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
    entrypoint = tuple(config.get("Entrypoint") or ())
    cwd, user = config.get("WorkingDir") or "/", config.get("User") or ""
    return image_id, ImageDefaults(entrypoint, environment, cwd, user, ours.id)


def _build(
    client: DockerClient,
    context: IO[bytes],
    progress: Progress,
    buildkit_line: str | None,
    **options: Any,
) -> str:
    if not buildkit_line:
        return run_build(client, context, _BUILDING, progress, **options)
    try:
        return run_buildkit(client, context, _BUILDING, progress, **options)
    except NoBuildKit as missing:
        advice = (
            f"Its Dockerfile has `{buildkit_line}`, which needs BuildKit, and {missing}. "
            "Install Docker's command with buildx, or write that line for the classic builder."
        )
    try:  # the line may only look as if it needed BuildKit
        return run_build(client, context, _BUILDING, progress, **options)
    except BuildFailure as failure:
        raise MachineError(
            f"The entry cannot be built here. {advice} The classic builder said: {failure}"
            f"\n{failure.log}"
        ) from None


@contextmanager
def _blaming(blamed: type[Exception]) -> Iterator[None]:
    try:
        yield
    except BuildFailure as failure:
        message = f"The entry's Dockerfile does not build. {failure}\n{failure.log}"
        raise (MachineError if failure.disk_is_full else blamed)(message) from None


def _add_folder(context: IO[bytes], folder: Path) -> None:
    """Appends the files that the archive does not have yet. A script stays executable."""
    context.seek(0)
    with tarfile.open(fileobj=context, mode="a") as archive:
        present = set(archive.getnames())

        def neutral(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            # As in a fresh clone, whatever the caller's umask.
            member.mode = 0o755 if member.mode & 0o100 else 0o644
            return None if member.name in present else member

        # Folders are only implied, as in our own context, so an export finds our layers cached.
        for path in sorted(p for p in folder.rglob("*") if p.is_symlink() or not p.is_dir()):
            archive.add(path, path.relative_to(folder), filter=neutral)
