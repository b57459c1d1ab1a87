"""An entry's image runs as under `docker run`: as its user, in its home, and writable."""

import os
import time
from dataclasses import replace

import pytest

from nearproof.progress import silent
from nearproof.runs.kind import load_task
from nearproof.sandbox.files import owners
from nearproof.sandbox.guest.account import Account, find_account
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.runner import Mount, StageSpec
from nearproof.sandbox.session import open_stage
from nearproof.spec.limits import Overrides, resolve_limits

DOCKERFILE = """
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}
RUN useradd --uid 4321 --groups staff --create-home app && echo unpacked > /tmp/model
VOLUME /store
"""
PASSWD = "root:x:0:0::/root:/bin/sh\n# a comment\napp:x:1000:100::/home/app:/bin/sh\n"
GROUP = "users:x:100:\nstaff:x:50:other,app\n"


@pytest.mark.parametrize(
    ("user", "account"),
    [
        ("", Account(0, 0, (), "/root")),
        ("app", Account(1000, 100, (50,), "/home/app")),
        ("1000", Account(1000, 100, (50,), "/home/app")),
        ("app:staff", Account(1000, 50, (), "/home/app")),
        ("7", Account(7, 0, (), "/")),
        ("7:8", Account(7, 8, (), "/")),
    ],
)
def test_a_user_is_read_as_docker_reads_it(tmp_path, user, account):
    (tmp_path / "passwd").write_text(PASSWD)
    (tmp_path / "group").write_text(GROUP)
    assert find_account(user, tmp_path) == account


@pytest.mark.parametrize("user", ["ghost", "0:ghost"])
def test_an_unknown_name_is_refused(tmp_path, user):
    with pytest.raises(LookupError, match="'ghost'"):
        find_account(user, tmp_path)


@pytest.fixture(scope="module")
def app(docker_runner, tmp_path_factory):
    """A runner whose image has `USER app`."""
    folder, runner = tmp_path_factory.mktemp("app"), type(docker_runner)()
    (folder / "Dockerfile").write_text(DOCKERFILE + "USER app")
    runner.prepare_own(folder, "Dockerfile", silent)
    return runner


@pytest.fixture
def stage(app, tmp_path):
    """Opens a stage that runs a script, may write in /out, and may store 1 MiB."""
    (tmp_path / "out").mkdir(0o700)
    (tmp_path / "private").write_text("input\n")
    (tmp_path / "private").chmod(0o600)
    mounts = {"out": Mount(tmp_path / "out", True, "/out"), "in": Mount(tmp_path / "private")}
    limits = resolve_limits(load_task("sift1m").limits, app.host(), Overrides(memory_bytes=1 << 28))
    limits = replace(limits, storage_bytes=1 << 20)

    def open_it(script):
        spec = StageSpec("search", ["sh", "-c", script], limits, 120, mounts)
        return open_stage(app, spec, tmp_path, silent, lambda record: None)

    return open_it


@pytest.mark.docker
def test_the_images_user_runs_and_the_caller_gets_what_it_wrote(stage, tmp_path):
    looking = "id; echo $HOME; touch ~/cache; cat /tmp/model /mnt/in"
    with stage(f"set -e; umask 77; mkdir /out/closed; ({looking}) > /out/closed/seen") as running:
        running.wait()
    assert (tmp_path / "out/closed/seen").read_text().splitlines() == [
        "uid=4321(app) gid=4321(app) groups=4321(app),50(staff)",
        *("/home/app", "unpacked", "input"),
    ]
    assert owners(tmp_path / "out") == {os.geteuid()}


@pytest.mark.docker
def test_the_caller_gets_the_files_of_a_stage_that_was_killed_from_outside(
    app, stage, tmp_path, leftover_containers
):
    with stage("touch /out/file; echo written; sleep 120"):
        log, deadline = tmp_path / "logs" / "search.log", time.monotonic() + 60
        while not (log.exists() and log.read_text()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        [own] = [each for each in leftover_containers() if "search" in each["Names"][0]]
        app._client.api.kill(own["Id"])
    assert (tmp_path / "out/file").stat().st_uid == os.geteuid()
    assert leftover_containers() == []


@pytest.mark.docker
@pytest.mark.parametrize(
    ("script", "place"),
    [
        ("head -c 2M /dev/zero > ~/big", "container's writable layer"),
        ("head -c 2M /dev/zero > ~/big; sleep 100", "container's writable layer"),
        ("head -c 2M /dev/zero > /store/big", "volume '/store'"),
        ("head -c 2M /dev/zero > $(mktemp -d)/big; sleep 100", "scratch folder"),
    ],
)
def test_whatever_it_writes_counts_as_storage(stage, script, place):
    with pytest.raises(Failure, match=f"The {place} reached 2") as raised, stage(script) as running:
        running.wait()
    assert raised.value.status == "violation"
