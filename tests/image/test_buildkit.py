"""Which builder gets an entry's own Dockerfile."""

import os
import secrets
import socket
import subprocess
import time

import docker
import pytest

from nearproof.errors import InputError, MachineError
from nearproof.paths import PROJECT
from nearproof.progress import silent
from nearproof.sandbox.images import own
from nearproof.sandbox.images.base import ensure_base
from nearproof.sandbox.images.own import build_own_image
from nearproof.sandbox.runner import BuildTerms

pytestmark = pytest.mark.docker

START = "ARG BASE_IMAGE=debian:bookworm-slim\nFROM ${BASE_IMAGE}\n"
MOUNTS = f"{START}COPY --chmod=700 script /script\nRUN --mount=type=cache,target=/cache sh /script"


@pytest.fixture(autouse=True)
def without_the_supervisor(monkeypatch):
    """Nothing here starts the image, and that layer takes most of a small build's time."""
    monkeypatch.setattr(own, "_with_supervisor", lambda client, theirs, *_: theirs)


@pytest.fixture
def build(tmp_path, docker_runner):
    def build_it(dockerfile, script="true", progress=silent, **terms):
        (tmp_path / "Own").write_text(f"{dockerfile}\nWORKDIR /built")
        (tmp_path / "script").write_text(script)
        return build_own_image(
            docker.from_env(), tmp_path, "Own", progress, terms=BuildTerms(**terms)
        )[1].cwd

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


@pytest.fixture(params=["buildkit", "classic"])
def start(request, engine, buildkit):
    return START if request.param == "buildkit" else f"FROM {ensure_base(engine, silent).id}\n"


def test_a_build_that_hangs_in_silence_is_ended_and_leaves_its_log(build, start, tmp_path_factory):
    log, nap = tmp_path_factory.mktemp("run") / "image.log", f"sleep 99{os.getpid()}"
    with pytest.raises(InputError, match=r"ran past its 6 s, step 2 of 3: RUN echo"):
        build(f"{start}RUN echo $((6 * 7))nd try && {nap}", log=log, timeout_s=6)
    assert "42nd try" in log.read_text()
    for _ in range(300):
        if subprocess.run(["pgrep", "-xf", nap], capture_output=True).returncode:
            return
        time.sleep(0.1)
    pytest.fail("the step still runs")


def test_a_new_commit_in_a_new_folder_repeats_only_the_steps_that_it_changed(
    start, engine, docker_runner, tmp_path
):
    steps = "COPY lock /\nRUN echo fetched $((6 * 7))\nCOPY code /\nRUN echo compiled $((6 * 7))"
    lock, said = secrets.token_hex(), []
    for commit in map(tmp_path.joinpath, "ab"):
        commit.mkdir()
        for name, text in {"Dockerfile": start + steps, "lock": lock, "code": commit.name}.items():
            (commit / name).write_text(text)
        terms = BuildTerms(commit.with_suffix(".log"))
        build_own_image(engine, commit, "Dockerfile", silent, terms=terms)
        said.append([f"{word} 42" in terms.log.read_text() for word in ("fetched", "compiled")])
    assert said == [[True, True], [False, True]]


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
