"""Whether a stage, which has no capabilities and may have fewer groups, can read a file."""

import os
import stat
from collections.abc import Collection
from pathlib import Path

from nearproof.errors import InputError


def require_readable(path: Path, groups: Collection[int]) -> None:
    """`groups` are those that the stage has beside the caller's own. No parent folder matters."""
    status = path.stat()
    if status.st_uid == os.getuid():
        needed = stat.S_IRUSR
    elif status.st_gid in (os.getgid(), *groups):
        needed = stat.S_IRGRP
    else:
        needed = stat.S_IROTH
    if status.st_mode & needed or _has_access_list(path):
        return
    why = (
        "rootless containers lose your other groups"
        if os.getuid()
        else "it has none of root's powers"
    )
    raise InputError(
        f"{path} belongs to {status.st_uid}:{status.st_gid} with mode "
        f"{stat.S_IMODE(status.st_mode):o}, so a stage may not read it ({why}). "
        "Make it readable with `chmod o+r`, or use a copy of your own"
    )


def _has_access_list(path: Path) -> bool:
    """Then the mode does not tell."""
    try:
        return any("acl" in name for name in os.listxattr(path))
    except OSError:
        return False
