"""The virtual machine. Its disk is made once, and kept in the folder that NEARPROOF_VM names."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nearproof.progress import silent
from nearproof.sandbox.engines.connection import connect
from nearproof.sandbox.images.base import ensure_base
from nearproof.sandbox.images.build import ensure_image
from tests.engines.vm.machine import boot

HERE = Path(__file__).parent
TOOLS = ("qemu-system-x86_64", "mmdebstrap", "micromamba", "mkfs.ext4", "ssh", "docker")


@pytest.fixture(scope="session")
def machine():
    missing = [tool for tool in TOOLS if not shutil.which(tool)]
    assert os.getuid() == 0 and not missing, f"this needs root and {', '.join(TOOLS)}"
    folder = Path(os.environ.get("NEARPROOF_VM", ".venv/vm")).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "disk").exists():
        subprocess.run([HERE / "make-disk", folder, sys.executable], check=True)
    client = connect()
    tags = [ensure_image(client, name).tag for name in ("doctor", "laion-task1", "compose")]
    subprocess.run(
        [HERE / "load-disk", folder, *ensure_base(client, silent).tags, *tags], check=True
    )
    with boot(folder) as booted:
        yield booted
