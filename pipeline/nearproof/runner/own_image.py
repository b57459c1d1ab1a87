"""Builds an entry's own Dockerfile, and adds the supervisor to the image that it gives."""

import io
import re
import tarfile
import tempfile
from collections import deque
from pathlib import Path
from typing import IO, Any

from docker import DockerClient
from docker.errors import APIError

from nearproof.errors import InputError, MachineError, NearproofError
from nearproof.progress import Progress
from nearproof.runner.base import ImageDefaults
from nearproof.runner.image import ensure_image
from nearproof.runner.image.base import PULLED_BASE, ensure_base
from nearproof.runner.image.context import write_archive
from nearproof.runner.image.network import build_network
from nearproof.stage.portable import HOME

_ASKS_FOR_BASE = re.compile(rf"^ARG BASE_IMAGE={re.escape(PULLED_BASE)}\s*$", re.MULTILINE)
_ASKS_FOR_PIP = re.compile(r"^COPY requirements/pip ", re.MULTILINE)
_LOG_LINES = 20


def build_own_image(
    client: DockerClient, folder: Path, dockerfile: str, progress: Progress
) -> tuple[str, ImageDefaults]:
    """Returns the image's id. Raises `InputError` when the Dockerfile does not build."""
    ours = ensure_image(client, "supervisor", (), progress)
    text = (folder / dockerfile).read_text("utf-8-sig", errors="replace")
    network = build_network()
    arguments = dict(network.proxies)
    if _ASKS_FOR_BASE.search(text):
        arguments["BASE_IMAGE"] = str(ensure_base(client, progress).id)

    progress("Building the entry's image", 0, None)
    with tempfile.TemporaryFile() as context:
        write_archive(context, network.files if _ASKS_FOR_PIP.search(text) else {})
        _add_folder(context, folder)
        mode = "host" if network.needs_host else None
        options = {"dockerfile": dockerfile, "buildargs": arguments, "network_mode": mode}
        theirs = _build(client, context, InputError, **options)

    layers = (
        f"FROM {ours.id} AS ours\nRUN python -m nearproof.stage.portable\n"
        f"FROM {theirs}\nCOPY --from=ours {HOME} {HOME}\n"
    )
    context_in_memory = io.BytesIO()
    write_archive(context_in_memory, {"Dockerfile": layers.encode()})
    image_id = _build(client, context_in_memory, MachineError)
    config = client.images.get(image_id).attrs["Config"]
    environment = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
    entrypoint = tuple(config.get("Entrypoint") or ())
    return image_id, ImageDefaults(entrypoint, environment, config.get("WorkingDir") or "/")


def _add_folder(context: IO[bytes], folder: Path) -> None:
    """Appends the files that the archive does not have yet. A script stays executable."""
    context.seek(0)
    with tarfile.open(fileobj=context, mode="a") as archive:
        present = set(archive.getnames())

        def neutral(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            # The stage runs as the caller, not as the files' owner.
            member.mode = 0o755 if member.mode & 0o100 else 0o644
            return None if member.name in present else member

        # Folders are only implied, as in our own context, so an export finds our layers cached.
        for path in sorted(path for path in folder.rglob("*") if not path.is_dir()):
            archive.add(path, path.relative_to(folder), filter=neutral)


def _build(
    client: DockerClient, context: IO[bytes], blamed: type[NearproofError], **options: Any
) -> str:
    context.seek(0)
    log: deque[str] = deque(maxlen=_LOG_LINES)
    image_id = ""
    try:
        for event in client.api.build(
            fileobj=context, custom_context=True, forcerm=True, decode=True, **options
        ):
            text = re.sub(r"\x1b\[[0-9;]*m", "", event.get("stream", event.get("error", "")))
            log.extend(line[:300] for line in text.splitlines() if line.strip())
            image_id = "" if "error" in event else event.get("aux", {}).get("ID", image_id)
    except APIError as error:
        if not error.is_client_error():
            raise
        log.append(str(error.explanation))
    if image_id:
        return image_id
    said = "\n".join(log)
    blamed = MachineError if "no space left on device" in said.lower() else blamed
    raise blamed(f"The entry's Dockerfile does not build:\n{said}")
