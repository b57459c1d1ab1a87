"""What an entry's code can find of this machine's logins, in real builds."""

import io
import json
import threading
import uuid
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import docker
import pytest

from nearproof.errors import InputError, MachineError
from nearproof.progress import silent
from nearproof.sandbox.guest.portable import HOME
from nearproof.sandbox.images import build, own
from nearproof.sandbox.images.base import ensure_base
from nearproof.sandbox.images.buildkit import NoBuildKit
from nearproof.sandbox.images.context import write_archive
from nearproof.sandbox.images.log import run_build

pytestmark = pytest.mark.docker

LOOK = "RUN (env; cat /pip/*.conf /pip/*.sh /pip/client* /dev/shm/*; true) >> /seen"


@pytest.fixture
def secret(tmp_path, monkeypatch):
    """A made-up password, in every place that a build could take one from."""
    word = uuid.uuid4().hex
    url = f"http://ann:{word}@proxy.invalid"
    (tmp_path / "client.pem").write_text(word)
    monkeypatch.setenv("PIP_CLIENT_CERT", str(tmp_path / "client.pem"))
    for name in ("PIP_EXTRA_INDEX_URL", "https_proxy", "ALL_PROXY", "SOME_TOKEN"):
        monkeypatch.setenv(name, url)
    return word


@pytest.fixture
def configure(tmp_path, monkeypatch, docker_plugins):
    def write(**settings):
        (tmp_path / "config.json").write_text(json.dumps(settings | docker_plugins))
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))

    return write


@pytest.fixture(scope="module")
def docker_plugins():
    """Where this user's buildx is."""
    return {"cliPluginsExtraDirs": [f"{docker.utils.config.home_dir()}/.docker/cli-plugins"]}


@pytest.fixture(scope="module")
def supervisor(engine):
    """An image whose `python` does nothing, since the real supervisor is slow to add."""
    steps = f"RUN mkdir {HOME} && ln -s /bin/true /usr/local/bin/python"
    context = io.BytesIO()
    write_archive(
        context, {"Dockerfile": f"FROM {ensure_base(engine, silent).id}\n{steps}".encode()}
    )
    return engine.images.get(run_build(engine, context, "", silent))


@pytest.fixture(params=["BuildKit", "classic"])
def build_own(request, supervisor, tmp_path, monkeypatch):
    def missing(*_, **__):
        raise NoBuildKit

    if request.param == "classic":
        monkeypatch.setattr(own, "run_buildkit", missing)
    monkeypatch.setattr(own, "ensure_image", lambda *_: supervisor)

    def build_it(dockerfile):
        (tmp_path / "entry").mkdir(exist_ok=True)
        (tmp_path / "entry/Dockerfile").write_text(dockerfile)
        return own.build_own_image(docker.from_env(), tmp_path / "entry", "Dockerfile", silent)[0]

    return build_it


def read(engine, image, command):
    options = {"remove": True, "network_mode": "none", "use_config_proxy": False}
    return engine.containers.run(image, ["sh", "-c", command], **options).decode()


def test_an_own_dockerfile_finds_the_addresses_and_no_login(engine, build_own, secret, configure):
    url = f"http://ann:{secret}@docker.invalid"
    configure(proxies={"default": {"httpProxy": url, "ftpProxy": url, "allProxy": url}})
    image = build_own(
        "ARG BASE_IMAGE=debian:bookworm-slim\nFROM ${BASE_IMAGE}\nARG SOME_TOKEN\n"
        f"COPY requirements/pip /pip\n{LOOK} # {uuid.uuid4()}\nONBUILD {LOOK}"
    )
    seen = read(engine, image, "cat /seen")
    assert "extra-index-url = http://proxy.invalid" in seen
    assert "http_proxy=http://docker.invalid" in seen
    assert secret not in seen + json.dumps(engine.api.history(image))


def test_a_registry_login_is_used_for_it_only_when_asked(build_own, configure, monkeypatch):
    login, heard = b64encode(b"ann:hunter2").decode(), []

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Authorization"])
            self.send_response(404 if heard[-1] else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="private"')
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as registry:
        threading.Thread(target=registry.serve_forever, args=(0.01,), daemon=True).start()
        address = f"127.0.0.1:{registry.server_port}"
        configure(auths={address: {"auth": login}})
        with pytest.raises((InputError, MachineError), match="NEARPROOF_SHARE_LOGINS=1"):
            build_own(f"FROM {address}/private")
        assert heard and not any(heard)
        monkeypatch.setenv("NEARPROOF_SHARE_LOGINS", "1")
        with pytest.raises((InputError, MachineError)):
            build_own(f"FROM {address}/private")
        registry.shutdown()
    assert f"Basic {login}" in heard


def test_our_steps_get_the_logins_and_neither_a_layer_nor_a_requirement_does(
    engine, secret, monkeypatch
):
    """Short steps stand in for the Dockerfile's. Ours encodes what it finds."""
    dockerfile = (
        "ARG BASE_IMAGE\nFROM $BASE_IMAGE AS toolchain\nCOPY requirements/pip /pip\n"
        'RUN . /pip/logins.sh; echo $PIP_EXTRA_INDEX_URL $https_proxy $(cat "$PIP_CLIENT_CERT") '
        f"| tr 0-9a-f g-v > /ours # {uuid.uuid4()}\n"
        f"FROM toolchain AS with-requirements\n{LOOK}"
    )
    monkeypatch.setattr(build, "read_sources", lambda _: {"Dockerfile": dockerfile.encode()})

    image = build.ensure_image(engine, "logins", ["theirs"])

    layers = [step["Id"] for step in engine.api.history(image.id) if step["Id"] != "<missing>"]
    seen = read(engine, image.id, "cat /seen") + repr([*map(engine.api.inspect_image, layers)])
    ours = read(engine, image.id, "tr g-v 0-9a-f < /ours")
    engine.images.remove(image.tag)
    assert ours.count(secret) == 3
    assert "https_proxy=http://proxy.invalid" in seen
    assert secret not in seen
