"""Fetches a stranger's commit and its submodules, within limits, and runs none of its code."""

import codecs
import os
import posixpath
import re
import resource
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp

from nearproof.errors import InputError, MachineError
from nearproof.paths import cache_folder
from nearproof.runs.snapshot import MAX_VENDORED_FILES
from nearproof.sandbox.files import folder_bytes
from nearproof.sandbox.logins import SHARE_VARIABLE, are_shared, without_logins_in
from nearproof.spec.git import MAX_DEPTH, GitSource, without_login
from nearproof.spec.units import format_duration, format_size

MAX_BYTES = 2 << 30
"""Of all that is downloaded, and again of all that is checked out."""
MAX_FILES = MAX_VENDORED_FILES
MAX_PATH_BYTES = 2000
MAX_SUBMODULES = 100
TIMEOUT_S = 600
_MAX_OUTPUT_BYTES = 64 << 20
_FULL_BELOW_BYTES = 1 << 20
_POLL_S = 0.1
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.askPass=",
    "fetch.unpackLimit=1",  # a pack stays packed, so what it takes on disk is what was sent
    "maintenance.auto=false",
    "gc.auto=0",
)
_NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "GCM_INTERACTIVE": "never"}
_FOR_LOGINS = re.compile(r"GIT_(SSH|SSL|CONFIG_|PROXY|HTTP)")
"""Git's other variables are dropped. In a hook, for one, they name the caller's repository."""
_FOR_ANYONE = re.compile(r"PATH|TMPDIR|(?i:\w+_proxy)|(GIT_SSL_CA|SSL_CERT_|CURL_CA_)\w+")
_BYTES_AS_THEY_ARE = "* -text -eol -filter -ident -working-tree-encoding\n"
"""In info/attributes, this overrules the repository's own .gitattributes."""
_LINK, _SUBMODULE = "120000", "160000"


class GitFailed(InputError):
    """Git gave up of itself, before any limit."""


class Git:
    """Runs git in a scratch folder. The limits hold for all of its calls together."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = Path(mkdtemp(dir=scratch))
        self._deadline = time.monotonic() + TIMEOUT_S
        self._bytes = self._files = self._submodules = 0

    def fetch(self, url: str, ref: str, with_logins: bool = True) -> tuple[Path, str]:
        """A new bare repository, and the full name of the commit that it now holds."""
        bare = self._new_repository()
        env = _user_environment() if with_logins else {"GIT_ALLOW_PROTOCOL": "https:http:git"}
        fetch = "fetch", "--quiet", "--no-tags", "--no-recurse-submodules"
        try:
            self.run(bare, *fetch, "--depth=1", "--", url, ref, env=env)
            name = "FETCH_HEAD"
        except GitFailed as failure:
            # No server takes a short hash, and a plain web server gives only whole histories.
            if not re.fullmatch(r"[0-9a-fA-F]{7,40}", ref) and "shallow" not in str(failure):
                raise
            wanted = "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"
            self.run(bare, *fetch, "--", url, *["HEAD"] * (ref == "HEAD") or wanted, env=env)
            name = "FETCH_HEAD" if ref == "HEAD" else ref
        try:
            commit = self.run(bare, "rev-parse", "--verify", f"{name}^{{commit}}").strip()
        except GitFailed:
            commit = ""
        if not commit or (re.fullmatch(r"[0-9a-f]{40}", ref) and commit != ref):
            raise InputError(f"it has no commit {ref}")
        return bare, commit

    def check_out(self, bare: Path, commit: str, url: str, tree: Path) -> None:
        """Into the empty folder `tree`. A few small objects can stand for billions of files, so
        they are counted first."""
        submodules, has_list = {}, False
        above = b"".join(
            os.fsencode(f"{n}/") for n in tree.relative_to(self._scratch.parent).parts[1:]
        )
        for line in self.run(bare, "ls-tree", "-r", "-t", "-l", "-z", commit).split("\0")[:-1]:
            about, _, path = line.partition("\t")
            mode, _, name, size = about.split()
            self._files += 1
            self._bytes += int(size) if size.isdigit() else 0
            if self._files > MAX_FILES or self._bytes > MAX_BYTES:
                raise _too_large()
            _require_short(above + os.fsencode(path))
            if mode == _SUBMODULE:
                submodules[path] = name
            has_list |= path == ".gitmodules" and mode != _LINK
        self.run(bare, "read-tree", commit)
        self.run(bare, f"--work-tree={tree}", "checkout-index", "--all")
        for path, given in self._listed(bare, commit) if submodules and has_list else ():
            if name := submodules.pop(path, ""):
                try:
                    self._submodule(url, given, name, tree / path)
                except InputError as error:
                    raise InputError(f"its submodule {path!r}: {error}") from None

    def apply(self, patch: bytes, tree: Path) -> None:
        """Git refuses paths that leave `tree` or go through a link. A few lines can copy a large
        file, and git holds all the copies in memory before it writes one."""
        bare = self._new_repository()
        patch = patch.removeprefix(codecs.BOM_UTF8)
        plain = patch.replace(b"\r\n", b"\n")
        crlf = plain.replace(b"\n", b"\r\n")
        failures = []
        words = "-C", str(tree), "--work-tree=.", "apply", str(bare / "patch")
        # An editor may have changed the ends of the patch's lines, either way.
        for version in (plain if patch == crlf else patch, crlf):
            (bare / "patch").write_bytes(version)
            try:
                for line in self.run(bare, *words, "--numstat", "-z").split("\0"):
                    _require_short(os.fsencode(line.split("\t", 2)[-1]))
                self.run(bare, *words, memory_bytes=MAX_BYTES)
            except GitFailed as failure:
                failures.append(failure)
                continue
            if folder_bytes(tree) > 2 * MAX_BYTES:  # with what the disk takes for small files
                raise _too_large()
            return
        raise failures[0]

    def _new_repository(self) -> Path:
        bare = Path(mkdtemp(dir=self._scratch))
        self.run(bare, "init", "--bare", "--template=")
        (bare / "info").mkdir()
        (bare / "info/attributes").write_text(_BYTES_AS_THEY_ARE)
        return bare

    def _listed(self, bare: Path, commit: str) -> Iterator[tuple[str, str]]:
        """The path and URL of each submodule that a recursive clone would fetch."""
        text = self.run(bare, "config", f"--blob={commit}:.gitmodules", "--no-includes", "-lz")
        keys = dict(line.partition("\n")[::2] for line in text.split("\0"))
        for key, path in keys.items():
            section, _, name = key.rpartition(".")
            if name == "path" and keys.get(f"{section}.update") != "none":
                yield posixpath.normpath(path), keys.get(f"{section}.url", "")

    def _submodule(self, parent: str, given: str, commit: str, tree: Path) -> None:
        self._submodules += 1
        if self._submodules > MAX_SUBMODULES:
            raise InputError(f"there are over {MAX_SUBMODULES} submodules")
        if os.path.realpath(tree) != str(tree) or not tree.is_dir():
            raise InputError("its place is not a folder of the repository")
        url = _submodule_url(parent, given)
        is_local = url.startswith("file:")
        if is_local and not parent.startswith("file:"):
            raise InputError("it is on this machine, and the repository is not")
        try:
            bare, _ = self.fetch(url, commit, with_logins=is_local or are_shared())
        except GitFailed as error:
            if is_local or are_shared():
                raise
            raise InputError(
                f"{error}. A submodule is fetched without your logins. If you trust the "
                f"repository with all that they open, set {SHARE_VARIABLE}=1"
            ) from None
        self.check_out(bare, commit, url, tree)

    def run(
        self, folder: Path, *words: str, env: Mapping[str, str] | None = None, memory_bytes: int = 0
    ) -> str:
        """Git takes `folder` for its repository. Without `env`, it sees no settings of the user."""
        plain = {name: value for name, value in os.environ.items() if _FOR_ANYONE.fullmatch(name)}
        if "HOME" not in (env or {}):
            plain |= {"HOME": str(self._scratch), "GIT_CONFIG_NOSYSTEM": "1"}
        plain |= {**(env or {}), **_NO_PROMPTS, "LC_ALL": "C"}
        plain |= {"GIT_DIR": str(folder), "GIT_ALLOC_LIMIT": "2g"}
        command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *words]
        with TemporaryFile(dir=self._scratch) as out, TemporaryFile(dir=self._scratch) as errors:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=errors,
                    cwd=self._scratch,
                    env=plain,
                    start_new_session=True,  # so ssh has no terminal to ask at
                )
            except FileNotFoundError:
                raise MachineError("a submission in a repository needs git: install it") from None
            if memory_bytes:
                with suppress(ProcessLookupError, PermissionError):  # it has ended, or has less
                    resource.prlimit(process.pid, resource.RLIMIT_DATA, (memory_bytes,) * 2)
            self._watch(process, out.fileno(), errors.fileno())
            if process.returncode:
                if shutil.disk_usage(self._scratch).free < _FULL_BELOW_BYTES:
                    raise MachineError(f"the disk of {cache_folder()} is full")
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - 4096))
                raise _failure(errors.read().decode(errors="replace"))
            out.seek(0)
            return os.fsdecode(out.read())

    def _watch(self, process: subprocess.Popen[bytes], *outputs: int) -> None:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_S)
                printed = sum(os.fstat(output).st_size for output in outputs)
                if printed > _MAX_OUTPUT_BYTES or folder_bytes(self._scratch) > MAX_BYTES:
                    raise _too_large()
                if process.returncode is not None:
                    return
                if time.monotonic() > self._deadline:
                    raise InputError(f"it took over {format_duration(TIMEOUT_S)}")
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _user_environment() -> dict[str, str]:
    """With the user's credential helpers, keys and proxies."""
    kept = (n for n in os.environ if not n.startswith("GIT_") or _FOR_LOGINS.match(n))
    fixed = {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file", "SSH_ASKPASS_REQUIRE": "never"}
    return {"HOME": str(Path.home()), **{name: os.environ[name] for name in kept}, **fixed}


def _submodule_url(parent: str, given: str) -> str:
    """A URL from .gitmodules, in full. It is checked as a user's would be."""
    if given.startswith(("./", "../")):
        scheme, _, rest = (parent if are_shared() else without_login(parent)).partition("://")
        host, _, path = rest.partition("/")
        url = f"{scheme}://{host}{posixpath.normpath(posixpath.join('/', path.lstrip('/'), given))}"
    elif short := re.fullmatch(r"([^/:]+):(?!//|:)/?(.+)", given):  # git@host:path
        url = f"ssh://{short[1]}/{short[2]}"
    else:
        url = f"file://{given}" if given.startswith("/") else given
    if not are_shared():  # ssh has no anonymous users, and public repositories have both forms
        url = re.sub(r"^ssh://(?:[^/]*@)?([^/:]*)(?::\d+)?/", r"https://\1/", url)
    return GitSource(url).url


def _require_short(path: bytes) -> None:
    if path.count(b"/") > MAX_DEPTH or len(path) > MAX_PATH_BYTES:
        raise InputError(
            f"it has a path over {MAX_DEPTH} folders deep or {MAX_PATH_BYTES:,} bytes long"
        )


def _too_large() -> InputError:
    return InputError(f"it holds over {format_size(MAX_BYTES)} or {MAX_FILES:,} files")


def _failure(said: str) -> GitFailed:
    lines = re.findall(r"^(?:fatal|error|ssh): *(.+)", said, re.MULTILINE) or said.splitlines()
    text = without_logins_in("; ".join(lines[:2]))[:400].strip().rstrip(".")
    return GitFailed(f"git says: {text}")
