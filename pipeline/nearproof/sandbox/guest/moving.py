"""Lets a submission move its files between its folders, as it can on its author's machine.

Each folder is a mount of its own, and Linux renames nothing from one mount to another.
"""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any


def allow_moves_between_mounts() -> None:
    """`os.rename` and `os.replace`, and so `Path`'s methods, copy where they cannot rename."""
    for name in ("rename", "replace"):
        setattr(os, name, _or_copy(getattr(os, name)))


def _or_copy(move: Callable[..., None]) -> Callable[..., None]:
    @wraps(move)
    def moving(src: Any, dst: Any, **folders: int | None) -> None:
        try:
            return move(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or folders:
                raise
        source, target = Path(os.fsdecode(src)), Path(os.fsdecode(dst))
        is_folder = source.is_dir() and not source.is_symlink()
        with tempfile.TemporaryDirectory(prefix=".moving-", dir=target.parent) as beside:
            copy = Path(beside, "copy")
            if is_folder:
                shutil.copytree(source, copy, symlinks=True)
            else:
                shutil.copy2(source, copy, follow_symlinks=False)
            move(copy, target)
        return shutil.rmtree(source) if is_folder else source.unlink()

    return moving
