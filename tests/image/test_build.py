"""The real Dockerfile, on the real engine."""

import hashlib
import json
import subprocess
import sys
import threading
import uuid
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from nearproof.errors import InputError, MachineError
from nearproof.index import _native
from nearproof.sandbox.images import build, context
from nearproof.sandbox.images.build import ensure_image
from nearproof.sandbox.images.network import build_network

pytestmark = pytest.mark.docker

TASK = "Image's test"
ENGINE_IN_IMAGE = "/opt/nearproof/pipeline/nearproof/index/_native*.so"
DESCRIBE_SYSTEM = "import os, sys; print(sys.version_info[:2], os.confstr('CS_GNU_LIBC_VERSION'))"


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


@pytest.fixture(scope="module")
def edited(engine, plain):
    """With one more module, and a gold file that only the Dockerfile can keep from Compose."""
    added = {"pipeline/nearproof/edit.py": f"# {uuid.uuid4()}".encode(), "tasks/gt100": b"gold"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "read_sources", lambda lines: context.read_sources(lines) | added)
        return ensure_image(engine, TASK)


def test_a_python_edit_keeps_the_layers_of_the_dependencies(engine, plain, edited):
    def heavy(image):
        return {step["Id"] for step in engine.api.history(image.id) if step["Size"] > 20e6}

    assert edited.id != plain.id
    assert heavy(edited) == heavy(plain) != set()


def test_a_file_with_no_suffix_is_dropped(engine, edited):
    files = run(engine, edited, "find", "/opt/nearproof", "-name", "edit.py", "-o", "-name", "gt*")
    assert files == "/opt/nearproof/pipeline/nearproof/edit.py\n"


@pytest.mark.usefixtures("prebuilt")
def test_the_hosts_engine_is_taken_where_it_loads(engine, plain):
    theirs = run(engine, plain, "python", "-c", DESCRIBE_SYSTEM)
    if theirs != subprocess.check_output([sys.executable, "-c", DESCRIBE_SYSTEM], text=True):
        pytest.skip("this host's Python or glibc is not the image's")
    digest = run(engine, plain, "sh", "-c", f"sha256sum < $(ls {ENGINE_IN_IMAGE})").split()[0]
    assert digest == hashlib.sha256(Path(_native.__file__).read_bytes()).hexdigest()


def test_an_engine_that_does_not_load_is_compiled_again_in_the_image(engine, plain, monkeypatch):
    foreign = {"pipeline/nearproof/index/_native.abi3.so": b"made for another system"}
    monkeypatch.setattr(build, "read_prebuilt", lambda _: foreign)

    image = ensure_image(engine, TASK)

    run(engine, image, "python", "-c", "import nearproof.index._native")
    monkeypatch.setattr(build, "run_build", None)  # and the failed try is not repeated
    assert ensure_image(engine, TASK) == image


def metadata(engine, image):
    built = engine.images.get(image.id)
    return json.dumps([built.attrs, built.history()])


def test_a_proxy_reaches_the_build_and_stays_out_of_the_image(engine, plain, monkeypatch):
    # One short step stands in for ours.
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
        threading.Thread(target=index.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("PIP_INDEX_URL", f"http://ann:hunter2@127.0.0.1:{index.server_port}")
        with pytest.raises(MachineError, match="No matching distribution") as raised:
            ensure_image(engine, TASK, ["threadpoolctl"])
        index.shutdown()

    assert f"Basic {b64encode(b'ann:hunter2').decode()}" in logins
    assert "hunter2" not in str(raised.value)
