"""The part of this machine that Python and nearproof need, for a sandbox that has no image."""

import os
import sys
from pathlib import Path

from nearproof.paths import PACKAGE

_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")
_IN_A_PREFIX = ("bin", "lib", "lib64", "pyvenv.cfg")
"""Not the whole prefix, which may also be the folder that holds the user's data."""


def paths() -> list[Path]:
    """To be mounted read-only, each at its own path. None lies in another."""
    prefixes = [Path(sys.prefix), Path(sys.base_prefix), Path(sys.executable).resolve().parents[1]]
    wanted = {*map(Path, _SYSTEM), *_package_folders(), *_library_folders(), PACKAGE}
    wanted |= {prefix / name for prefix in prefixes for name in _IN_A_PREFIX}
    found = {path for path in wanted if path.exists()}
    return sorted(path for path in found if found.isdisjoint(path.parents))


def environment() -> dict[str, str]:
    return {
        "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
        "PYTHONPATH": os.pathsep.join(map(str, [PACKAGE.parent, *_package_folders()])),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, [*_library_folders(), "/.singularity.d/libs"])),
        "USER": "nearproof",
        "LANG": "C.UTF-8",
    }


def _package_folders() -> list[Path]:
    return [path for path in map(Path, sys.path) if path.name in ("site-packages", "dist-packages")]


def _library_folders() -> list[Path]:
    """A cluster's `module load` names them. One that is not called `lib` may hold anything."""
    named = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return [path for path in named if path.is_absolute() and path.name in ("lib", "lib64")]
