"""An entry's Dockerfile that needs BuildKit."""

import subprocess

import docker
import pytest

from nearproof.errors import InputError, MachineError
from nearproof.progress import silent
from nearproof.sandbox.images.buildkit import line_for_buildkit
from nearproof.sandbox.images.own import build_own_image

DOCKERFILE = """
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}
COPY --chmod=700 script /script
RUN --mount=type=cache,target=/cache sh /script
WORKDIR /built
"""


@pytest.mark.parametrize(
    "line",
    [
        "RUN --mount=type=cache,target=/root/.cache pip install .",
        "copy --from=build --chmod=755 /a /b",
        "COPY --link . .",
        "RUN <<EOF",
        "RUN python3 <<-'END'",
        "ARG TARGETARCH",
        "FROM --platform=$BUILDPLATFORM rust",
    ],
)
def test_the_line_that_needs_it_is_found(line):
    assert line_for_buildkit(f"FROM scratch\n{line}\n") == line
    assert line_for_buildkit(line.replace(" ", " \\\n# why\n  ", 1)) == line


@pytest.mark.parametrize(
    "line",
    [
        "# syntax=docker/dockerfile:1",
        "# RUN --mount=type=cache,target=/x true",
        "COPY --from=build --chown=1:1 /a /b",
        "RUN apt-get install \\\n  --yes gcc",
        "RUN echo $((1<<4)) && cat <<<word",
        "ARG TARGETARCH=amd64",
    ],
)
def test_other_dockerfiles_stay_with_the_classic_builder(line):
    assert line_for_buildkit(f"FROM scratch\n{line}\n") is None


@pytest.fixture
def build(tmp_path, docker_runner):
    def build_it(script, progress=silent):
        (tmp_path / "Own").write_text(DOCKERFILE)
        (tmp_path / "script").write_text(script)
        return build_own_image(docker.from_env(), tmp_path, "Own", progress)

    return build_it


@pytest.mark.docker
def test_buildx_builds_it_and_its_steps_and_failures_are_shown(build):
    if subprocess.run("docker buildx version", shell=True, capture_output=True).returncode:
        pytest.skip("there is no docker buildx")
    shown = []
    _, defaults = build("test -d /cache", lambda what, *_: shown.append(what))
    assert defaults.cwd == "/built"
    assert any("step 3 of 4: RUN --mount=type=cache" in what for what in shown)
    with pytest.raises(InputError, match=r"(?s)does not build.*no such compiler"):
        build("echo no such compiler; exit 1")


@pytest.mark.docker
@pytest.mark.parametrize("command", [None, "echo 'the buildx component is missing or broken'"])
def test_without_buildx_the_error_names_the_line_and_the_remedy(
    build, command, tmp_path_factory, monkeypatch
):
    folder = tmp_path_factory.mktemp("bin")
    if command:
        (folder / "docker").write_text(f"#!/bin/sh\n{command}; exit 1")
        (folder / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    with pytest.raises(MachineError, match=r"`COPY --chmod=700 .*needs BuildKit.*Install .*buildx"):
        build("true")
