import docker
import pytest


@pytest.fixture(scope="session")
def engine():
    client = docker.from_env()
    yield client
    client.close()
