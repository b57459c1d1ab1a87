"""A submission in a git repository, spelled as for pip: git+URL@COMMIT#subdirectory=PATH."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import quote, unquote

from nearproof.errors import InputError
from nearproof.paths import expand_home

_SCHEMES = ("https", "http", "ssh", "git", "file")
_ADDRESS = re.compile(
    rf"git\+(?P<scheme>{'|'.join(_SCHEMES)})://(?P<host>[^/#]*)(?P<path>/[^#]*?)"
    r"(?:@(?P<ref>[^@#]*))?(?:#subdirectory=(?P<subdirectory>[^&]*))?"
)
_HOST = re.compile(r"(?:(?!-)\S+@)?(?:\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?")
_REF = re.compile(r"(?!.*\.\.)\w[^\s~^:?*\[\\]*")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_MAX_LENGTH, _MAX_NAME_BYTES = 2000, 255
MAX_DEPTH = 100


def is_git(word: object) -> bool:
    """Whether it is meant as a repository, however badly spelled. `git+x.py` is a file."""
    return isinstance(word, str) and bool(re.match(r"\s*git\+[^/:]*:", word))


@dataclass(frozen=True)
class GitSource:
    url: str = field(repr=False)
    """It may hold a login. Only `public_url` is ever shown or stored."""
    ref: str = "HEAD"
    """A commit, branch or tag, as it was given."""
    subdirectory: str = ""
    """The submission's folder or file."""
    glue: tuple[Path, ...] = ()
    """Files and patches to lay over the checkout, or folders of them."""
    commit: str | None = None
    """What `ref` was found to be."""

    def __post_init__(self) -> None:
        scheme, _, rest = self.url.partition("://")
        host = rest.partition("/")[0]
        has_host = host in ("", "localhost") if scheme == "file" else _HOST.fullmatch(host)
        if scheme not in _SCHEMES or not has_host or "?" in rest:
            raise InputError(_expected("has no valid URL"))
        if not f"{self.url}{self.ref}{self.subdirectory}".isprintable():
            raise InputError(_expected("holds a control character"))
        if not _REF.fullmatch(self.ref) or not _COMMIT.fullmatch(self.commit or "0" * 40):
            raise InputError(f"{self.public_url}: {self.ref!r} is not a commit, branch or tag")
        if self.subdirectory.startswith("/") or ".." in self.subdirectory.split("/"):
            raise InputError(f"the subdirectory {self.subdirectory!r} is outside the repository")
        names = self.subdirectory.encode().split(b"/")
        if len(names) > MAX_DEPTH or max(map(len, names)) > _MAX_NAME_BYTES:
            raise InputError(
                f"the subdirectory is over {MAX_DEPTH} folders deep, or has a name of over "
                f"{_MAX_NAME_BYTES} bytes"
            )

    @classmethod
    def parse(
        cls, word: str, glue: Iterable[str | PathLike[str]] = (), home: Path = Path()
    ) -> Self:
        """Relative paths of `glue` count from `home`."""
        found = _ADDRESS.fullmatch(word.strip()) if len(word) <= _MAX_LENGTH else None
        if not found:  # it is not quoted, since a login in it cannot be told from the rest
            raise InputError(_expected("is not well formed"))
        ref = "HEAD" if found["ref"] is None else unquote(found["ref"])
        inside = str(PurePosixPath(unquote(found["subdirectory"] or "")))
        return cls(
            url=f"{found['scheme']}://{found['host']}{found['path']}",
            ref=ref,
            subdirectory="" if inside == "." else inside,
            glue=tuple((home / expand_home(str(path))).absolute() for path in glue),
            commit=ref.lower() if _COMMIT.fullmatch(ref.lower()) else None,
        )

    @property
    def is_pinned(self) -> bool:
        return self.commit is not None

    @property
    def public_url(self) -> str:
        return without_login(self.url)

    @property
    def repository(self) -> str:
        """Its name, as fit for a folder."""
        name = unquote(self.url).rstrip("/").removesuffix(".git").rstrip("/").rpartition("/")[2]
        return re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", name)[:100] or "_"

    def __str__(self) -> str:
        return address(self.public_url, self.commit or self.ref, self.subdirectory)


def submission_of(
    word: str | PathLike[str] | GitSource | None, glue: Iterable[str | PathLike[str]] = ()
) -> Path | GitSource | None:
    """What a user's word for a submission stands for."""
    source = GitSource.parse(str(word)) if is_git(word) else word
    paths = tuple(expand_home(str(path)).absolute() for path in glue)
    if isinstance(source, GitSource):
        return replace(source, glue=source.glue + paths)
    if paths:
        raise InputError("glue goes with a submission of the form git+URL@COMMIT")
    if isinstance(source, str) and re.match(r"(https?|ssh)://|git@.*:", source):
        raise InputError(_expected("does not start with git+"))
    return Path(source) if isinstance(source, str | PathLike) else source


def address(url: str, ref: str, subdirectory: str) -> str:
    return f"git+{url}@{quote(ref)}" + f"#subdirectory={quote(subdirectory)}" * bool(subdirectory)


def without_login(url: str) -> str:
    """The user `git` of ssh stays: it is everyone's, and the URL does not work without it."""
    return re.sub(r"^(?!ssh://git@[^/@]*/)(\w+://)[^/]*@", r"\1", url)


def _expected(fault: str) -> str:
    return (
        f"the repository's address {fault}: expected git+https://HOST/PATH@COMMIT, or the same "
        "with ssh, http, git or file, and then #subdirectory=PATH if the submission lies further in"
    )
