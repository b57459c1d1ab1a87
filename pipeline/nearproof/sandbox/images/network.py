"""How this user reaches a package index, restated for pip inside the image's build stages."""

import configparser
import io
import os
import re
import ssl
import sys
from dataclasses import dataclass
from pathlib import Path

from nearproof.errors import InputError
from nearproof.paths import expand_home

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
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
_LOOPBACK_URL = re.compile(r"(//|@)(localhost|127\.[\d.]+|\[::1\])(?![\w.-])")


@dataclass(frozen=True)
class BuildNetwork:
    """What a build needs to reach the index. It may hold passwords."""

    files: dict[str, bytes | Path]
    """pip's configuration and the files that it names, by their path in the build context."""
    proxies: dict[str, str]
    """Build arguments, of the predefined names that Docker keeps out of an image's history."""
    needs_host: bool
    """Whether a server is on this machine's loopback, which only the host's network reaches."""

    def build_options(self, **arguments: str) -> dict[str, object]:
        mode = "host" if self.needs_host else None
        return {"buildargs": arguments | self.proxies, "network_mode": mode}


def build_network() -> BuildNetwork:
    """Read the user's pip configuration, certificates and proxies."""
    found = _pip_options()
    options = {name: found[name] for name in _PLAIN_OPTIONS if name in found}
    files: dict[str, bytes | Path] = {}

    for option, path in (("cert", _ca_bundle(found)), ("client-cert", found.get("client-cert"))):
        if path:
            files[f"{_IN_CONTEXT}/{option}.pem"] = _existing_file(path, option)
            options[option] = f"{_IN_STAGE}/{option}.pem"

    links = [link.removeprefix("file://") for link in found.get("find-links", "").split()]
    urls = [link for link in links if "://" in link]
    # A folder of wheels can be huge and is sent with each build: only when there is no index.
    if configparser.RawConfigParser.BOOLEAN_STATES.get(found.get("no-index", "").lower()):
        for folder in (expand_home(link) for link in links if link not in urls):
            wheels = filter(Path.is_file, folder.glob("*"))
            files.update({f"{_IN_CONTEXT}/wheels/{wheel.name}": wheel for wheel in wheels})
        urls.append(f"{_IN_STAGE}/wheels")
    if urls:
        options["find-links"] = " ".join(urls)

    proxies = {
        spelling: os.environ[spelling]
        for name in _PROXY_VARIABLES
        for spelling in (name, name.upper())
        if spelling in os.environ
    }
    files[f"{_IN_CONTEXT}/pip.conf"] = _as_config(options)
    needs_host = any(map(_LOOPBACK_URL.search, [*options.values(), *proxies.values()]))
    return BuildNetwork(files, proxies, needs_host)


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
        raise InputError(f"pip's configuration cannot be read: {error}") from error
    sections = [name for name in ("global", "install") if config.has_section(name)]
    options = [option for section in sections for option in config.items(section)]
    options += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in options if value}


def _ca_bundle(options: dict[str, str]) -> str | None:
    named = (options.get("cert"), *map(os.environ.get, _CA_VARIABLES))
    return next(filter(None, named), ssl.get_default_verify_paths().cafile)


def _existing_file(name: str, option: str) -> Path:
    path = expand_home(name)
    if not path.is_file():
        raise InputError(f"{path}: pip's {option} setting must name a PEM file, and this is none.")
    return path


def _as_config(options: dict[str, str]) -> bytes:
    config, text = configparser.RawConfigParser(), io.StringIO()
    config["global"] = options
    config.write(text)
    return text.getvalue().encode()
