"""The user's pip settings, as the image's build stages receive them."""

import configparser
import json
import os
import subprocess

import pytest

from nearproof.errors import InputError
from nearproof.progress import silent
from nearproof.sandbox.images.log import BuildFailure, BuildLog
from nearproof.sandbox.images.network import build_network
from nearproof.sandbox.logins import stage_environment, without_logins
from nearproof.sandbox.runner import UNWATCHED


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.delenv("NEARPROOF_SHARE_LOGINS", raising=False)
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))


def options(network):
    config = configparser.RawConfigParser()
    config.read_string(network.files["requirements/pip/pip.conf"].decode())
    return dict(config["global"])


def test_a_variable_beats_the_install_section_which_beats_the_global_one(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_bytes(
        b"\xef\xbb\xbf[install]\r\nretries = 2\r\ntimeout = 2\r\n"
        b"[global]\r\nindex_url = https://me:p%40ss@index.example/simple\r\nretries = 1\r\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_TIMEOUT", "3")

    found = options(build_network())

    assert found["index-url"] == "https://index.example/simple"
    assert (found["retries"], found["timeout"]) == ("2", "3")


def test_settings_about_this_machine_stay_behind(monkeypatch):
    monkeypatch.setenv("PIP_USER", "1")
    monkeypatch.setenv("PIP_CACHE_DIR", "/somewhere")
    assert not {"user", "cache-dir"} & set(options(build_network()))


def test_the_certificate_travels_and_is_named_where_it_lands(tmp_path, monkeypatch):
    (tmp_path / "our ca.crt").write_text("certificate")
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "our ca.crt"))

    network = build_network()

    assert options(network)["cert"] == "/pip/cert.pem"
    assert network.files["requirements/pip/cert.pem"] == b"certificate"


def test_a_missing_certificate_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "gone.pem"))
    with pytest.raises(InputError, match=r"gone\.pem"):
        build_network()


def test_a_folder_of_wheels_travels_only_when_there_is_no_index(tmp_path, monkeypatch):
    (tmp_path / "a-1-py3-none-any.whl").touch()
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path} https://wheels.example/")
    assert options(build_network())["find-links"] == "https://wheels.example/"

    monkeypatch.setenv("PIP_NO_INDEX", "true")
    network = build_network()
    assert options(network)["find-links"] == "https://wheels.example/ /pip/wheels"
    assert "requirements/pip/wheels/a-1-py3-none-any.whl" in network.files


@pytest.mark.parametrize(
    ("variable", "url", "needs_host"),
    [
        ("PIP_INDEX_URL", "http://localhost:3141/simple", True),
        ("PIP_INDEX_URL", "http://me:pw@127.0.0.1/simple", True),
        ("https_proxy", "http://[::1]:3128", True),
        ("PIP_INDEX_URL", "https://localhost.example/simple", False),
        ("no_proxy", "localhost,127.0.0.1", False),
    ],
)
def test_only_a_loopback_server_earns_the_hosts_network(monkeypatch, variable, url, needs_host):
    monkeypatch.setenv(variable, url)
    assert build_network().needs_host is needs_host


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("https://token@a.example/simple", "https://a.example/simple"),
        ("https://ann@b.example:p@s s@a.example:8443/x", "https://a.example:8443/x"),
        ("https://ann:p/s#?s@a.example/simple", "https://a.example/simple"),
        ("ann:pass@a.example:3128", "a.example:3128"),
        ("http://ann:pass@[::1]:3128", "http://[::1]:3128"),
        (
            "https://a.example/wheels?signature=abc /pip/wheels",
            "https://a.example/wheels /pip/wheels",
        ),
        (
            "\nhttps://a.example:1/\nhttps://u:p@b.example/",
            "\nhttps://a.example:1/\nhttps://b.example/",
        ),
        ("https://u:p@a.example/feed@Local/simple", "https://a.example/feed@Local/simple"),
        ("https://a.example:8443/feed@Local/simple", "https://a.example:8443/feed@Local/simple"),
        ("localhost:80,.example", "localhost:80,.example"),
    ],
)
def test_a_url_loses_its_login_and_nothing_else(given, left):
    assert without_logins(given) == left


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize(
    "place",
    [
        *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_PROXY"),
        *("https_proxy", "HTTP_PROXY", "PIP_CLIENT_CERT", "config.json"),
    ],
)
def test_a_login_is_for_our_own_steps_unless_it_is_shared(place, is_shared, tmp_path, monkeypatch):
    url = "http://ann:hunter2@a.example"
    (tmp_path / "client.pem").write_text("hunter2")
    if place == "config.json":
        (tmp_path / place).write_text(json.dumps({"proxies": {"default": {"httpsProxy": url}}}))
    else:
        monkeypatch.setenv(place, str(tmp_path / "client.pem") if "CERT" in place else url)
    monkeypatch.setenv("NEARPROOF_SHARE_LOGINS", str(int(is_shared)))

    network = build_network()

    assert ("hunter2" in repr([network.files, network.build_options()])) == is_shared
    assert ("hunter2" in repr(network.logins)) != is_shared


def test_a_key_beside_a_certificate_authority_stays_behind(tmp_path, monkeypatch):
    key = "-----BEGIN EC PRIVATE KEY-----\r\nhunter2\r\n-----END EC PRIVATE KEY-----"
    (tmp_path / "both.pem").write_text(f"one {key} two {key}")
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "both.pem"))
    assert build_network().files["requirements/pip/cert.pem"] == b"one  two "


def test_our_own_steps_get_a_password_as_it_was_typed(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", url := "https://ann:'$(exit 1)\"*@a.example/")
    network = build_network()
    script = network.files["requirements/pip/logins.sh"].decode() + 'printf %s "$PIP_INDEX_URL"'
    assert subprocess.check_output(["/bin/sh", "-c", script], env=network.logins, text=True) == url


def test_only_the_packages_in_a_folder_of_wheels_travel(tmp_path, monkeypatch):
    for name in ("a-1.tar.gz", ".netrc", "pip.conf"):
        (tmp_path / name).touch()
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    sent = [name for name in build_network().files if "/wheels/" in name]
    assert sent == ["requirements/pip/wheels/a-1.tar.gz"]


def test_no_message_quotes_a_login(tmp_path, monkeypatch):
    line = "index-url = https://ann:hunter2@a.example/simple?token=hunter2"
    (tmp_path / "pip.conf").write_text(line)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    with pytest.raises(InputError, match=r"https://a\.example/simple") as raised:
        build_network()
    log = BuildLog("", silent, UNWATCHED)
    log.add(line)
    assert log.end == "index-url = https://a.example/simple"
    assert "hunter2" not in f"{raised.value} {BuildFailure(line)}"


def test_a_stage_with_no_sandbox_inherits_settings_and_no_login(monkeypatch):
    secrets = ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "CARGO_REGISTRIES_A_TOKEN"]
    settings = {"TOKENIZERS_PARALLELISM": "0", "PYTHONPATH": "/a@b:/c?d"}
    urls = {"CONDA_CHANNELS": "a,https://ann:hunter2@a.example", "all_proxy": "ann:hunter2@a:1"}
    for name, value in (dict.fromkeys(secrets, "hunter2") | settings | urls).items():
        monkeypatch.setenv(name, value)

    assert settings.items() <= stage_environment().items()
    assert [name for name, value in stage_environment().items() if "hunter2" in value] == []
    monkeypatch.setenv("NEARPROOF_SHARE_LOGINS", "1")
    assert stage_environment()["HF_TOKEN"] == "hunter2"
