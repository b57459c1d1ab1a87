"""Keeps this machine's logins from an entry's code, unless the user asks to share them."""

import os
import re

SHARE_VARIABLE = "NEARPROOF_SHARE_LOGINS"
ADVICE = (
    "An entry's code is built without your logins to package indexes, proxies and registries. "
    f"If it needs them, and you trust it with them, set {SHARE_VARIABLE}=1."
)
_SCHEME = r"[A-Za-z][\w+.-]{0,30}://"
# A password that was not escaped may hold a slash. A path may hold an @, after a host and port.
_LOGIN = re.compile(rf"^(\s*(?:{_SCHEME})?)(?:[^/:\[]*:(?!\d+/)[^@]*@)?(?:[^/]*@)?")
_PRIVATE_KEY = re.compile(rb"-----BEGIN ([A-Z ]*PRIVATE KEY)-----.*?-----END \1-----", re.DOTALL)
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASS(WORD|WD|PHRASE)?|CREDENTIAL|KEY|AUTH|JWT)S?(_|$)", re.IGNORECASE
)


def are_shared() -> bool:
    return os.environ.get(SHARE_VARIABLE) == "1"


def without_logins(urls: str) -> str:
    """One URL or several, less any user, password and query, which may be a token."""
    each = re.split(rf"(?<=\s)(?={_SCHEME})", urls)
    return "".join(re.sub(r"\?\S*", "", _LOGIN.sub(r"\1", url, 1)) for url in each)


def without_logins_in(text: str) -> str:
    """The same for the URLs in a message, which may end up in a run's record."""
    return re.sub(rf"{_SCHEME}\S+", lambda url: without_logins(url[0]), text)


def without_keys(pem: bytes) -> bytes:
    return _PRIVATE_KEY.sub(b"", pem)


def stage_environment() -> dict[str, str]:
    """For a stage with no sandbox, so that one which logs its environment publishes no login."""
    if are_shared():
        return dict(os.environ)
    return {
        name: without_logins(value) if name.lower().endswith("proxy") else without_logins_in(value)
        for name, value in os.environ.items()
        if not _SECRET_NAME.search(name)
    }
