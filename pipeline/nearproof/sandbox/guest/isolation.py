"""Tests, from inside a stage, that it is cut off from the network and from the host's files."""

import fcntl
import re
import socket
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

_SIOCGIFFLAGS, _IFF_UP, _IFF_LOOPBACK = 0x8913, 0x1, 0x8

Witness = tuple[str, int, int]
"""A folder of the host that no stage may see: its path there, its device and its inode."""


def has_no_network() -> bool:
    """Asks the kernel, because /sys may be absent, or may show another namespace's interfaces."""
    try:
        with socket.socket(socket.AF_UNIX) as asking:
            requests = (struct.pack("40s", name.encode()) for _, name in socket.if_nameindex())
            replies = [fcntl.ioctl(asking, _SIOCGIFFLAGS, request) for request in requests]
    except OSError:
        return False
    flags = (struct.unpack_from("H", reply, 16)[0] for reply in replies)
    return not any(each & _IFF_UP and not each & _IFF_LOOPBACK for each in flags)


def witnesses(folders: Iterable[Path]) -> list[Witness]:
    """For the host to call."""
    found = ((folder.resolve(), folder.stat()) for folder in folders if folder.exists())
    return [(str(folder), status.st_dev, status.st_ino) for folder, status in found]


def hides(folders: Sequence[Witness]) -> bool:
    """Whether no mount leads to any of them, wherever it or a folder above it is mounted."""
    try:
        lines = Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return False
    escaped = (line.split(" ")[4] for line in lines)
    mounts = [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), each) for each in escaped]
    for path, device, inode in folders:
        parts = Path(path).parts[1:]
        for place in (Path(m, *parts[depth:]) for m in mounts for depth in range(len(parts) + 1)):
            with suppress(OSError):
                if (place.stat().st_dev, place.stat().st_ino) == (device, inode):
                    return False
    return bool(folders)
