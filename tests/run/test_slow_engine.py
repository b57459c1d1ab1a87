"""The real engine, behind a relay that holds some requests back or refuses them."""

import os
import select
import signal
import socket
import socketserver
import tempfile
import threading
import time
from pathlib import Path

import docker
import pytest

pytestmark = pytest.mark.docker
ENGINE = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")
REFUSAL = b"HTTP/1.1 500 Busy\r\nContent-Length: 4\r\n\r\nbusy"


class Relay(socketserver.BaseRequestHandler):
    """Shows each request to the server's `meddle`, which may give the answer in its place."""

    def handle(self):
        with socket.socket(socket.AF_UNIX) as engine:
            engine.connect(ENGINE)
            other = {self.request: engine, engine: self.request}
            while True:
                for end in select.select(other, [], [])[0]:
                    if not (chunk := end.recv(1 << 16)):
                        return
                    if end is self.request and (answer := self.server.meddle(chunk, engine)):
                        end.sendall(answer)
                    else:
                        other[end].sendall(chunk)


@pytest.fixture
def relay():
    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.ThreadingUnixStreamServer(str(Path(folder, "engine")), Relay) as server,
    ):
        server.daemon_threads, server.meddle = True, lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def runner(docker_runner, relay, leftover_containers, monkeypatch):
    client = docker.DockerClient(f"unix://{relay.server_address}")
    monkeypatch.setattr(docker_runner, "_client", client)
    yield docker_runner
    for container in leftover_containers():
        docker.from_env().api.remove_container(container["Id"], force=True)


@pytest.mark.parametrize("delay_s", [0, 60], ids=["refuses", "is slow"])
def test_an_engine_that_does_not_remove_the_container_changes_no_verdict(
    run, submit, relay, runner, monkeypatch, delay_s
):
    def meddle(request, engine):
        if request.startswith(b"DELETE"):
            time.sleep(delay_s)
            return REFUSAL

    def impatiently(*arguments, **options):
        runner._client.api.timeout = 0.3
        remove(*arguments, **options)

    relay.meddle, remove = meddle, runner._client.api.remove_container
    monkeypatch.setattr(runner._client.api, "remove_container", impatiently)
    result = run(submit("def add(self, xb): time.sleep(60)"), limits={"timeout_s": 0.2})
    assert (result.status, result.machine_fault) == ("timeout", False)


def test_an_interrupt_while_the_container_is_created_leaves_none_behind(
    run, submit, relay, leftover_containers
):
    def meddle(request, engine):
        if b"HostConfig" in request:  # the body, without which the engine would make nothing
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.5)
            engine.sendall(request)
            answer = engine.recv(1 << 16)
            created.set()
            return answer

    relay.meddle, created = meddle, threading.Event()
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as the command line does
    try:
        assert run(submit()).status == "interrupted"
    finally:
        signal.signal(signal.SIGTERM, before)
    assert created.wait(60)
    assert leftover_containers() == []
