"""Downloads that resume where they were cut, and never leave a bad file under the final name."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import BinaryIO
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from nearproof import __version__
from nearproof.data.cache import is_whole, put_in_place, require_space, writing
from nearproof.errors import MachineError
from nearproof.locks import wait_for_lock
from nearproof.progress import Progress, silent

_CHUNK_BYTES = 1 << 20
_TIMEOUT_S = 60
_FRUITLESS_ATTEMPTS = 3


def download(
    url: str,
    target: Path,
    *,
    checksum: str | None = None,
    progress: Progress = silent,
    token: str | None = None,
    first_bytes: int | None = None,
    amend: Callable[[Path], None] = lambda _: None,
) -> Path:
    """Fetches `url` unless `target` is there. `checksum` is "md5:HEX" or "sha256:HEX".

    The bearer `token` does not follow a redirect. `first_bytes` asks for only so many, and
    `amend` may change the complete file before it gets its name.
    """
    if is_whole(target):
        return target
    partial = _partial(target)
    with writing(target), partial.open("a+b") as file:
        wait_for_lock(file, f"Waiting for another run's download of {target.name}", progress)
        if is_whole(target):  # Another process fetched it while this one waited for the lock.
            partial.unlink(missing_ok=True)
            return target
        _fetch(url, target, file, lambda: _append(url, token, file, target, first_bytes, progress))
        if first_bytes and (length := _length(file)) != first_bytes:
            file.truncate(0)
            raise MachineError(f"{url} gave {length:,} bytes, expected {first_bytes:,}.")
        if checksum and (found := _checksum(file, checksum, target, progress)) != checksum.lower():
            # Emptied and not removed: a process that waits for the lock has it open.
            file.truncate(0)
            raise MachineError(
                f"{url} arrived corrupt, with {found} in place of {checksum}. "
                "It was discarded: run the command again."
            )
        amend(partial)
        os.fsync(file.fileno())
        put_in_place(partial, target)
    return target


def bytes_to_fetch(target: Path, size_bytes: int) -> int:
    """How much more of the disk a download of that size will take."""
    if is_whole(target):
        return 0
    with suppress(FileNotFoundError):
        return max(0, size_bytes - _partial(target).stat().st_size)
    return size_bytes


def _partial(target: Path) -> Path:
    return target.with_name(target.name + ".part")


def _fetch(url: str, target: Path, file: BinaryIO, attempt: Callable[[], None]) -> None:
    """Tries again for as long as attempts get further than any before."""
    furthest, fruitless = _length(file), 0
    while True:
        try:
            return attempt()
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError) and error.code < HTTPStatus.INTERNAL_SERVER_ERROR:
                raise MachineError(
                    f"{url} answered {error.code} {error.reason}. "
                    f"If you can get the file another way, save it as {target}."
                ) from error
            fruitless = 0 if _length(file) > furthest else fruitless + 1
            furthest = max(furthest, _length(file))
            if fruitless == _FRUITLESS_ATTEMPTS:
                raise MachineError(
                    f"The download of {url} stopped after {_length(file):,} bytes "
                    f"({getattr(error, 'reason', error)}). Run the command again to resume it, "
                    f"or get the file another way and save it as {target}."
                ) from error


def _append(
    url: str, token: str | None, file: BinaryIO, target: Path, end: int | None, progress: Progress
) -> None:
    """The rest of the file, or of its bytes before `end`."""
    done = _length(file)
    if end and done >= end:
        return None
    request = Request(url, headers={"User-Agent": f"nearproof/{__version__}"})
    if done or end:
        request.add_header("Range", f"bytes={done}-{end - 1 if end else ''}")
    if token:
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        response = urlopen(request, timeout=_TIMEOUT_S)
    except HTTPError as error:
        if done and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            if error.headers.get("Content-Range") == f"bytes */{done}":
                return None
            file.truncate(0)
            return _append(url, token, file, target, end, progress)
        raise
    with response:
        if response.status != HTTPStatus.PARTIAL_CONTENT:  # FTP, or a server that ignores ranges.
            done = file.truncate(0)
        announced = response.headers.get("Content-Length", "")
        total = done + int(announced) if announced.isdigit() else None
        total = min(total or end, end) if end else total
        if total:
            require_space(target, total - done, f"Downloading {target.name}")
        while chunk := response.read1(min(_CHUNK_BYTES, end - done) if end else _CHUNK_BYTES):
            with writing(target):
                done += file.write(chunk)
                file.flush()
            progress(f"Downloading {target.name}", done, total)
    if total is not None and done < total:
        raise ConnectionError(f"the connection closed before all {total:,} had come")
    return None


def _length(file: BinaryIO) -> int:
    return file.seek(0, os.SEEK_END)


def _checksum(file: BinaryIO, like: str, target: Path, progress: Progress) -> str:
    digest = hashlib.new(like.partition(":")[0], usedforsecurity=False)
    total = _length(file)
    file.seek(0)
    while chunk := file.read(8 * _CHUNK_BYTES):
        digest.update(chunk)
        progress(f"Checking {target.name}", file.tell(), total)
    return f"{digest.name}:{digest.hexdigest()}"
