"""Where the base image comes from, with a registry on loopback."""

import gzip
import hashlib
import io
import json
import os
import tarfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nearproof.errors import InputError, MachineError
from nearproof.progress import silent
from nearproof.sandbox.images import base

pytestmark = pytest.mark.docker


def sha256(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@pytest.fixture
def root_archive():
    """A file system that no other image has."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(uuid.uuid4().hex))
    return buffer.getvalue()


@pytest.fixture
def registry(root_archive):
    """The address of a registry with the image `present:1`, and `cut:1` whose layer is damaged."""
    kind = "application/vnd.docker."
    layer = gzip.compress(root_archive)
    root = {"type": "layers", "diff_ids": [sha256(root_archive)]}
    config = json.dumps({"os": "linux", "config": {}, "rootfs": root}).encode()

    def entry(media_type, content):
        return {"mediaType": kind + media_type, "size": len(content), "digest": sha256(content)}

    manifest_type = kind + "distribution.manifest.v2+json"
    manifest = {
        "schemaVersion": 2,
        "mediaType": manifest_type,
        "config": entry("container.image.v1+json", config),
        "layers": [entry("image.rootfs.diff.tar.gzip", layer)],
    }
    listing = json.dumps(manifest).encode()
    pages = {f"/v2/present/blobs/{sha256(blob)}": blob for blob in (config, layer)}
    pages |= {f"/v2/present/manifests/{name}": listing for name in ("1", sha256(listing))}
    pages |= {f"/v2/cut/manifests/{name}": listing for name in ("1", sha256(listing))}
    pages |= {f"/v2/cut/blobs/{sha256(config)}": config, f"/v2/cut/blobs/{sha256(layer)}": b"cut"}
    pages["/v2/"] = b"{}"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page = pages.get(self.path, b"")
            self.send_response(200 if page else 404)
            self.send_header("Content-Type", manifest_type)
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(page)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def own_names(engine, registry, monkeypatch):
    monkeypatch.delenv(base.BASE_VARIABLE, raising=False)
    monkeypatch.setattr(base, "PULLED_BASE", f"{registry}/absent:1")
    monkeypatch.setattr(base, "LOCAL_BASE", f"nearproof-test-base:{uuid.uuid4().hex}")
    yield
    for name in (f"{registry}/present:1", base.LOCAL_BASE):
        if base.find_image(engine, name):
            engine.images.remove(name)


@pytest.fixture
def mmdebstrap(tmp_path, monkeypatch):
    """Puts a script in the real tool's place, which would take a minute."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(script):
        (tmp_path / "mmdebstrap").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "mmdebstrap").chmod(0o755)

    return install


def test_the_base_is_pulled_where_a_registry_answers(engine, registry, root_archive, monkeypatch):
    monkeypatch.setattr(base, "PULLED_BASE", f"{registry}/present:1")
    assert base.ensure_base(engine, silent).attrs["RootFS"]["Layers"] == [sha256(root_archive)]


def test_a_named_base_is_pulled_in_place_of_the_usual_one(engine, registry, monkeypatch):
    monkeypatch.setenv(base.BASE_VARIABLE, f"{registry}/present:1")
    assert base.ensure_base(engine, silent).tags == [f"{registry}/present:1"]


def test_a_named_base_that_is_missing_is_not_replaced(engine, registry, monkeypatch):
    monkeypatch.setenv(base.BASE_VARIABLE, f"{registry}/mistyped:1")
    with pytest.raises(MachineError, match=r"NEARPROOF_BASE_IMAGE names .*mistyped"):
        base.ensure_base(engine, silent)


def test_without_a_registry_the_base_is_made_here_once(engine, mmdebstrap, root_archive, tmp_path):
    (tmp_path / "made.tar").write_bytes(root_archive)
    mmdebstrap(f"mv '{tmp_path}/made.tar' root.tar")
    said = []

    made = base.ensure_base(engine, lambda what, *_: said.append(what))

    assert made.attrs["RootFS"]["Layers"] == [sha256(root_archive)]
    assert "Making a base image" in said[-1]
    assert base.ensure_base(engine, silent).id == made.id


def test_a_failed_bootstrap_gives_its_cause_and_a_way_out(engine, mmdebstrap):
    mmdebstrap("echo 'E: no mirror' >&2; exit 1")
    with pytest.raises(MachineError, match=r"(?s)pulled \(.*404.*E: no mirror.*docker load"):
        base.ensure_base(engine, silent)


def test_a_pull_that_fails_midway_quotes_the_engine(engine, registry, monkeypatch):
    monkeypatch.setenv(base.BASE_VARIABLE, f"{registry}/cut:1")
    with pytest.raises(MachineError, match=r"could not pull: .*verification failed"):
        base.ensure_base(engine, silent)


def test_a_mirrors_login_is_not_built_into_the_base(engine, registry, mmdebstrap, monkeypatch):
    mmdebstrap("exit 1")
    monkeypatch.setenv(base.MIRROR_VARIABLE, f"http://ann:hunter2@{registry}/debian")
    with pytest.raises(InputError, match="holds a login"):
        base.ensure_base(engine, silent)
