"""teams/NAME/: what a team hands in. It may have written every byte itself."""

from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, JsonValue, TypeAdapter, ValidationError, model_validator

from nearproof.errors import InputError
from nearproof.runs.request import DEFAULT
from nearproof.runs.snapshot import walk
from nearproof.spec.document import Model, listed, short_for
from nearproof.spec.git import GitSource, is_git
from nearproof.spec.submission import builtin_baselines
from nearproof.spec.task import Name
from nearproof.tools.challenge.file import Challenge
from nearproof.tools.challenge.folder import PRIVATE, TEAMS, Label, Line, Versioned, read

TEAM_FILE = "team.yaml"
MAX_ENTRIES = 100
MAX_FILES = 1000
MAX_BYTES = 16 << 20


class Order(Model):
    """What to run. Two entries are the same if this is."""

    source: Line
    glue: Line | None = None
    """In a team's file it is a path, and in the ledger the hash of what was there."""
    algorithm: Line | None = None
    requirements: Annotated[list[Line], listed] = Field(default_factory=list)
    settings: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _can_be_published(self) -> Self:
        if not is_git(self.source):
            if self.source not in (names := [DEFAULT, *builtin_baselines()]):
                raise ValueError(f"a source is git+URL@COMMIT, or one of {', '.join(names)}")
            if self.glue:
                raise ValueError("only an entry from git takes glue")
        elif (source := GitSource.parse(self.source)).url != source.public_url:
            raise ValueError(f"leave the login out of {source}, since this file is published")
        return self


class _Entry(Order):
    tasks: Annotated[list[Label], Field(min_length=1), listed] | None = None


class _File(Versioned):
    authors: Annotated[list[Line], listed] = Field(default_factory=list)
    entries: Annotated[
        list[Annotated[_Entry, short_for("source")]],
        Field(max_length=MAX_ENTRIES),
        listed,
    ] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, keys: dict[str, object]) -> dict[str, object]:
        """A form that is not filled in yet."""
        return {k: v for k, v in keys.items() if v is not None or k not in cls.model_fields}


@dataclass(frozen=True)
class Team:
    folder: Path
    authors: list[str]
    orders: dict[str, list[Order]]
    """By task, as they are listed."""

    def last_changed(self) -> datetime:
        """By this machine's clock. Unlike a file's or a commit's date, nobody can set a ctime."""
        latest_s = max(path.lstat().st_ctime for path in (self.folder, *walk(self.folder)))
        return datetime.fromtimestamp(latest_s, UTC)


def team_folders(challenge: Challenge) -> list[Path]:
    """With any YAML file that should have been in one, so that it is not passed over in silence."""
    paths = sorted((challenge.home / TEAMS).glob("[!.]*"))
    return [path for path in paths if path.is_dir() or path.suffix in (".yaml", ".yml")]


def load_team(challenge: Challenge, folder: Path) -> Team:
    if not folder.is_dir():
        raise InputError(f"{folder} should be {TEAMS}/NAME/{TEAM_FILE}")
    try:
        TypeAdapter(Name).validate_python(folder.name)
    except ValidationError:
        raise InputError(
            f"{folder}: a team's name is up to 64 lower-case letters and digits, "
            "joined by -, _ or ."
        ) from None
    _require_plain_files(folder)
    file = read(_File, path := folder / TEAM_FILE)
    orders: dict[str, list[Order]] = {name: [] for name in challenge.task_names}
    for entry in file.entries:
        if is_git(entry.source) and _is_within(GitSource.parse(entry.source), challenge.home):
            raise InputError(f"{path}: a repository in the challenge's own folder is no entry")
        if entry.glue:
            glue = (folder / entry.glue).resolve()
            if folder.resolve() not in glue.parents or not glue.exists():
                raise InputError(f"{path}: the glue {entry.glue} is not in the team's folder")
        for task in dict.fromkeys(entry.tasks or orders):
            if task not in orders:
                raise InputError(f"{path}: there is no task {task}, only {', '.join(orders)}")
            orders[task].append(Order(**entry.model_dump(exclude={"tasks"})))
    return Team(folder, file.authors, orders)


def _is_within(source: GitSource, home: Path) -> bool:
    url = urlsplit(source.url)
    path, tops = Path(unquote(url.path)), (home, (home / PRIVATE).resolve())
    return url.scheme == "file" and any(map(path.resolve().is_relative_to, tops))


def _require_plain_files(folder: Path) -> None:
    """A symlink could lead to the private queries, and glue is published."""
    size = 0
    for count, path in enumerate(chain([folder], walk(folder))):
        if path.is_symlink() or not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is not a plain file or folder: put the file itself there")
        size += path.stat().st_size
        if count > MAX_FILES or size > MAX_BYTES:
            raise InputError(f"{folder} holds over {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB")
