"""The submissions that a pattern stands for, and the names of their folders."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from nearproof.data.cache import cache_name
from nearproof.errors import InputError
from nearproof.runs.request import Request
from nearproof.runs.snapshot import is_aside
from nearproof.spec.git import GitSource

MAX_JOBS = 10_000
_SUFFIXES = (".py", ".yaml", ".yml")


def is_pattern(word: Path, home: Path = Path()) -> bool:
    return glob.escape(str(word)) != str(word) and not (home / word).exists()


def matches(pattern: Path, home: Path = Path()) -> list[Path]:
    found = glob.glob(str(pattern), root_dir=home, recursive=True)  # noqa: PTH207
    if not (paths := submissions_among(home / name for name in sorted(found))):
        raise InputError(f"{pattern} matches no .py file and no folder")
    return paths


def submissions_among(paths: Iterable[Path]) -> list[Path]:
    """Without what only lies beside them, such as a README."""
    visible = (path for path in paths if not (path.name.startswith(".") or is_aside(path)))
    return [path for path in visible if path.is_dir() or path.suffix in _SUFFIXES]


def short_names(paths: Sequence[Path]) -> list[str]:
    """What tells them apart: alice/solution.py and bob/solution.py are alice and bob."""
    names = [path.name.removesuffix(".py") for path in paths]
    counts, top = Counter(names), os.path.commonpath([p.absolute().parent for p in paths])
    for n, (name, path) in enumerate(zip(names, paths, strict=True)):
        if counts[name] > 1:
            folders = path.absolute().parent.relative_to(top).parts
            names[n] = "-".join([*folders, *[name] * (len(counts) > 1)]) or name
    return names


def repository_name(source: GitSource) -> str:
    """It does not depend on the other entries, so a repeat finds the same folder and its commit."""
    inside = Path(source.subdirectory).name.removesuffix(".py")[:40]
    digest = cache_name(source.public_url, source.ref, source.subdirectory)[:6]
    return "-".join(filter(None, [source.repository[:40], inside, digest]))


def claim(text: str, taken: Counter[str]) -> str:
    """A folder name that needs no quoting, and that has not been given out before."""
    name = re.sub(r"^\.|[^A-Za-z0-9_.-]", "_", text)[:100] or "_"
    taken[name] += 1
    return name if taken[name] == 1 else f"{name}+{taken[name]}"


def jobs_for(request: Request, given: Sequence[Path | GitSource], out: Path) -> list[Request]:
    """For --submission with a pattern, or with all that a shell has made of one."""
    paths, sources = list[Path](), list[GitSource]()
    for word in given:
        if isinstance(word, GitSource):
            sources.append(word)
        elif is_pattern(word):
            paths += matches(word)
        else:  # what does not exist is a baseline, or a mistake that its job will report
            paths += submissions_among([word]) if word.exists() else [word]
    if not 0 < (count := len(paths) + len(sources)) <= MAX_JOBS:
        raise InputError(f"--submission names {count:,} submissions, expected 1 to {MAX_JOBS:,}")
    named: list[tuple[Path | GitSource, str]] = [(s, repository_name(s)) for s in sources]
    named += zip(paths, short_names(paths) if paths else [], strict=True)
    taken = Counter[str]()
    return [
        replace(request, submission=each, out=out.absolute() / claim(name, taken), resume=True)
        for each, name in named
    ]
