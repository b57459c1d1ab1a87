"""An entry in real Julia. Its image is over a gigabyte, so this runs only when asked for:

micromamba create --prefix /tmp/julia --channel conda-forge julia hdf5
NEARPROOF_TEST_JULIA=/tmp/julia pytest tests/run/test_julia.py

test_programs.py asks the same of a shell script.
"""

import io
import os
import tarfile
import tempfile
from pathlib import Path

import docker
import pytest

from nearproof.progress import silent
from nearproof.sandbox.images.base import ensure_base
from nearproof.sandbox.images.log import run_build

PREFIX = os.environ.get("NEARPROOF_TEST_JULIA")
pytestmark = [
    pytest.mark.docker,
    pytest.mark.skipif(not PREFIX, reason="NEARPROOF_TEST_JULIA names no conda environment"),
]


@pytest.fixture
def runner(docker_runner):
    """Makes the entry's base image. A conda environment works only at its own path."""
    client, prefix = docker.from_env(), Path(PREFIX).resolve()
    text = (
        f"FROM {ensure_base(client, silent).id}\nCOPY julia {prefix}\n"
        f"RUN ln -s {prefix}/bin/julia /usr/local/bin/\n"
    ).encode()
    with tempfile.TemporaryFile() as context:
        with tarfile.open(fileobj=context, mode="w") as archive:
            archive.add(prefix, "julia")
            member = tarfile.TarInfo("Dockerfile")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
        run_build(client, context, "", silent, tag="nearproof-test-julia")
    return type(docker_runner)()


def test_an_entry_laid_out_like_the_organisers_julia_example_passes(run):
    result = run(Path(__file__).with_name("julia_entry"), "laion-task1")
    assert result.status == "ok", (result.reason, result.log)
    assert result.probes[0]["recall"] > 0.998 and result.impossible_claims == []
    assert "compiled in /root/.julia/compiled/" in result.log
