"""Copies a submission into the run's folder. What is hashed, run and kept is that one copy."""

import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from nearproof.errors import InputError
from nearproof.runs.record import RUN_FILE
from nearproof.spec.units import format_size

MAX_FILES = 10_000
MAX_VENDORED_FILES = 200_000
"""For a submission that may carry its dependencies."""
MAX_BYTES = 1 << 30
_BUILD_SETTINGS, _CARGO_SETTINGS = (".cargo", ".python-version"), ("config", "config.toml")
"""Hidden, but a build without them gives another program. The rest of .cargo may hold logins."""


def snapshot(
    source: Path,
    target: Path,
    secrets: Collection[Path],
    max_bytes: int = MAX_BYTES,
    max_files: int = MAX_FILES,
    *,
    added: Mapping[str, str] | None = None,
    is_ignored: Callable[[Path], bool] | None = None,
) -> str:
    """Returns the copy's SHA-256. `secrets` are files and folders that no stage may see.

    `added` holds the text of files that the copy gets as if they lay at the top of the source.
    `is_ignored` chooses more files to leave out, by their paths within the source.
    """
    added = added or {}
    root = source if source.is_dir() else source.parent
    hidden = {path.resolve() for path in secrets}
    files, size = [], 0
    for path in _files(source, hidden) if source.is_dir() else [source]:
        if source.is_dir() and is_ignored and is_ignored(path.relative_to(root)):
            continue
        files.append(path)
        size += (path.lstat() if source.is_dir() else path.stat()).st_size
        if len(files) > max_files or size > max_bytes:
            raise InputError(
                f"{source} holds over {max_files:,} files or {format_size(max_bytes)}: "
                "give the submission a folder of its own"
            )
    digest = hashlib.sha256()
    for path in sorted({*files, *(root / name for name in added)}):
        relative = path.relative_to(root)
        (target / relative).parent.mkdir(parents=True, exist_ok=True)
        text = added.get(str(relative))
        if text is None and source.is_dir() and path.is_symlink():
            link = link_within(path, root)
            (target / relative).symlink_to(link)
            digest.update(bytes(relative) + b"\0\0link\0" + os.fsencode(link) + b"\0")
            continue
        try:
            if text is None:
                shutil.copy(path, target / relative)
            else:
                (target / relative).write_text(text, encoding="utf-8")
        except PermissionError:
            raise InputError(f"{path} cannot be read: check its permissions") from None
        with (target / relative).open("rb") as file:
            digest.update(bytes(relative) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def link_within(path: Path, root: Path) -> str:
    """The shortest way from a symlink to where it ends, which holds in any copy of the folder."""
    end = Path(os.path.realpath(path))
    if not end.is_relative_to(root.resolve()):
        raise InputError(
            f"{path} is a symlink that leads out of the submission, to {end}: "
            "put the file itself there"
        )
    return os.path.relpath(end, path.parent.resolve())


def is_aside(path: Path) -> bool:
    """Whether something only lies in a submission's folder, and is no part of it."""
    if _is_hidden(path) or path.name == "__pycache__":
        return True
    # An earlier run holds answers, and a virtual environment is of no use in the image.
    marks = (path / RUN_FILE, path / "pyvenv.cfg")
    return not path.is_symlink() and any(map(os.path.lexists, marks))


def hidden_paths(folder: Path) -> Iterator[str]:
    """What the copy lacks only for the dot in its name. Nobody misses Git's files, or ours."""
    for path in walk(folder, skip=is_aside):
        hidden = _is_hidden(path) and not path.name.startswith((".git", ".nearproof-"))
        if hidden and not os.path.lexists(path / "pyvenv.cfg"):
            yield str(path.relative_to(folder))


def walk(folder: Path, skip: Callable[[Path], bool] | None = None) -> Iterator[Path]:
    """`skip` chooses the folders not to look into."""
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in (*folders, *files))
        folders[:] = [name for name in folders if not (skip and skip(Path(parent, name)))]


def _is_hidden(path: Path) -> bool:
    if path.parent.name == ".cargo":
        return path.name not in _CARGO_SETTINGS
    return path.name.startswith(".") and path.name not in _BUILD_SETTINGS


def _files(folder: Path, hidden: Collection[Path]) -> Iterator[Path]:
    def wanted(path: Path) -> bool:
        return not is_aside(path) and Path(os.path.realpath(path)) not in hidden

    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if wanted(Path(parent, name))]
        paths = (Path(parent, name) for name in (*names, *folders))
        yield from (p for p in paths if (p.is_symlink() or p.is_file()) and wanted(p))
