"""A submission in a git repository, as files in the cache: its commit, with its glue laid over."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from nearproof.data.cache import cache_name, cache_path, writing
from nearproof.errors import InputError, MachineError
from nearproof.locks import exclusive
from nearproof.progress import Progress, silent
from nearproof.runs.git import Git
from nearproof.runs.record import GitRecord, GlueRecord
from nearproof.runs.snapshot import is_aside, walk
from nearproof.sandbox.files import run_tool, work_folder
from nearproof.spec.git import GitSource
from nearproof.spec.units import format_size

MAX_GLUE_BYTES, MAX_GLUE_FILES = 1 << 20, 100
_PATCHES = (".patch", ".diff")
_Glue = list[tuple[str, Path, bytes]]
"""The name that each file gets, where it lies, and its content."""


def pin(source: GitSource, progress: Progress = silent) -> GitSource:
    """With its full commit, which is in the cache from now on."""
    if source.commit and _tree(source, source.commit).is_dir():
        return source

    def fetch(scratch: Path) -> str:
        if source.commit and _tree(source, source.commit).is_dir():
            return source.commit
        progress(f"Fetching {source.repository}", 0, None)
        git, draft = Git(scratch), scratch / "tree"
        bare, commit = git.fetch(source.url, source.commit or source.ref)
        if not _tree(source, commit).is_dir():
            draft.mkdir()
            git.check_out(bare, commit, source.url, draft)
            _keep(draft, _tree(source, commit))
        return commit

    try:
        return replace(source, commit=_in_scratch(source, fetch, progress))
    except InputError as error:
        raise InputError(f"{replace(source, subdirectory='')} cannot be fetched: {error}") from None


def checkout(source: GitSource, progress: Progress = silent) -> Path:
    """The submission's file or folder. It is shared between runs, so nothing may write there."""
    source, glue = pin(source, progress), _read_glue(source.glue)
    tree = plain = _tree(source, source.commit)
    if glue:
        contents = [(name, os.access(path, os.X_OK), content) for name, path, content in glue]
        tree = _tree(source, source.commit, source.subdirectory, contents)

        def lay_over(scratch: Path) -> str:
            if not tree.is_dir():
                if complaint := run_tool("cp", "-a", plain, scratch / "tree"):
                    raise MachineError(f"Cannot copy {plain}: {complaint}")
                _apply(glue, scratch / "tree", source.subdirectory, scratch)
                _keep(scratch / "tree", tree)
            return ""

        _in_scratch(source, lay_over, progress)
    if not os.path.exists(path := tree / source.subdirectory):  # noqa: PTH110
        raise InputError(f"{source}: that commit has no {source.subdirectory!r}")
    return path


def describe(source: GitSource) -> GitRecord:
    glue = [
        GlueRecord(name=name, sha256=hashlib.sha256(content).hexdigest(), text=_text(content))
        for name, _, content in _read_glue(source.glue)
    ]
    return GitRecord(
        url=source.public_url,
        ref=source.ref,
        commit=source.commit,
        subdirectory=source.subdirectory,
        glue=tuple(glue),
    )


def within_repository(message: str) -> str:
    """With each path of a checkout cut down to what its team knows."""
    return re.sub(rf"{re.escape(str(cache_path('git', '')))}/[0-9a-f]+/", "", message)


def _tree(source: GitSource, *more: object) -> Path:
    """The URL is in the name, or one team could enter another's commit that it cannot read."""
    return cache_path("git", cache_name(source.public_url, *more)) / source.repository


def _in_scratch(source: GitSource, work: Callable[[Path], str], progress: Progress) -> str:
    name = cache_name(source.public_url)
    scratch = cache_path("git", f".{name}")
    with (
        writing(scratch),
        exclusive(cache_path("locks", name), "Waiting for another fetch", progress),
        work_folder(scratch),
    ):
        return work(scratch.resolve())


def _keep(draft: Path, tree: Path) -> None:
    _cut_links(draft)
    tree.parent.mkdir(exist_ok=True)
    draft.rename(tree)


def _cut_links(tree: Path) -> None:
    """A link that leads out of the repository would show the judge's files to whatever reads it."""

    def leads_out(link: Path) -> bool:
        try:
            link.resolve(strict=True)
        except FileNotFoundError:
            pass  # a build may make it
        except (OSError, RuntimeError):  # a loop, or too long a way to tell where it ends
            return True
        return not Path(os.path.realpath(link)).is_relative_to(tree)

    for link in [path for path in walk(tree) if path.is_symlink() and leads_out(path)]:
        link.unlink()


def _read_glue(paths: Iterable[Path]) -> _Glue:
    glue: _Glue = []
    left_bytes = MAX_GLUE_BYTES
    for given in paths:
        for name, path in _glue_files(given):
            try:
                with path.open("rb") as file:
                    content = file.read(left_bytes + 1)
            except OSError as error:
                raise InputError(f"the glue {path} cannot be read: {error.strerror}") from None
            glue.append((name, path, content))
            if (left_bytes := left_bytes - len(content)) < 0 or len(glue) > MAX_GLUE_FILES:
                raise InputError(
                    f"the glue {given} is over {format_size(MAX_GLUE_BYTES)} or {MAX_GLUE_FILES} "
                    "files: it is for a few small ones, which the run's record keeps"
                )
    return glue


def _glue_files(given: Path) -> Iterator[tuple[str, Path]]:
    if not given.is_dir():
        yield given.name, given
    for path in sorted(walk(given, skip=is_aside)):
        if path.is_file() and (path.name == ".dockerignore" or not is_aside(path)):
            yield str(path.relative_to(given)), path


def _apply(glue: _Glue, tree: Path, subdirectory: str, scratch: Path) -> None:
    git, is_file = Git(scratch), os.path.isfile(tree / subdirectory)  # noqa: PTH113
    folder = (tree / subdirectory).parent if is_file else tree / subdirectory
    for name, path, content in glue:
        if name.endswith(_PATCHES) and "/" not in name:
            try:
                git.apply(content, tree)
            except InputError as error:
                raise InputError(f"the patch {name} does not apply: {error}") from None
            _cut_links(tree)
            continue
        if is_file and subdirectory.endswith(".py") and folder / name != tree / subdirectory:
            raise InputError(
                f"the glue {name} would be no part of a submission that is one .py file: "
                "name its folder as the subdirectory"
            )
        target = folder / name
        try:
            if os.path.realpath(target.parent) != str(target.parent):
                raise NotADirectoryError
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.is_symlink():
                target.unlink()
            target.write_bytes(content)
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            raise InputError(
                f"the glue {name} has a link, file or folder of the repository in its way"
            ) from None
        target.chmod(target.stat().st_mode | 0o111 * os.access(path, os.X_OK))


def _text(content: bytes) -> str | None:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None
