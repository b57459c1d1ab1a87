import os

import docker
import pytest

from nearproof.sandbox.images.context import read_sources
from nearproof.sandbox.images.prebuilt import read_prebuilt


@pytest.fixture(scope="session")
def engine():
    client = docker.from_env()
    yield client
    client.close()


@pytest.fixture
def prebuilt():
    """The installed engine, which must bear the stamp of today's sources."""
    if not (found := read_prebuilt(read_sources([]))):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs `make install`")
    return found
