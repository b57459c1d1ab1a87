"""Which builder gets an entry's own Dockerfile."""

import os
import socket
import subprocess

import docker
import pytest

from nearproof.errors import InputError, MachineError
from nearproof.paths import PROJECT
from nearproof.progress import silent
from nearproof.sandbox.images.base import ensure_base
from nearproof.sandbox.images.own import build_own_image

pytestmark = pytest.mark.docker

START = "ARG BASE_IMAGE=debian:bookworm-slim\nFROM ${BASE_IMAGE}\n"
MOUNTS = f"{START}COPY --chmod=700 script /script\nRUN --mount=type=cache,target=/cache sh /script"


@pytest.fixture
def build(tmp_path, docker_runner):
    def build_it(dockerfile, script="true", progress=silent):
        (tmp_path / "Own").write_text(f"{dockerfile}\nWORKDIR /built")
        (tmp_path / "script").write_text(script)
        return build_own_image(docker.from_env(), tmp_path, "Own", progress)[1].cwd

    return build_it


@pytest.fixture
def buildkit():
    if subprocess.run("docker buildx version", shell=True, capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs docker buildx")


@pytest.mark.usefixtures("buildkit")
def test_its_steps_and_failures_are_shown(build):
    shown = []
    assert build(MOUNTS, "test -d /cache", lambda what, *_: shown.append(what)) == "/built"
    assert any("step 3 of 4: RUN --mount=type=cache" in what for what in shown)
    with pytest.raises(InputError, match=r"(?s)does not build.*no such compiler"):
        build(MOUNTS, "echo no such compiler; exit 1")


@pytest.mark.usefixtures("buildkit")
def test_a_dockerfile_with_none_of_buildkits_own_syntax_gets_it_too(build):
    unused_stage = "FROM scratch AS unused\nCOPY gone /\n"
    assert build(f"{unused_stage}FROM scratch\nCOPY script none* /") == "/built"


@pytest.mark.usefixtures("buildkit")
def test_a_frontend_that_cannot_be_pulled_gives_way_to_the_engines_own(build):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        syntax = f"# syntax=127.0.0.1:{closed.getsockname()[1]}/dockerfile:1\n"
        assert build(f"{syntax}FROM scratch\nCOPY --chmod=700 script /") == "/built"
        with pytest.raises(MachineError, match="`# syntax=` line could not be pulled"):
            build(f"{syntax}FROM scratch\nCOPY --of-the-future script /")


@pytest.mark.usefixtures("buildkit")
def test_an_export_that_was_edited_may_use_buildkits_syntax(build):
    first_line = (PROJECT / "Dockerfile").read_text().partition("\n")[0]
    assert build(f"{first_line}\n{MOUNTS}") == "/built"


def test_an_image_may_be_named_by_its_id(build, engine):
    assert build(f"FROM {ensure_base(engine, silent).id}") == "/built"


@pytest.mark.parametrize("command", [None, "echo 'the buildx component is missing or broken'"])
def test_without_buildx_only_a_failed_command_is_the_entrys_fault(
    build, command, tmp_path_factory, monkeypatch
):
    folder = tmp_path_factory.mktemp("bin")
    if command:
        (folder / "docker").write_text(f"#!/bin/sh\n{command}; exit 1")
        (folder / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    assert build(START) == "/built"
    with pytest.raises(MachineError, match=r"Install .*buildx.*It said: .*(chmod|mount)"):
        build(MOUNTS)
    with pytest.raises(InputError, match=r"does not build.*Install .*buildx"):
        build(f"{START}RUN false")
