"""Which runner a run gets, and what it makes of the engine's answers. The engines are stand-ins."""

import json
import os
import socket
import socketserver
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from nearproof.errors import MachineError
from nearproof.sandbox.engines import choose_runner, connection
from nearproof.sandbox.engines.traits import read_traits
from nearproof.spec.limits import Limits

LIMITS = Limits(
    cpus=1, memory_bytes=1 << 30, storage_bytes=0, pids=9, build_timeout_s=1, search_timeout_s=1
)
INFO = {"ServerVersion": "5.4.2", "CgroupVersion": "2", "NCPU": 2, "MemTotal": 1 << 31}
INFO["DockerRootDir"] = "/var/lib/containers/storage"


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """A machine with no programs, whose usual sockets are `docker` and `podman` in this folder."""
    with tempfile.TemporaryDirectory() as name:
        usual = [(Path(name, "docker"), "absent"), (Path(name, "podman"), "test-podman")]
        monkeypatch.setattr(connection, "_usual_sockets", lambda: usual)
        monkeypatch.setitem(connection._HOW_TO_START, "test-podman", "Podman is off")
        for variable in ("DOCKER_HOST", "DOCKER_CONTEXT"):
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("DOCKER_CONFIG", name)
        monkeypatch.setenv("PATH", name)
        yield Path(name)


def install(program, text="exit 1"):
    program.write_text(f"#!/bin/sh\n{text}\n")
    program.chmod(0o755)


@contextmanager
def engine(path, product="Engine", controllers=(), **info):
    answers = {
        "version": {"ApiVersion": "1.41", "Components": [{"Name": product}]},
        "info": {**INFO, "KernelVersion": os.uname().release, **info},
        "libpod/info": {"host": {"cgroupControllers": controllers}},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers[self.path.split("/", 2)[-1]]
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(answer).encode())

    with socketserver.UnixStreamServer(str(path), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield
        finally:
            server.shutdown()


def test_the_local_runner_is_never_the_best_one():
    with pytest.raises(MachineError, match="no container engine is here"):
        choose_runner(None)


def test_a_slow_engine_is_not_taken_for_none(folder, monkeypatch):
    monkeypatch.setattr(connection, "ANSWER_TIMEOUT_S", 0.1)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(folder / "docker"))
        silent.listen()
        with pytest.raises(MachineError, match=r"did not answer within 0\.1 s"):
            choose_runner(None)


def test_nor_is_one_that_has_stopped_and_left_its_socket(folder):
    with socket.socket(socket.AF_UNIX) as left:
        left.bind(str(folder / "docker"))
    with pytest.raises(MachineError, match="start it"):
        choose_runner(None)


def test_nor_is_one_that_is_installed_and_off_but_apptainer_may_take_its_place(folder):
    install(folder / "test-podman")
    with pytest.raises(MachineError, match="Podman is off"):
        choose_runner(None)
    install(folder / "apptainer")
    assert choose_runner(None).name == "apptainer"


def test_nor_is_one_that_docker_host_names(folder, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/colima")
    with pytest.raises(MachineError, match=r"DOCKER_HOST \(.*colima\): start it"):
        choose_runner(None)


def test_nor_is_the_engine_of_the_current_context(folder):
    (folder / "config.json").write_text('{"currentContext": "desktop"}')
    connection.docker.ContextAPI.create_context("desktop", host=f"unix://{folder}/desktop")
    with pytest.raises(MachineError, match="context 'desktop': start it"):
        choose_runner(None)
    with engine(folder / "desktop"):
        assert choose_runner(None).name == "docker"


def test_an_engine_on_another_kernel_is_refused_with_what_to_do(folder):
    with (
        engine(folder / "docker", KernelVersion="6.10.14-linuxkit"),
        pytest.raises(MachineError, match=r"6\.10\.14-linuxkit.*docker compose up"),
    ):
        choose_runner(None)


def test_podman_is_found_named_and_asked_for_the_cpu_limit_that_it_can_set(folder):
    security = ["name=seccomp,profile=default", "name=rootless"]
    with engine(folder / "podman", "Podman Engine", ["cpu", "memory"], SecurityOptions=security):
        traits, options = (
            read_traits(connection.connect()),
            choose_runner(None)._confinement(LIMITS, [0]),
        )
    assert traits.description == "Podman 5.4.2, rootless, cgroup v2"
    assert (options["nano_cpus"], "cpuset_cpus" in options) == (10**9, False)


def test_selinux_and_userns_remap_are_turned_off_for_a_stage(folder):
    with engine(folder / "docker", SecurityOptions=["name=selinux", "name=userns"]):
        options = choose_runner(None)._confinement(LIMITS, [0])
    assert options["security_opt"] == ["no-new-privileges", "label=disable"]
    assert options["userns_mode"] == "host"


def test_a_credential_helper_that_fails_costs_only_its_own_logins(folder, caplog):
    install(folder / "docker-credential-broken")
    install(folder / "docker-credential-good", """echo '{"Username": "u", "Secret": "s"}'""")
    helpers = {"good.example": "good", "gone.example": "absent"}
    (folder / "config.json").write_text(
        json.dumps({"credsStore": "broken", "credHelpers": helpers})
    )
    with engine(folder / "docker"), pytest.warns(UserWarning, match="absent"):
        logins = connection.connect().api._auth_configs
        assert list(logins.get_all_credentials()) == ["good.example"]
        assert logins.resolve_authconfig("docker.io") is None
    assert "docker-credential-broken fails" in caplog.text
