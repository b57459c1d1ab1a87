"""Picks the runner."""

from nearproof.runner.base import Runner
from nearproof.runner.local import LocalRunner


def choose_runner(name: str | None) -> Runner:
    """With no name: Docker, unless no engine answers. One that refuses the user is an error."""
    if name == "local":
        return LocalRunner()
    from nearproof.runner.docker import DockerRunner, NoEngine

    try:
        return DockerRunner()
    except NoEngine:
        if name:
            raise
        return LocalRunner()
