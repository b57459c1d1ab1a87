import functools
import os
import socket

import docker
import pytest

from nearproof.errors import MachineError
from nearproof.neighbours.driver import singly
from nearproof.neighbours.timing import laps, stopwatch
from nearproof.progress import silent
from nearproof.sandbox import turns
from nearproof.sandbox.engines.docker import OWNER_LABEL, DockerRunner
from tests.browser import browser  # noqa: F401


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share the Docker engine, or a module's fixtures, run in one process.

    The largest groups start first, so the other tests are left to keep every process busy.
    """
    for item in items:
        fixtures = item._fixtureinfo.name2fixturedefs.values()
        if item.get_closest_marker("docker"):
            item.add_marker(pytest.mark.xdist_group("docker"))
        elif any(definitions[-1].scope == "module" for definitions in fixtures):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


@functools.cache
def reach_the_engine():
    DockerRunner()


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker"):
        try:
            reach_the_engine()
        except MachineError as error:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEARPROOF_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def side_by_side():
    """Tests disturb each other, and would take turns at the CPUs. Those about timing undo this."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stopwatch, "TOLERATED_SHARE", 2)
        patch.setattr(turns, "CLAIM_NAME", f"nearproof-test-{os.getpid()}")
        patch.setattr(laps, "LAPS", 1)
        patch.setattr(laps, "HEATS", 1)
        patch.setattr(singly, "MOST_QUERIES", 1)
        yield


@pytest.fixture(scope="session")
def docker_runner():
    """The real runner, with the image looked up once for all tests that need no requirements."""
    runner = DockerRunner()
    environment = runner.prepare("sift1m", (), silent)
    runner.prepare = lambda *_: environment
    return runner


@pytest.fixture
def leftover_containers():
    """Lists the containers, running or not, that a process has made."""

    def list_them(pid=None):
        label = f"{OWNER_LABEL}={socket.gethostname()}:{pid or os.getpid()}"
        return docker.from_env().api.containers(all=True, filters={"label": label})

    return list_them
