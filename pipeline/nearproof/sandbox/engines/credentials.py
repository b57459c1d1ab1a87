"""Lets a build go on without the logins of a credential helper that fails.

The SDK asks every helper before each build or pull, though public images need no login.
"""

import logging
from contextlib import suppress
from typing import Any

from docker import DockerClient
from docker.auth import AuthConfig
from docker.credentials import StoreError
from docker.errors import DockerException

_FAILURES = (StoreError, DockerException, OSError, ValueError, KeyError, TypeError)
_log = logging.getLogger(__name__)


class _Logins(AuthConfig):
    def resolve_authconfig(self, registry: str | None = None) -> Any:
        with suppress(*_FAILURES):
            return super().resolve_authconfig(registry)
        return AuthConfig({"auths": self.auths}).resolve_authconfig(registry)

    def get_all_credentials(self) -> dict[str, Any]:
        sources: list[tuple[str, dict[str, Any]]] = []
        if self.creds_store:
            sources.append((self.creds_store, {"credsStore": self.creds_store}))
        for registry, helper in self.cred_helpers.items():
            sources.append((helper, {"credHelpers": {registry: helper}}))
        logins = dict(self.auths)
        for helper, source in sources:
            try:
                logins |= AuthConfig(source).get_all_credentials()  # type: ignore[no-untyped-call]
            except _FAILURES:
                _log.warning("docker-credential-%s fails, so its logins are not used.", helper)
        return logins


def survive_helpers(client: DockerClient) -> None:
    api: Any = client.api
    api._auth_configs = _Logins(api._auth_configs)
