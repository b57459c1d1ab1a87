"""Keeps the user's registry logins from a build, which could read any private image with them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from docker import DockerClient
from docker.auth import AuthConfig
from docker.utils.config import load_general_config

from nearproof.sandbox.logins import are_shared

# With no login at all, Docker and Podman look for some in their usual places.
_NO_LOGINS: dict[str, Any] = {"auths": {"registry.invalid": {}}}


@contextmanager
def no_registry_logins(client: DockerClient) -> Iterator[None]:
    api: Any = client.api
    usual = api._auth_configs
    api._auth_configs = usual if are_shared() else AuthConfig(dict(_NO_LOGINS))
    try:
        yield
    finally:
        api._auth_configs = usual


def command_environment(folder: Path) -> dict[str, str]:
    """For the `docker` command, with settings in `folder` that have no logins and no proxies."""
    environment = dict(os.environ)
    if are_shared():
        return environment
    usual = Path(environment.get("DOCKER_CONFIG") or Path.home() / ".docker").absolute()
    found = load_general_config()
    kept = {key: found[key] for key in ("currentContext", "cliPluginsExtraDirs") if key in found}
    (folder / "config.json").write_text(json.dumps(kept | _NO_LOGINS))
    for name in ("cli-plugins", "contexts"):
        if (usual / name).exists():
            (folder / name).symlink_to(usual / name)
    for name in ("DOCKER_AUTH_CONFIG", "BUILDX_CONFIG"):
        environment.pop(name, None)
    return {"DOCKER_CERT_PATH": str(usual), **environment, "DOCKER_CONFIG": str(folder)}
