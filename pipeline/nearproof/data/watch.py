"""Notices that a file was replaced, overwritten or cut while it was in use."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nearproof.errors import MachineError


class FileChanged(MachineError):
    """Whatever was read from the file proves nothing, about the data or about an entry."""

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(
            f"{path} was changed, replaced or removed while it was being read. "
            "Run the command again when nothing is writing to it."
        )


@dataclass(frozen=True)
class Watch:
    """A file as it once was. As a context, it checks the file on the way out.

    It does so after an error too, which the change may explain. It may be entered many times.
    """

    path: Path
    state: tuple[int, ...] | None

    @classmethod
    def start(cls, path: Path) -> Self:
        return cls(path, file_state(path))

    def check(self) -> None:
        if file_state(self.path) != self.state:
            raise FileChanged.at(self.path)

    def __enter__(self) -> None:
        return None

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None or isinstance(error, Exception):  # Ctrl-C stays what it is.
            self.check()


def file_state(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    # A copy can put the modification time back, but not the time of the last change.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
