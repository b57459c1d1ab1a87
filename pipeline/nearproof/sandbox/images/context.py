"""The files that the Dockerfile reads, gathered alike from a checkout and from a wheel."""

import hashlib
import io
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from nearproof.paths import PACKAGE, PROJECT

# Only what is listed is copied, because a checkout may also hold gold files, which no stage may
# see. .dockerignore and `wheel.exclude` in pyproject.toml list the same files.
_PROJECT_FILES = (
    "Dockerfile",
    "CMakeLists.txt",
    "requirements/build.txt",
    "requirements/runtime.txt",
    "pipeline/native/**/CMakeLists.txt",
    "pipeline/native/**/*.cpp",
    "pipeline/native/**/*.h",
    "tasks/*/task.yaml",
    "tasks/**/submission.yaml",
    "tasks/**/*.py",
)
_PACKAGE_FILES = (
    "py.typed",
    "**/submission.yaml",
    *(f"**/*.{suffix}" for suffix in ("py", "pyi", "html", "css", "j2", "in")),
)


def read_sources(requirements: Sequence[str]) -> dict[str, bytes]:
    """Everything that decides the image's content, by its path in the build context.

    Each file is read once, so the tag describes what was built even if it is edited meanwhile.
    """
    sources = dict(_read_listed(PROJECT, _PROJECT_FILES))
    for name, content in _read_listed(PACKAGE, _PACKAGE_FILES):
        sources[f"pipeline/nearproof/{name}"] = content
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


def _read_listed(folder: Path, patterns: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    for path in (path for pattern in patterns for path in folder.glob(pattern)):
        name = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if path.is_file() and not is_hidden and not path.is_relative_to(folder / "_project"):
            yield name.as_posix(), path.read_bytes()
