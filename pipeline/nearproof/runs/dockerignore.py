"""Which files `docker build` would leave out of a folder.

The Docker SDK has a matcher too, but it ignores case, so `build` would drop a file `BUILD`.
"""

import os
import posixpath
import re
from collections.abc import Callable, Collection
from pathlib import Path

from nearproof.errors import InputError
from nearproof.runs.snapshot import link_within
from nearproof.spec.units import format_size

DOCKERIGNORE = ".dockerignore"
_MAX_BYTES = 64 << 10
_TOKEN = re.compile(r"\*\*/?|\[(?:\\.|[^]\\])+]|\\.|.")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def dockerignored(folder: Path, kept: Collection[str]) -> Callable[[Path], bool]:
    """A test for paths relative to `folder`. It spares `kept`, and holds for the list itself."""
    file = folder / DOCKERIGNORE
    if file.is_symlink():
        link_within(file, folder)
    if file.is_file() and file.stat().st_size > _MAX_BYTES:
        raise InputError(f"{file} is larger than {format_size(_MAX_BYTES)}")
    try:
        text = file.read_text("utf-8-sig", "surrogateescape") if file.is_file() else ""
    except PermissionError:
        raise InputError(f"{file} cannot be read: check its permissions") from None
    lines = [line.strip() for line in text.splitlines() if not line.startswith("#")]
    rules = [(_compile(line, file), line[0] != "!") for line in lines if line]
    ends = (os.path.relpath(os.path.realpath(folder / name), folder.resolve()) for name in kept)
    spared = set(map(Path, (*kept, *ends)))

    def is_ignored(path: Path) -> bool:
        verdicts = (ignores for pattern, ignores in reversed(rules) if pattern.fullmatch(str(path)))
        return path == Path(DOCKERIGNORE) or (path not in spared and next(verdicts, False))

    return is_ignored


def _compile(line: str, file: Path) -> re.Pattern[str]:
    """It matches what the line names, and all that lies below."""
    pattern = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")
    # Docker reads `**` as whole folders, except at either end.
    pattern = re.sub(r"(?<=.)\*\*(?=[^/])", "**/", pattern)
    try:
        return re.compile("".join(map(_translate, _TOKEN.findall(pattern))) + "(?:/.*)?", re.DOTALL)
    except re.error:
        raise InputError(f"{file} has the line {line!r}, which is not a pattern") from None


def _translate(token: str) -> str:
    if token.startswith("["):
        return token
    return _WILDCARDS.get(token) or re.escape(token[-1])
