"""The user's pip settings, as the image's build stages receive them."""

import configparser
import os

import pytest

from nearproof.errors import InputError
from nearproof.sandbox.images.network import build_network


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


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

    assert found["index-url"] == "https://me:p%40ss@index.example/simple"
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
    assert network.files["requirements/pip/cert.pem"] == tmp_path / "our ca.crt"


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
