"""The user of an entry's own image: becoming it, and giving the caller the files that it wrote.

The supervisor of such a stage starts as root, because only root can do either.
"""

import contextlib
import ctypes
import os
import signal
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_PR_SET_KEEPCAPS = 8
_PR_CAP_AMBIENT, _RAISE = 47, 2
_CAP_DAC_OVERRIDE = 1
_CAPABILITY_VERSION_3 = 0x20080522


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


def find_account(user: str, etc: Path = Path("/etc")) -> Account:
    """Reads a Dockerfile's `USER` as Docker does. Raises `LookupError` for an unknown name.

    The `pwd` module would load the image's name services, which suit another C library than ours.
    """
    name, _, group = user.partition(":")
    name = name or "0"
    passwd, groups = _rows(etc / "passwd", 6, numbers=(2, 3)), _rows(etc / "group", 4, numbers=(2,))
    row = next((row for row in passwd if row[2 if name.isdecimal() else 0] == name), None)
    if not row and not name.isdecimal():
        raise LookupError(f"The image's USER is {name!r}, who is not in its /etc/passwd.")
    uid, gid, home = (int(row[2]), int(row[3]), row[5] or "/") if row else (int(name), 0, "/")
    if not group:
        joined = (int(each[2]) for each in groups if row and row[0] in each[3].split(","))
        return Account(uid, gid, tuple(joined), home)
    number = next((each[2] for each in groups if each[0] == group), group)
    if not number.isdecimal():
        raise LookupError(f"The image's group is {group!r}, which is not in its /etc/group.")
    return Account(uid, int(number), (), home)


def _rows(path: Path, columns: int, numbers: tuple[int, ...]) -> list[list[str]]:
    lines = path.read_text(errors="replace").splitlines() if path.is_file() else []
    rows = (row for line in lines if len(row := line.strip().split(":")) >= columns)
    return [row for row in rows if all(row[column].isdecimal() for column in numbers)]


def take_on(user: str, folders: Iterable[str]) -> None:
    """Become the image's user, in its home, and own the folders that the stage may write."""
    try:
        account = find_account(user)
    except LookupError as error:
        print(error)
        os._exit(125)  # as `docker run` does
    os.environ.setdefault("HOME", account.home)
    if (account.uid, account.gid) == (0, 0):
        return
    for folder in folders:
        with contextlib.suppress(OSError):  # a shared folder may have no owners
            os.chown(folder, account.uid, account.gid)
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_KEEPCAPS, 1, 0, 0, 0)
    os.setgroups(account.groups)
    os.setgid(account.gid)
    os.setuid(account.uid)
    # The inputs are the caller's, who may have closed them to others. They are mounted read-only.
    sets = (ctypes.c_uint32 * 6)(*[1 << _CAP_DAC_OVERRIDE] * 3)
    libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), sets)
    libc.prctl(_PR_CAP_AMBIENT, _RAISE, _CAP_DAC_OVERRIDE, 0, 0)


def hand_back(owner: str, folders: Iterable[str]) -> None:
    """Give all that is in the folders to `owner`, a `UID:GID`. No symlink is followed.

    This is done here, and not by the host, so that it happens when the host has been killed too.
    """
    if os.getpid() == 1:
        with contextlib.suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)  # whatever else in the container could still write
    uid, gid = map(int, owner.split(":"))
    pending = list(map(Path, folders))
    while pending:
        path = pending.pop()
        with contextlib.suppress(OSError):  # the host sees to what is left
            os.lchown(path, uid, gid)
            if not path.is_symlink():
                pending += path.iterdir()
