"""The official sets by name, from a loopback server that answers as the Hub does."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import h5py
import pytest

REPOSITORY = "/datasets/SISAP-Challenges/SISAP2026/resolve/main/"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.files.get(self.path)
        self.send_response(self.server.status or (200 if body else 404))
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("Content-Length", str(len(body or b"")))
        if body:
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        elif not self.server.status:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return body

    def do_GET(self):
        self.server.fetched.append(self.path)
        self.server.tokens.append(self.headers["Authorization"])
        if self.path.startswith("/datasets") and self.server.redirects:
            self.send_response(302)
            self.send_header("Location", f"/store{self.path}")
            return self.end_headers()
        body = self.server.files[self.path.removeprefix("/store")]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        self.server.sent += self.wfile.write(body[start : self.server.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.fetched, server.status = {}, [], None
        server.tokens, server.redirects, server.cut_at, server.sent = [], False, None, 0
        settings = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_TOKEN": "made-up",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NEARPROOF_CACHE": str(tmp_path / "cache"),
            "no_proxy": "127.0.0.1",
            "COLUMNS": "500",
        }
        server.nearproof = lambda *words: subprocess.run(
            [sys.executable, "-m", "nearproof", *words],
            env=settings,
            capture_output=True,
            text=True,
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("place", ["llama-dev/llama-dev.h5", "llama-dev.h5"])
def test_a_set_is_fetched_once_from_either_place(hub, official, tmp_path, place):
    with h5py.File(tmp_path / "sent.h5", "w") as file:
        file["train"], file["test/queries"] = official.base, official.queries
        file["test/knns"] = official.truth + 1
    hub.files[REPOSITORY + place] = (tmp_path / "sent.h5").read_bytes()
    assert "1,500 x 24" in hub.nearproof("data", "llama-dev").stdout
    hub.status = 403
    assert "1,500 x 24" in hub.nearproof("data", "llama-dev").stdout
    assert hub.fetched.count(REPOSITORY + place) == 1


def test_a_download_that_was_cut_resumes_and_leaves_no_part(hub, official, tmp_path):
    with h5py.File(tmp_path / "sent.h5", "w") as file:
        file["train"], file["test/queries"] = official.base, official.queries
    body = hub.files[REPOSITORY + "llama-dev.h5"] = (tmp_path / "sent.h5").read_bytes()
    hub.redirects, hub.cut_at = True, 50_000
    assert "stopped after 50,000 bytes" in hub.nearproof("data", "llama-dev").stderr
    hub.cut_at = None
    assert "1,500 x 24" in hub.nearproof("data", "llama-dev").stdout
    assert hub.sent == len(body)
    kept = [path for path in (tmp_path / "cache/downloads").rglob("*") if path.is_file()]
    assert [path.read_bytes() for path in kept] == [body]
    asked = zip(hub.fetched, hub.tokens, strict=True)
    assert {(path.split("/")[1], token) for path, token in asked} == {
        ("datasets", "Bearer made-up"),
        ("store", None),
    }


def test_a_graph_of_2025_comes_with_its_truth_from_a_second_file(hub, official, tmp_path):
    arrays = {"": ("train", official.base), "allknn-": ("knns", official.graph + 1)}
    for prefix, (key, array) in arrays.items():
        with h5py.File(tmp_path / "sent.h5", "w") as file:
            file[key] = array
        place = f"{REPOSITORY.replace('2026', '2025')}{prefix}benchmark-dev-gooaq.h5"
        hub.files[place] = (tmp_path / "sent.h5").read_bytes()
    assert "k = 15" in hub.nearproof("data", "gooaq").stdout
    assert set(hub.files) <= set(hub.fetched)


@pytest.mark.parametrize(("status", "cause"), [(None, "it has no file"), (403, "403")])
def test_a_failure_is_the_machines_and_says_where_to_put_the_file(hub, status, cause):
    hub.status = status
    ended = hub.nearproof("data", "llama-dev")
    assert ended.returncode == 3
    assert cause in ended.stderr
    assert "SISAP2026/llama-dev/llama-dev.h5" in ended.stderr
