"""How this user reaches a package index, restated for pip inside the image's build stages."""

import configparser
import io
import os
import re
import shlex
import ssl
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from docker.utils.config import load_general_config
from docker.utils.proxy import ProxyConfig

from nearproof.errors import InputError
from nearproof.paths import expand_home
from nearproof.sandbox.logins import are_shared, without_keys, without_logins, without_logins_in

_IN_CONTEXT, _IN_STAGE = "requirements/pip", "/pip"
_PLAIN_OPTIONS = (
    "index-url",
    "extra-index-url",
    "no-index",
    "trusted-host",
    "proxy",
    "retries",
    "timeout",
    "default-timeout",
)
_PACKAGES = (".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
# Every proxy is always given, if only as empty, or Podman would pass on its own.
_NO_PROXIES = dict.fromkeys(["ftp_proxy", "FTP_PROXY", "all_proxy", "ALL_PROXY"], "")
# The classic builder has no secret mounts, and a Dockerfile can start from any layer in its cache.
# Only the proxies' arguments stay out of layers, so one that nothing needs carries a script.
_CARRIER = "FTP_PROXY"
_READ_LOGINS = f'eval "${_CARRIER}"; unset {_CARRIER}\n'.encode()
_CLIENT_CERT_IN_MEMORY = "/dev/shm/client-cert.pem"
_LOOPBACK_URL = re.compile(r"(//|@)(localhost|127\.[\d.]+|\[::1\])(?![\w.-])")


@dataclass(frozen=True)
class BuildNetwork:
    """What a build needs to reach the index. An entry's code may see all of it but `logins`."""

    files: dict[str, bytes | Path]
    """pip's configuration and the files that it names, by their path in the build context."""
    proxies: dict[str, str]
    """Build arguments, of the predefined names that Docker keeps out of an image's history."""
    needs_host: bool
    """Whether a server is on this machine's loopback, which only the host's network reaches."""
    logins: dict[str, str] = field(default_factory=dict, repr=False)
    """Build arguments that give our own steps what was withheld."""

    def build_options(self, **arguments: str) -> dict[str, object]:
        mode = "host" if self.needs_host else None
        return {"buildargs": _NO_PROXIES | self.proxies | arguments, "network_mode": mode}


def build_network() -> BuildNetwork:
    """Read the user's pip configuration, certificates and proxies."""
    found = _pip_options()
    options = {name: found[name] for name in _PLAIN_OPTIONS if name in found}
    files: dict[str, bytes | Path] = {}

    if bundle := _ca_bundle(found):
        files[f"{_IN_CONTEXT}/cert.pem"] = without_keys(_read_pem(bundle, "cert"))
        options["cert"] = f"{_IN_STAGE}/cert.pem"
    client_cert = _read_pem(found["client-cert"], "client-cert") if "client-cert" in found else b""
    if client_cert and are_shared():
        files[f"{_IN_CONTEXT}/client-cert.pem"] = client_cert
        options["client-cert"] = f"{_IN_STAGE}/client-cert.pem"

    links = [link.removeprefix("file://") for link in found.get("find-links", "").split()]
    urls = [link for link in links if "://" in link]
    # A folder of wheels can be huge and is sent with each build: only when there is no index.
    if configparser.RawConfigParser.BOOLEAN_STATES.get(found.get("no-index", "").lower()):
        for folder in (expand_home(link) for link in links if link not in urls):
            wheels = (p for p in folder.glob("*") if p.name.endswith(_PACKAGES) and p.is_file())
            files.update({f"{_IN_CONTEXT}/wheels/{wheel.name}": wheel for wheel in wheels})
        urls.append(f"{_IN_STAGE}/wheels")
    if urls:
        options["find-links"] = " ".join(urls)

    proxies, logins = _proxies(), dict[str, str]()
    if not are_shared():
        script, logins = _as_script(_withhold(options), client_cert), _withhold(proxies)
        if script:
            files[f"{_IN_CONTEXT}/logins.sh"], logins[_CARRIER] = _READ_LOGINS, script
            options["no-input"] = "true"
    files[f"{_IN_CONTEXT}/pip.conf"] = _as_config(options)
    needs_host = any(map(_LOOPBACK_URL.search, [*options.values(), *proxies.values()]))
    return BuildNetwork(files, proxies, needs_host, logins)


def _withhold(settings: dict[str, str]) -> dict[str, str]:
    """Takes the logins out of `settings`, and returns those that had any as they were."""
    private = {name: value for name, value in settings.items() if without_logins(value) != value}
    settings.update({name: without_logins(value) for name, value in private.items()})
    return private


def _as_script(options: dict[str, str], client_cert: bytes) -> str:
    lines = []
    if client_cert:
        pem = shlex.quote(client_cert.decode(errors="replace"))
        lines.append(f"printf %s {pem} > {_CLIENT_CERT_IN_MEMORY}")
        options = options | {"client-cert": _CLIENT_CERT_IN_MEMORY}
    for name, value in options.items():
        lines.append(f"export PIP_{name.upper().replace('-', '_')}={shlex.quote(value)}")
    return "\n".join(lines)


def _proxies() -> dict[str, str]:
    """Those of the environment, or else of Docker's config.json."""
    configured = load_general_config().get("proxies", {})
    chosen = configured.get(os.environ.get("DOCKER_HOST"), configured.get("default", {}))
    found: dict[str, Any] = {**ProxyConfig.from_dict(chosen).get_environment(), **os.environ}
    return {
        spelling: found.get(spelling, found.get(spelling.swapcase(), ""))
        for name in _PROXY_VARIABLES
        for spelling in (name, name.upper())
    }


def _pip_options() -> dict[str, str]:
    """The options of `pip install`. pip is not asked, because many environments have none."""
    named = os.environ.get("PIP_CONFIG_FILE")
    usual = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        Path.home() / ".pip/pip.conf",
        Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "pip/pip.conf",
        Path(sys.prefix) / "pip.conf",
    ]
    config = configparser.RawConfigParser()
    try:
        config.read([] if named == os.devnull else [*usual, named or os.devnull], "utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        said = without_logins_in(str(error))
        raise InputError(f"pip's configuration cannot be read: {said}") from None
    sections = [name for name in ("global", "install") if config.has_section(name)]
    options = [option for section in sections for option in config.items(section)]
    options += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in options if value}


def _ca_bundle(options: dict[str, str]) -> str | None:
    named = (options.get("cert"), *map(os.environ.get, _CA_VARIABLES))
    return next(filter(None, named), ssl.get_default_verify_paths().cafile)


def _read_pem(name: str, option: str) -> bytes:
    path = expand_home(name)
    if not path.is_file():
        raise InputError(f"{path}: pip's {option} setting must name a PEM file, and this is none.")
    return path.read_bytes()


def _as_config(options: dict[str, str]) -> bytes:
    config, text = configparser.RawConfigParser(), io.StringIO()
    config["global"] = options
    config.write(text)
    return text.getvalue().encode()
