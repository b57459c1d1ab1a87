"""The real Dockerfile, on the real engine."""

import json
import shutil
import threading
import uuid
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from nearproof.errors import InputError, MachineError
from nearproof.paths import PACKAGE
from nearproof.sandbox.images import build, context
from nearproof.sandbox.images.build import ensure_image
from nearproof.sandbox.images.network import build_network

pytestmark = pytest.mark.docker

TASK = "Image's test"


def run(engine, image, *command):
    options = {"user": "4321:4321", "read_only": True, "network_mode": "none", "remove": True}
    return engine.containers.run(image.id, list(command), **options).decode()


@pytest.fixture(scope="module")
def plain(engine):
    yield ensure_image(engine, TASK)
    for image in engine.images.list("nearproof-image-s-test"):
        for tag in image.tags:
            if tag.startswith("nearproof-image-s-test:"):
                engine.images.remove(tag, noprune=True)


def test_a_second_call_builds_nothing(engine, plain):
    said = []
    assert ensure_image(engine, TASK, [], lambda *report: said.append(report)) == plain
    assert not [what for what, *_ in said if what.startswith("Building")]


def test_any_user_can_run_it_on_a_read_only_root(engine, plain):
    assert "Usage: nearproof" in run(engine, plain, "nearproof", "--help")
    check = (
        "import os, shutil, faiss, nearproof.index._native, nearproof.sandbox.guest as stage\n"
        "from nearproof.paths import TASKS\n"
        "print(os.path.exists(stage.__cached__), (TASKS / 'sift1m/task.yaml').exists())\n"
        "print(shutil.which('cc'), shutil.which('g++'))"
    )
    assert run(engine, plain, "python", "-c", check).split() == ["True", "True", "None", "None"]


def test_a_python_edit_changes_only_the_top_layers(engine, plain, tmp_path, monkeypatch):
    edited = shutil.copytree(PACKAGE, tmp_path / "nearproof")
    (edited / "edit.py").write_text(f"print({uuid.uuid4().hex!r})")
    monkeypatch.setattr(context, "PACKAGE", edited)

    image = ensure_image(engine, TASK)

    old, new = (engine.images.get(each.id).attrs["RootFS"]["Layers"] for each in (plain, image))
    assert old[:-2] == new[:-2]
    assert old[-2] != new[-2]


def metadata(engine, image):
    built = engine.images.get(image.id)
    return json.dumps([built.attrs, built.history()])


def test_a_proxy_reaches_the_build_and_stays_out_of_the_image(engine, plain, monkeypatch):
    # A first proxy makes the engine repeat every step, so one short step stands in for ours.
    # Docker keeps a proxy only for a Dockerfile that names it.
    assert b"_proxy" not in context.read_sources([])["Dockerfile"].lower()
    step = f"RUN env | grep -i proxy > /seen # {uuid.uuid4().hex}"
    dockerfile = f"ARG BASE_IMAGE\nFROM $BASE_IMAGE\n{step}".encode()
    monkeypatch.setattr(build, "read_sources", lambda _: {"Dockerfile": dockerfile})
    secret = uuid.uuid4().hex
    monkeypatch.setenv("no_proxy", f"{secret}.example")

    image = ensure_image(engine, TASK)

    assert f"no_proxy={secret}.example" in run(engine, image, "cat", "/seen")
    assert secret not in metadata(engine, image)


def test_requirements_are_installed_and_no_setting_is_left(engine, plain):
    image = ensure_image(engine, TASK, ["# an older one than ours", "threadpoolctl==3.4.0"])

    version = "import threadpoolctl; print(threadpoolctl.__version__)"
    assert run(engine, image, "python", "-c", version) == "3.4.0\n"

    assert "PIP_" not in metadata(engine, image)
    sent = {Path(name).name for name in build_network().files}
    files = run(engine, image, "sh", "-c", "find / -xdev -type f 2>/dev/null; true").splitlines()
    assert "/opt/venv/requirements.txt" in files
    assert not [name for name in files if Path(name).name in sent]


def test_a_requirement_that_cannot_be_met_is_the_submissions_fault(engine, plain):
    with pytest.raises(InputError, match=r"No matching distribution found for threadpoolctl==0\.0"):
        ensure_image(engine, TASK, ["threadpoolctl==0.0"])


def test_the_users_index_is_asked_and_its_refusal_is_the_machines_fault(engine, plain, monkeypatch):
    logins = []

    class Refuses(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(self.headers["Authorization"])
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Refuses) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        monkeypatch.setenv("PIP_INDEX_URL", f"http://ann:hunter2@127.0.0.1:{index.server_port}")
        with pytest.raises(MachineError, match="No matching distribution") as raised:
            ensure_image(engine, TASK, ["threadpoolctl"])
        index.shutdown()

    assert f"Basic {b64encode(b'ann:hunter2').decode()}" in logins
    assert "hunter2" not in str(raised.value)
