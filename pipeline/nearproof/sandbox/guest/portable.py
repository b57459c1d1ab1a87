"""Copies the supervisor, with all that it needs to run, into a folder for someone else's image.

That image may have no Python, no shell and no C library.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from textwrap import indent

from nearproof.sandbox.guest.packages import SCRIPT

HOME = "/.nearproof"
ENTRYPOINT = (
    *(f"{HOME}/loader", "--library-path", f"{HOME}/lib"),
    *(f"{HOME}/bin/python", "-I", "-S", "-X", "utf8", "-m", "nearproof.sandbox.guest"),
)
WORKER = f"{HOME}/worker"
"""Holds nearproof's sources, for a class that runs under the image's own Python."""
SERVE = f"{WORKER}/serve.py"


def copy_runtime(home: Path) -> None:
    standard, python = Path(sysconfig.get_path("stdlib")), Path(sys.executable).resolve()
    modules = home / "lib" / standard.name
    shutil.copytree(standard, modules, ignore=shutil.ignore_patterns("sitecustomize*", "config-*"))
    package = Path(__file__).parents[2]
    shutil.copytree(package / "sandbox/guest", modules / "nearproof/sandbox/guest")
    shutil.copy(package / "__init__.py", modules / "nearproof")
    worker = home / Path(WORKER).name
    shutil.copytree(package, worker / "nearproof", ignore=shutil.ignore_patterns("*.so", "*.pyc"))
    (worker / Path(SERVE).name).write_text(f'if __name__ == "__main__":{indent(SCRIPT, " ")}')
    (home / "bin").mkdir()
    shutil.copy(python, home / "bin" / "python")

    binaries = [python, *standard.glob("lib-dynload/_ctypes.*")]
    needed = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=True).stdout
    for name, path in re.findall(r"^\t(?:(\S+) => )?(/\S+) \(", needed, re.MULTILINE):
        shutil.copy(path, home / "lib" / name if name else home / "loader")


if __name__ == "__main__":
    copy_runtime(Path(HOME))
