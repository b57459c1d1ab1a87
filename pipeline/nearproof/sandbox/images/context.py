"""The files that the Dockerfile reads, gathered alike from a checkout and from a wheel."""

import hashlib
import io
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from nearproof.paths import PACKAGE, PROJECT

_PROJECT_FILES = (
    "Dockerfile",
    "CMakeLists.txt",
    "requirements/build.txt",
    "requirements/runtime.txt",
)
_PROJECT_FOLDERS = ("pipeline/native", "tasks")
_NOT_SOURCE = {"__pycache__", "_project"}


def read_sources(requirements: Sequence[str]) -> dict[str, bytes]:
    """Everything that decides the image's content, by its path in the build context.

    Each file is read once, so the tag describes what was built even if it is edited meanwhile.
    """
    sources = {name: (PROJECT / name).read_bytes() for name in _PROJECT_FILES}
    for name in _PROJECT_FOLDERS:
        sources.update(_read_folder(PROJECT / name, name))
    sources.update(_read_folder(PACKAGE, "pipeline/nearproof"))
    sources["requirements/submission.txt"] = "\n".join(requirements).encode()
    return sources


def fingerprint(base_id: str, sources: Mapping[str, bytes]) -> str:
    """A name for the image that these sources give on this base."""
    digest = hashlib.sha256(base_id.encode())
    for name, content in sorted(sources.items()):
        digest.update(f"\0{name}\0{len(content)}\0".encode() + content)
    return digest.hexdigest()[:16]


def write_archive(target: IO[bytes], files: Mapping[str, bytes | Path]) -> None:
    """Write a build context. Owners, modes and times are fixed, or they would upset the cache."""
    with tarfile.open(fileobj=target, mode="w") as archive:
        for name, source in sorted(files.items()):
            with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as content:
                member = tarfile.TarInfo(name)
                member.size = content.seek(0, io.SEEK_END)
                content.seek(0)
                archive.addfile(member, content)


def _read_folder(folder: Path, name: str) -> Iterator[tuple[str, bytes]]:
    for path in folder.iterdir():
        if path.name in _NOT_SOURCE or path.name.startswith(".") or path.suffix == ".so":
            continue
        if path.is_dir():
            yield from _read_folder(path, f"{name}/{path.name}")
        else:
            yield f"{name}/{path.name}", path.read_bytes()
