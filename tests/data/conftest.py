import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from tests.data.files import BASE, QUERIES


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NEARPROOF_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def saved_vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("base.npy", BASE)
    np.save("queries.npy", QUERIES)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.ranges.append(self.headers["Range"])
        body = site.files.get(self.path[1:])
        if body is None:
            return self.send_error(403)
        asked = self.headers["Range"] if site.resumes else None
        first, _, last = (asked or "bytes=0-")[6:].partition("-")
        start, body = int(first), body[: int(last) + 1] if last else body
        if start >= len(body):
            self.send_response(416)
            self.send_header("Content-Range", f"bytes */{len(body)}")
            return self.end_headers()
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        self.wfile.write(body[start : site.cut_at][: site.cut_every])

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    """A loopback web server whose attributes say what it holds and how it fails."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.ranges = {}, []
        server.resumes, server.cut_at, server.cut_every = True, None, None
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
