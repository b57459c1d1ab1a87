"""Builds an entry's own Dockerfile, and adds the supervisor to the image that it gives."""

import io
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from docker import DockerClient

from nearproof.errors import MachineError
from nearproof.paths import PROJECT
from nearproof.progress import Progress
from nearproof.sandbox.guest.portable import HOME
from nearproof.sandbox.images.base import PULLED_BASE, ensure_base
from nearproof.sandbox.images.build import ensure_image
from nearproof.sandbox.images.buildkit import NoBuildKit, NoFrontend, run_buildkit
from nearproof.sandbox.images.context import write_archive
from nearproof.sandbox.images.log import BuildFailure, run_build
from nearproof.sandbox.images.network import build_network
from nearproof.sandbox.images.neurips23 import on_our_image
from nearproof.sandbox.logins import ADVICE, are_shared
from nearproof.sandbox.runner import UNWATCHED, BuildTerms, ImageDefaults, UnbuildableEntry

_BUILDING = "Building the entry's image"
_ASKS_FOR_BASE = re.compile(rf"^ARG BASE_IMAGE={re.escape(PULLED_BASE)}\s*$", re.MULTILINE)
_ASKS_FOR_PIP = re.compile(r"^COPY requirements/pip ", re.MULTILINE)
# BuildKit would seek such an image in a registry.
_FROM_AN_ID = re.compile(r"^\s*FROM\s+(sha256:)?[0-9a-f]{12,64}(\s|$)", re.MULTILINE | re.I)
_REFUSED = re.compile(r"access denied|unauthorized|authorization failed|no basic auth", re.I)
_SYNTAX_LINE = re.compile(r"^[ \t]*#[ \t]*syntax[ \t]*=.*\n", re.MULTILINE | re.IGNORECASE)


def build_own_image(
    client: DockerClient,
    folder: Path,
    dockerfile: str,
    progress: Progress,
    knows_buildkit: bool = False,
    terms: BuildTerms = UNWATCHED,
) -> tuple[str, ImageDefaults]:
    """Returns the image's id. Raises `UnbuildableEntry` when the Dockerfile does not build.

    `knows_buildkit` is for an engine whose own builder reads BuildKit's syntax, as Podman's does.
    """
    ours = ensure_image(client, "supervisor", (), progress, terms)
    written = (folder / dockerfile).read_text("utf-8-sig", errors="replace")
    text, notes = on_our_image(client, written, progress, terms)
    network = build_network()
    arguments = {}
    if _ASKS_FOR_BASE.search(text):
        base = ensure_base(client, progress)
        arguments["BASE_IMAGE"] = base.tags[0] if base.tags else str(base.id)

    def build(builder: Callable[..., str], source: str) -> str:
        files = network.files if _ASKS_FOR_PIP.search(text) else {}
        edited = {} if source == written else {Path(dockerfile).as_posix(): source.encode()}
        with tempfile.TemporaryFile() as context:
            write_archive(context, {**files, **edited})
            _add_folder(context, folder)
            options = network.build_options(**arguments)
            return builder(
                client, context, _BUILDING, progress, terms, dockerfile=dockerfile, **options
            )

    with _blaming(is_theirs=True, lacked_logins=bool(network.logins)):
        if knows_buildkit or _FROM_AN_ID.search(f"{text}\nFROM {arguments.get('BASE_IMAGE')}"):
            theirs = build(run_build, text)
        elif text != written or text.startswith(_first_line_of_ours()):
            theirs = _classic_first(build, text)
        else:
            theirs = _with_buildkit_if_there(build, text)

    image_id = _with_supervisor(client, theirs, ours.id, progress)
    config = client.images.get(image_id).attrs["Config"]
    environment = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
    entrypoint = tuple(config.get("Entrypoint") or ())
    cwd, user = config.get("WorkingDir") or "/", config.get("User") or ""
    return image_id, ImageDefaults(entrypoint, environment, cwd, user, ours.id, notes)


def _with_supervisor(client: DockerClient, theirs: str, ours: str, progress: Progress) -> str:
    layers = (
        f"FROM {ours} AS ours\nRUN python -m nearproof.sandbox.guest.portable\n"
        f"FROM {theirs}\nCOPY --from=ours {HOME} {HOME}\n"
    )
    context = io.BytesIO()
    write_archive(context, {"Dockerfile": layers.encode()})
    with _blaming(is_theirs=False):
        return run_build(client, context, "Adding the supervisor", progress)


def _first_line_of_ours() -> str:
    return (PROJECT / "Dockerfile").read_text().partition("\n")[0]


def _classic_first(build: Callable[[Callable[..., str], str], str], text: str) -> str:
    """An export's layers are in the classic builder's cache, and Docker 20.10's BuildKit caches
    nothing on top of our neurips23. But the Dockerfile's owner may have used newer syntax."""
    try:
        return build(run_build, text)
    except BuildFailure as failure:
        if failure.status:
            raise
    return _with_buildkit_if_there(build, text)


def _with_buildkit_if_there(build: Callable[[Callable[..., str], str], str], text: str) -> str:
    try:
        return build(run_buildkit, text)
    except NoFrontend as unpulled:
        try:  # most Dockerfiles that name a frontend need only the engine's own
            return build(run_buildkit, _SYNTAX_LINE.sub("", text, 1))
        except BuildFailure as failure:
            if "parse error" not in failure.log:
                raise
            raise MachineError(
                "The entry cannot be built here: the engine's BuildKit cannot read its Dockerfile, "
                f"and the frontend of its `# syntax=` line could not be pulled.\n{unpulled.log}"
            ) from None
    except NoBuildKit as missing:
        try:
            return build(run_build, text)
        except BuildFailure as failure:
            said = (
                f"BuildKit is missing, since {missing}. Install Docker's command with buildx, "
                f"because the classic builder fails on some valid Dockerfiles. It said: {failure}"
            )
            if failure.status or "file not found in build context" in said or _REFUSED.search(said):
                raise BuildFailure(said, failure.log) from None
            raise MachineError(f"The entry cannot be built here. {said}") from None


@contextmanager
def _blaming(is_theirs: bool, lacked_logins: bool = False) -> Iterator[None]:
    try:
        yield
    except BuildFailure as failure:
        reason, log = f"The entry's Dockerfile does not build. {failure}", failure.log
        if lacked_logins or (_REFUSED.search(reason + log) and not are_shared()):
            log += f"\n{ADVICE}"
        if is_theirs and not failure.disk_is_full:
            raise UnbuildableEntry(reason, log) from None
        raise MachineError(f"{reason}\n{log}") from None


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
