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
from nearproof.sandbox.images.context import fingerprint, read_sources
from tests.engines.vm.machine import SFTP_SERVER, boot

HERE = Path(__file__).parent
TOOLS = (
    "qemu-system-x86_64",
    "mmdebstrap",
    "micromamba",
    "mkfs.ext4",
    "ssh",
    "docker",
    SFTP_SERVER,
)


@pytest.fixture(scope="session")
def machine():
    missing = ["root"] * bool(os.getuid()) + [tool for tool in TOOLS if not shutil.which(tool)]
    if missing:
        pytest.exit(f"This needs {', '.join(missing)}.")
    folder = Path(os.environ.get("NEARPROOF_VM", ".venv/vm")).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "disk").exists():
        subprocess.run([HERE / "make-disk", folder, sys.executable], check=True)
    load_images(folder)
    with boot(folder) as booted:
        yield booted


def load_images(folder):
    """The machine has no network to build ours with, and no compiled engine to name it after."""
    client = connect()
    base = ensure_base(client, silent)
    compose = ensure_image(client, "compose")
    version = fingerprint(base.id, read_sources(()))
    tags = [f"nearproof-{name}:{version}" for name in ("doctor", "laion-task1", "supervisor")]
    for tag in tags:
        client.api.tag(compose.id, tag)
    subprocess.run([HERE / "load-disk", folder, *base.tags, compose.tag, *tags], check=True)
