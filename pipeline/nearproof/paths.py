"""Where nearproof's own files are, in a checkout, a wheel and the image alike."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent

_BUNDLE = PACKAGE / "_project"
PROJECT = _BUNDLE if _BUNDLE.is_dir() else PACKAGE.parents[1]
"""The checkout's root or, in a wheel, a copy of its tasks and of all that the image build reads."""

TASKS = PROJECT / "tasks"

MOUNT_ROOT = "/mnt"
"""Where a container finds what the host shares with it."""


def expand_home(text: str) -> Path:
    """Unlike `Path.expanduser`, which raises, it leaves an unknown ~user as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def is_taken(out: Path) -> bool:
    """Whether anything but an empty folder is there."""
    return out.exists() and (not out.is_dir() or any(out.iterdir()))


def cache_folder() -> Path:
    """Where files that can be made or fetched again are kept. It may not exist yet."""
    if named := os.environ.get("NEARPROOF_CACHE"):
        return expand_home(named).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nearproof"
