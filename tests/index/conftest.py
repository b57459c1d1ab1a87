import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from nearproof import Index
from tests.index.reference import clustered


@pytest.fixture(scope="session")
def base():
    return frozen(clustered(6000, 96))


@pytest.fixture(scope="session")
def queries():
    return frozen(clustered(500, 96, seed=1))


@pytest.fixture(scope="session", params=["l2", "ip"])
def index(request, base):
    """Shared by many tests, which must not add to it."""
    built = Index(96, request.param, threads=1)
    built.add(base)
    return built


@pytest.fixture
def in_new_process(tmp_path):
    """Runs a script, so that a crash or a hang fails one test. Returns the numbers it prints."""

    def run(script, *arguments):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script), tmp_path, *map(str, arguments)],
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return [float(word) for word in done.stdout.split()]

    return run


def frozen(array):
    array.flags.writeable = False
    return array
